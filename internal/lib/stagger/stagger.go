// Package stagger opens a connection by the first of several routes that works. It starts the attempts one after
// another with a short delay, and lets them run at the same time, as Happy Eyeballs (RFC 8305) does. So a route that
// does not answer costs only that delay, and not a whole timeout.
package stagger

import (
	"io"
	"time"
)

// First calls open for each route in order, and returns the first connection that opens. Each attempt starts headStart
// after the previous attempt, or as soon as an attempt fails. First closes any connection that opens later.
//
// If every attempt fails, or isFinal reports true for an error, First returns the zero T and the errors so far.
func First[Route any, T io.Closer](
	routes []Route, headStart time.Duration, open func(Route) (T, error), isFinal func(error) bool,
) (T, []error) {
	opened := make(chan T)
	failed := make(chan error, len(routes))
	returned := make(chan struct{})
	defer close(returned)

	attempt := func(route Route) {
		conn, err := open(route)
		if err != nil {
			failed <- err
			return
		}
		select {
		case opened <- conn:
		case <-returned:
			_ = conn.Close() // nobody is waiting for this connection any more
		}
	}

	var none T
	var errs []error
	for started := 0; len(errs) < len(routes); {
		var startNext <-chan time.Time
		if started < len(routes) {
			go attempt(routes[started])
			started++
			startNext = time.After(headStart)
		}

		select {
		case conn := <-opened:
			return conn, nil
		case err := <-failed:
			errs = append(errs, err)
			if isFinal(err) {
				return none, errs
			}
		case <-startNext:
		}
	}
	return none, errs
}
