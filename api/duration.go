package api

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// Duration is a positive length of time, written as in "90s", "168h" or
// "1d12h". The zero value means that none was given.
type Duration time.Duration

// ParseDuration reads Go's duration syntax, with whole days allowed in front.
func ParseDuration(s string) (Duration, error) {
	malformed := fmt.Errorf("%q is not a duration: write a number and a unit, as in 30m, 12h or 7d", s)
	rest := strings.TrimSpace(s)
	var total time.Duration
	if before, after, found := strings.Cut(rest, "d"); found {
		days, err := strconv.ParseInt(before, 10, 64)
		if err != nil || days < 0 || days > math.MaxInt64/int64(day) || strings.HasPrefix(after, "-") {
			return 0, malformed
		}
		total, rest = time.Duration(days)*day, "0s"+after
	}
	d, err := time.ParseDuration(rest)
	if err != nil {
		return 0, malformed
	}
	if total += d; total <= 0 {
		return 0, fmt.Errorf("the duration %q must be more than zero", s)
	}
	return Duration(total), nil
}

// String leaves out the trailing zero units that [time.Duration] prints.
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
