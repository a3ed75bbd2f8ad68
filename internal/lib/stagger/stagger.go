// Package stagger tries several ways to one end, each a little after the last.
package stagger

import (
	"io"
	"time"
)

// First returns what the first of the ways to succeed has opened, and closes
// what the others open later. A way that is silent delays the next only by
// headStart. If all fail, or one with an error that is final, it returns the errors so far.
func First[Way any, T io.Closer](ways []Way, headStart time.Duration, open func(Way) (T, error), final func(error) bool) (none T, failed []error) {
	opened, errs, decided := make(chan T), make(chan error, len(ways)), make(chan struct{})
	defer close(decided)
	for started := 0; len(failed) < len(ways); {
		var next <-chan time.Time
		if started < len(ways) {
			go func(way Way) {
				result, err := open(way)
				if err != nil {
					errs <- err
					return
				}
				select {
				case opened <- result:
				case <-decided:
					_ = result.Close() // another way won
				}
			}(ways[started])
			started, next = started+1, time.After(headStart)
		}
		select {
		case result := <-opened:
			return result, nil
		case err := <-errs:
			if failed = append(failed, err); final(err) {
				return none, failed
			}
		case <-next:
		}
	}
	return none, failed
}
