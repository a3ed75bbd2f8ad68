package agent

import "time"

// maxSkew is the largest difference between two clocks that the agent treats as harmless.
const maxSkew = time.Minute

// serverClock tells the time by the server's clock. The agent schedules by that clock, because a machine without a
// battery or without NTP may be wrong by years.
type serverClock struct {
	// local reads the machine's own clock.
	local    func() time.Time
	state    *savedState
	progress *progress
}

// set measures the skew from the time in a response. The next commit of the state saves the skew.
func (c *serverClock) set(serverTime time.Time) {
	c.state.Skew = serverTime.Sub(c.local())

	if c.state.Skew.Abs() > maxSkew {
		const warning = "this machine's clock differs from the server's; " +
			"muster uses the server's clock, but the kubelet needs the correct time: set up NTP"
		c.progress.warnOnce(warning, "skew", (-c.state.Skew).Round(time.Second))
	}
}

func (c *serverClock) now() time.Time { return c.local().Add(c.state.Skew) }
