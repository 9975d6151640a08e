package chart

import (
	"image"
	"image/color"
	"image/draw"
	"image/png"
	"io"
	"math"

	"golang.org/x/image/font"
	"golang.org/x/image/math/fixed"
	"golang.org/x/image/vector"
)

// pixelsPerUnit gives 120 pixels to an inch.
const pixelsPerUnit = 120.0 / 72

type pngCanvas struct {
	image      *image.RGBA
	rasterizer vector.Rasterizer
}

func newPNGCanvas() *pngCanvas {
	bounds := image.Rect(0, 0, int(math.Round(width*pixelsPerUnit)), int(math.Round(height*pixelsPerUnit)))
	c := &pngCanvas{image: image.NewRGBA(bounds)}
	draw.Draw(c.image, bounds, image.White, image.Point{}, draw.Src)
	return c
}

// polygon rasterizes only the box around the corners, since most polygons are tiny.
func (c *pngCanvas) polygon(corners []point, colour color.NRGBA) {
	var box image.Rectangle
	for _, corner := range corners {
		x := int(corner.x * pixelsPerUnit)
		y := int(corner.y * pixelsPerUnit)
		box = box.Union(image.Rect(x, y, x+1, y+1))
	}
	box = box.Intersect(c.image.Bounds())
	if box.Empty() {
		return
	}
	c.rasterizer.Reset(box.Dx(), box.Dy())
	move := c.rasterizer.MoveTo
	for _, corner := range corners {
		move(float32(corner.x*pixelsPerUnit-float64(box.Min.X)), float32(corner.y*pixelsPerUnit-float64(box.Min.Y)))
		move = c.rasterizer.LineTo
	}
	c.rasterizer.ClosePath()
	c.rasterizer.Draw(c.image, box, image.NewUniform(colour), image.Point{})
}

// lines draws each stroke as a rectangle that reaches a little past its ends, so that joints have no gap.
func (c *pngCanvas) lines(strokes []stroke, thickness float64, colour color.NRGBA) {
	for _, line := range strokes {
		sin, cos := math.Sincos(math.Atan2(line.to.y-line.from.y, line.to.x-line.from.x))
		dx := cos * thickness / 2
		dy := sin * thickness / 2
		c.polygon([]point{
			{line.from.x - dx - dy, line.from.y - dy + dx}, {line.from.x - dx + dy, line.from.y - dy - dx},
			{line.to.x + dx + dy, line.to.y + dy - dx}, {line.to.x + dx - dy, line.to.y + dy + dx},
		}, colour)
	}
}

func (c *pngCanvas) dots(centres []point, radius float64, colour color.NRGBA) {
	var corners [16]point
	for _, centre := range centres {
		for i := range corners {
			sin, cos := math.Sincos(2 * math.Pi * float64(i) / float64(len(corners)))
			corners[i] = point{centre.x + radius*cos, centre.y + radius*sin}
		}
		c.polygon(corners[:], colour)
	}
}

func (c *pngCanvas) text(text string, at point, size float64, anchor anchor) {
	pen := font.Drawer{
		Dst: c.image, Src: image.Black, Face: face(size * pixelsPerUnit),
		Dot: fixed.P(int(at.x*pixelsPerUnit), int(at.y*pixelsPerUnit)),
	}
	switch anchor {
	case start:
	case middle:
		pen.Dot.X -= pen.MeasureString(text) / 2
	case end:
		pen.Dot.X -= pen.MeasureString(text)
	}
	pen.DrawString(text)
}

func (c *pngCanvas) writeTo(w io.Writer) error { return png.Encode(w, c.image) }
