package chart

import (
	"image/color"
)

const (
	titleSize  = 12
	labelSize  = 10
	tickLength = 5
)

var (
	black       = color.NRGBA{0, 0, 0, 255}
	lineColour  = color.NRGBA{50, 50, 50, 255}
	gridColour  = color.NRGBA{235, 235, 235, 255}
	boundColour = color.NRGBA{110, 130, 160, 48}
	// The colours of Okabe and Ito, which the colour-blind can tell apart.
	sourceColours = []color.NRGBA{
		{0, 114, 178, 255}, {213, 94, 0, 255}, {0, 158, 115, 255}, {204, 121, 167, 255}, {230, 159, 0, 255}, {86, 180, 233, 255},
	}
)

func sourceColour(source int) color.NRGBA { return sourceColours[source%len(sourceColours)] }

// panel is one graph. In each of its points, x is a time in Unix seconds.
type panel struct {
	title string
	y     axis
	// areas are shaded polygons, and curves are lines through their points.
	areas, curves [][]point
	// samples has the dots of each source.
	samples [][]point
}

// frame is the rectangle in which a panel's data is drawn.
type frame struct{ left, top, right, bottom float64 }

func (p panel) draw(c canvas, x axis, f frame) {
	c.text(p.title, point{(f.left + f.right) / 2, f.top - titleSize/2}, titleSize, middle)
	place := func(value point) point {
		return point{f.left + x.share(value.x)*(f.right-f.left), f.bottom - p.y.share(value.y)*(f.bottom-f.top)}
	}
	placeAll := func(values []point) (places []point) {
		for _, value := range values {
			places = append(places, place(value))
		}
		return places
	}

	var grid []stroke
	axes := []stroke{{point{f.left, f.top}, point{f.left, f.bottom}}, {point{f.left, f.bottom}, point{f.right, f.bottom}}}
	for _, mark := range x.ticks() {
		at := place(point{mark.value, p.y.low})
		grid = append(grid, stroke{at, point{at.x, f.top}})
		axes = append(axes, stroke{at, point{at.x, at.y + tickLength}})
		c.text(mark.label, point{at.x, at.y + tickLength + labelSize}, labelSize, middle)
	}
	for _, mark := range p.y.ticks() {
		at := place(point{x.low, mark.value})
		grid = append(grid, stroke{at, point{f.right, at.y}})
		axes = append(axes, stroke{at, point{at.x - tickLength, at.y}})
		c.text(mark.label, point{at.x - tickLength - 2, at.y + labelSize/3}, labelSize, end)
	}
	c.lines(grid, 0.5, gridColour)
	c.lines(axes, 0.5, black)

	for _, area := range p.areas {
		c.polygon(placeAll(area), boundColour)
	}
	for _, curve := range p.curves {
		c.lines(f.clip(placeAll(curve)), 1.2, lineColour)
	}
	for source, values := range p.samples {
		c.dots(f.inside(placeAll(values)), 1.5, sourceColour(source))
	}
}

// inside returns those places that are neither left nor right of the frame.
func (f frame) inside(places []point) (kept []point) {
	for _, place := range places {
		if f.left <= place.x && place.x <= f.right {
			kept = append(kept, place)
		}
	}
	return kept
}

// clip returns the parts of a curve that are neither above nor below the frame.
func (f frame) clip(curve []point) (strokes []stroke) {
	// cut moves one end of a line along it, to the edge of the frame.
	cut := func(p, other point) point {
		y := min(max(p.y, f.top), f.bottom)
		if y == p.y {
			return p
		}
		return point{p.x + (other.x-p.x)*(y-p.y)/(other.y-p.y), y}
	}
	for i := 1; i < len(curve); i++ {
		from := curve[i-1]
		to := curve[i]
		if max(from.y, to.y) >= f.top && min(from.y, to.y) <= f.bottom {
			strokes = append(strokes, stroke{cut(from, to), cut(to, from)})
		}
	}
	return strokes
}
