package estimate

import (
	"math"
	"sync"
)

// A refit evaluates the two functions in this file a million times. Each is therefore a
// short Taylor series about an entry of a table, and small enough to be inlined.

const (
	// entriesPerUnit is the spacing of both tables.
	entriesPerUnit = 32
	// millsFrom and millsTo are the range of mills.
	millsFrom, millsTo = -6, 34
	// decayTo is where decay is cut off.
	decayTo = 48
)

// cubic holds the first coefficients of a Taylor series, in units of the tables' spacing.
type cubic [4]float64

// tabulate returns a function's series about the middle of each step from one value to another.
func tabulate(from, to float64, derivatives func(x float64) cubic) []cubic {
	const step = 1.0 / entriesPerUnit
	table := make([]cubic, int((to-from)*entriesPerUnit)+1)
	for i := range table {
		d := derivatives(from + (float64(i)+0.5)*step)
		table[i] = cubic{d[0], d[1] * step, d[2] * step * step / 2, d[3] * step * step * step / 6}
	}
	return table
}

// lookUp evaluates a table at a position, which counts entries.
func lookUp(table []cubic, position float64) float64 {
	i := int(position)
	h := position - float64(i) - 0.5
	c := &table[i]
	return c[0] + h*(c[1]+h*(c[2]+h*c[3]))
}

var millsTable, decayTable []cubic

// fillTables must be called before mills or decay. New does so, which spares the many
// commands that estimate nothing.
var fillTables = sync.OnceFunc(func() {
	// Mills's ratio m obeys m′ = xm − 1.
	millsTable = tabulate(millsFrom, millsTo, func(x float64) cubic {
		m := math.Erfc(x/math.Sqrt2) / 2 / normal(x)
		first := x*m - 1
		second := x*first + m
		return cubic{m, first, second, x*second + 2*first}
	})
	decayTable = tabulate(0, decayTo, func(x float64) cubic {
		e := math.Exp(-x)
		return cubic{e, -e, e, -e}
	})
})

// normal is the standard normal density.
func normal(z float64) float64 { return math.Exp(-z*z/2) / (math.Sqrt2 * math.SqrtPi) }

// mills is the normal distribution's tail beyond x, divided by its density at x.
func mills(x float64) float64 { return lookUp(millsTable, (x-millsFrom)*entriesPerUnit) }

// decay is e to the power of −x, for an x that is not negative.
func decay(x float64) float64 {
	if x < decayTo {
		return lookUp(decayTable, x*entriesPerUnit)
	}
	return 0
}
