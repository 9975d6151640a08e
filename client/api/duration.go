package api

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// Duration is a time.Duration that is a number of seconds in JSON.
type Duration time.Duration

// ParseDuration reads "1.5s", "20ms", "7d" or a bare number of seconds, and nothing negative.
func ParseDuration(text string) (Duration, error) {
	const hoursInDay = 24
	number, inDays := strings.CutSuffix(text, "d")
	if count, err := strconv.ParseFloat(number, 64); err == nil && inDays {
		text = strconv.FormatFloat(count*hoursInDay, 'f', -1, 64) + "h"
	} else if err == nil {
		text = strconv.FormatFloat(count, 'f', -1, 64) + "s"
	}
	parsed, err := time.ParseDuration(text)
	if err != nil || parsed < 0 {
		return 0, errors.New("want a length of time, such as 500ms, 30s, 5m or 2h")
	}
	return Duration(parsed), nil
}

// Std converts to the standard type.
func (d Duration) Std() time.Duration { return time.Duration(d) }

// String rounds to three digits, for people: "12.3µs", "4s", "4.4 days".
func (d Duration) String() string {
	const day = 24 * time.Hour
	switch size := d.Std().Abs(); {
	case size >= 2*365*day:
		return strconv.FormatFloat(float64(d)/float64(day)/365.25, 'f', 1, 64) + " years"
	case size >= 2*day:
		return strconv.FormatFloat(float64(d)/float64(day), 'f', 1, 64) + " days"
	case size >= time.Minute:
		return d.Std().Round(time.Second).String()
	default:
		unit := time.Nanosecond
		for size/unit >= 1000 {
			unit *= 10
		}
		return d.Std().Round(unit).String()
	}
}

// MarshalJSON writes seconds.
func (d Duration) MarshalJSON() ([]byte, error) {
	return strconv.AppendFloat(nil, d.Std().Seconds(), 'f', -1, 64), nil
}

// UnmarshalJSON reads seconds. A number too large for the type saturates.
func (d *Duration) UnmarshalJSON(text []byte) error {
	seconds, err := strconv.ParseFloat(string(text), 64)
	if errors.Is(err, strconv.ErrSyntax) && string(text) != "null" {
		return Errorf(Invalid, "a length of time is a number of seconds, not %.40s", text)
	}
	const most = 9e18 // just under 2⁶³ nanoseconds
	*d = Duration(max(-most, min(most, math.Round(seconds*1e9))))
	return nil
}
