package api

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// Duration is a positive length of time, written like "90s", "168h" or "1d12h". The zero value means that no duration
// was given.
type Duration time.Duration

// ParseDuration reads the syntax of [time.ParseDuration], optionally preceded by a whole number of days, as in "7d" or
// "1d12h". It refuses a duration that is zero or negative.
func ParseDuration(s string) (Duration, error) {
	malformed := fmt.Errorf("%q is not a duration: write a number and a unit, as in 30m, 12h or 7d", s)
	rest := strings.TrimSpace(s)

	var total time.Duration
	if before, after, found := strings.Cut(rest, "d"); found {
		days, err := strconv.ParseInt(before, 10, 64)
		if err != nil || days < 0 || days > math.MaxInt64/int64(day) || strings.HasPrefix(after, "-") {
			return 0, malformed
		}
		total = time.Duration(days) * day
		rest = "0s" + after // the prefix keeps the rest valid if nothing follows the days
	}

	d, err := time.ParseDuration(rest)
	if err != nil {
		return 0, malformed
	}
	total += d
	if total <= 0 { // this also catches an overflow
		return 0, fmt.Errorf("the duration %q must be more than zero", s)
	}
	return Duration(total), nil
}

// String is like [time.Duration.String], but leaves out trailing units that are zero: "1h" instead of "1h0m0s".
func (d Duration) String() string {
	s := time.Duration(d).String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

// MarshalText implements [encoding.TextMarshaler].
func (d Duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (d *Duration) UnmarshalText(text []byte) (err error) {
	*d, err = ParseDuration(string(text))
	return err
}
