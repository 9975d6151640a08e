package main

import (
	"fmt"
	"io"
	"maps"
	"math"
	"slices"
	"strconv"

	"github.com/ntpd-lite/ntpd-lite/internal/cli/display"
)

// figure is one quantity, measured on both sides.
type figure struct {
	// What names the quantity and its unit.
	What string `json:"what"`
	// Ratio, unless empty, is the name under which the comparison is a headline.
	Ratio         string  `json:"ratio,omitempty"`
	Ours          float64 `json:"ours"`
	Peer          string  `json:"peer"`
	Theirs        float64 `json:"theirs"`
	LowerIsBetter bool    `json:"lower_is_better"`
}

// report is a topic's results. A ratio above 1 means that ours is better.
type report struct {
	Ratios  map[string]float64 `json:"ratios"`
	Figures []figure           `json:"figures"`
	// Versions has what each peer that ran says of its own version.
	Versions map[string]string `json:"versions"`
}

func (r *report) add(f figure) error {
	if f.Ratio != "" {
		if f.Ours <= 0 || f.Theirs <= 0 {
			return fmt.Errorf("%s: %v for ntpd-lite and %v for %s make no ratio", f.What, f.Ours, f.Theirs, f.Peer)
		}
		r.Ratios[f.Ratio] = f.Ours / f.Theirs
		if f.LowerIsBetter {
			r.Ratios[f.Ratio] = f.Theirs / f.Ours
		}
	}
	r.Figures = append(r.Figures, f)
	return nil
}

func (r *report) print(w io.Writer) {
	table := display.NewTable(w, "MEASURE", "NTPD-LITE", "PEER", "THEIRS", "RATIO")
	for _, f := range r.Figures {
		ratio := ""
		if f.Ratio != "" {
			ratio = fmt.Sprintf("%s %.2f", f.Ratio, r.Ratios[f.Ratio])
		}
		table.Row(f.What, rounded(f.Ours), f.Peer, rounded(f.Theirs), ratio)
	}
	table.End()
	for _, peer := range slices.Sorted(maps.Keys(r.Versions)) {
		fmt.Fprintln(w, r.Versions[peer])
	}
}

// rounded shows three significant digits, or the whole number.
func rounded(value float64) string {
	if math.Abs(value) >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}
