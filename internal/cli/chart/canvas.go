package chart

import (
	"image/color"
	"io"
	"sync"

	"golang.org/x/image/font"
	"golang.org/x/image/font/gofont/goregular"
	"golang.org/x/image/font/opentype"
)

// The drawing is done here, and not by a plotting library, because the fonts and typesetters of
// one would add a third to the size of timesync, and delay the start of every command.

// point is a place in the picture, counted from its top left corner, or else a pair of values.
type point struct{ x, y float64 }

// stroke is a straight line.
type stroke struct{ from, to point }

// anchor is the part of a text that is put at a given place. The values are those of SVG.
type anchor string

const (
	start  anchor = "start"
	middle anchor = "middle"
	end    anchor = "end"
)

// canvas is a white picture in some format.
type canvas interface {
	polygon(corners []point, colour color.NRGBA)
	lines(strokes []stroke, thickness float64, colour color.NRGBA)
	dots(centres []point, radius float64, colour color.NRGBA)
	// text writes in black, with the baseline at the given place.
	text(text string, at point, size float64, anchor anchor)
	writeTo(w io.Writer) error
}

var typeface = sync.OnceValue(func() *opentype.Font {
	parsed, _ := opentype.Parse(goregular.TTF) // The font is built in.
	return parsed
})

// face returns the typeface at a size in pixels.
func face(size float64) font.Face {
	sized, _ := opentype.NewFace(typeface(), &opentype.FaceOptions{Size: size, DPI: 72}) // This never fails.
	return sized
}

func textWidth(text string, size float64) float64 {
	return float64(font.MeasureString(face(size), text).Ceil())
}
