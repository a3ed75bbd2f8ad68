// Package skip holds the messages with which package lab skips a test. The gotest command looks for them in the test's
// output. They have a package of their own so that gotest builds without the lab's dependencies.
package skip

const (
	// Missing is followed by the programs or rights that the machine lacks.
	Missing = "this test cannot run without "
	// FullOnly marks a test that `make test` leaves out.
	FullOnly = "this test runs only in `make test-full`"
)
