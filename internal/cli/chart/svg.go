package chart

import (
	"bytes"
	"encoding/xml"
	"fmt"
	"image/color"
	"io"
)

// svgCanvas holds the elements that have been drawn.
type svgCanvas struct{ elements bytes.Buffer }

func (s *svgCanvas) printf(format string, args ...any) { fmt.Fprintf(&s.elements, format, args...) }

// paint returns the attributes that give a "fill" or a "stroke" its colour.
func paint(attribute string, c color.NRGBA) string {
	return fmt.Sprintf(`%[1]s="#%02[2]x%02[3]x%02[4]x" %[1]s-opacity="%.2[5]f"`, attribute, c.R, c.G, c.B, float64(c.A)/255)
}

func (s *svgCanvas) polygon(corners []point, colour color.NRGBA) {
	s.printf(`<polygon %s points="`, paint("fill", colour))
	for _, corner := range corners {
		s.printf("%.2f,%.2f ", corner.x, corner.y)
	}
	s.printf("\"/>\n")
}

func (s *svgCanvas) lines(strokes []stroke, thickness float64, colour color.NRGBA) {
	s.printf(`<path %s stroke-width="%g" stroke-linecap="round" fill="none" d="`, paint("stroke", colour), thickness)
	for _, line := range strokes {
		s.printf("M%.2f,%.2fL%.2f,%.2f", line.from.x, line.from.y, line.to.x, line.to.y)
	}
	s.printf("\"/>\n")
}

func (s *svgCanvas) dots(centres []point, radius float64, colour color.NRGBA) {
	s.printf("<g %s>\n", paint("fill", colour))
	for _, centre := range centres {
		s.printf("<circle cx=\"%.2f\" cy=\"%.2f\" r=\"%g\"/>\n", centre.x, centre.y, radius)
	}
	s.printf("</g>\n")
}

func (s *svgCanvas) text(text string, at point, size float64, anchor anchor) {
	s.printf(`<text x="%.2f" y="%.2f" font-size="%g" text-anchor="%s">`, at.x, at.y, size, anchor)
	_ = xml.EscapeText(&s.elements, []byte(text)) // A buffer takes every write.
	s.printf("</text>\n")
}

func (s *svgCanvas) writeTo(w io.Writer) error {
	const document = `<?xml version="1.0" encoding="UTF-8"?>
<svg xmlns="http://www.w3.org/2000/svg" width="%[1]dpt" height="%[2]dpt" viewBox="0 0 %[1]d %[2]d"
 font-family="Liberation Sans, Arial, sans-serif">
<rect width="100%%" height="100%%" fill="white"/>
%[3]s</svg>
`
	_, err := fmt.Fprintf(w, document, width, height, s.elements.Bytes())
	return err
}
