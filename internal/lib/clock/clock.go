// Package clock detects that the wall clock has jumped, because someone set the time or the machine was suspended.
//
// Go's timers run on the monotonic clock, which does not follow such a jump. Certificates expire by the wall clock. So
// code that waits for a certificate's renewal time must check for a jump, and then compute that time again.
package clock

import "time"

// minJump is the smallest jump that is reported. Nothing in muster needs the time more exactly.
const minJump = 10 * time.Second

// Watch returns a function that reports how far the wall clock now has jumped since the function's previous call. The
// function returns zero if the wall clock has kept pace with the monotonic clock.
func Watch(now func() time.Time) (jump func() time.Duration) {
	// Round(0) removes the monotonic reading from a time. Sub would otherwise use that reading.
	lastMonotonic, lastWall := time.Now(), now().Round(0)

	return func() time.Duration {
		monotonic, wall := time.Now(), now().Round(0)
		difference := wall.Sub(lastWall) - monotonic.Sub(lastMonotonic)
		lastMonotonic, lastWall = monotonic, wall

		if difference.Abs() < minJump {
			return 0
		}
		return difference
	}
}
