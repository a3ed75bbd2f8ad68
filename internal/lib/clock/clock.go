// Package clock notices when the time of day is set, or the machine was suspended.
package clock

import "time"

// leastJump is the smallest that is reported. Nothing here needs the time more exactly.
const leastJump = 10 * time.Second

// Watch returns a function that says by how much now has jumped since that was
// last called, or zero. It compares now with the clock that timers run on.
func Watch(now func() time.Time) (jump func() time.Duration) {
	// Round drops the reading of the timers' clock, which Sub would otherwise go by.
	steady, wall := time.Now(), now().Round(0)
	return func() time.Duration {
		lastSteady, lastWall := steady, wall
		steady, wall = time.Now(), now().Round(0)
		if by := wall.Sub(lastWall) - steady.Sub(lastSteady); by.Abs() >= leastJump {
			return by
		}
		return 0
	}
}
