package bench

import (
	"fmt"
	"html"
	"strings"
	"time"
)

// joinRate is one system's result for a burst of joins.
type joinRate struct {
	system string
	joins  int
	// took is how long the joins took, and cpu is the CPU time that the system's processes used meanwhile.
	took, cpu time.Duration
}

func (j *joinRate) add(more joinRate) {
	j.joins += more.joins
	j.took += more.took
	j.cpu += more.cpu
}

func (j *joinRate) perSecond() float64 { return float64(j.joins) / j.took.Seconds() }

type figure struct{ measure, value string }

func (r *run) note(measure, format string, args ...any) {
	r.figures = append(r.figures, figure{measure, fmt.Sprintf(format, args...)})
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

func (r *run) table() string {
	var b strings.Builder
	b.WriteString("| system | joins a second | server CPU a join |\n| --- | --- | --- |\n")
	for _, j := range r.joinRates {
		fmt.Fprintf(&b, "| %s | %.0f | %.2f ms |\n", j.system, j.perSecond(), milliseconds(j.cpu)/float64(j.joins))
	}
	b.WriteString("\n| measure | result |\n| --- | --- |\n")
	for _, f := range r.figures {
		fmt.Fprintf(&b, "| %s | %s |\n", f.measure, f.value)
	}
	return b.String()
}

func (r *run) chart() string {
	const left, width, row = 250, 420, 30
	var bars strings.Builder
	most, y := 1.0, 40
	for _, j := range r.joinRates {
		most = max(most, j.perSecond())
	}

	for _, j := range r.joinRates {
		colour, length := "#9aa5b1", width*j.perSecond()/most
		if j.system == "muster" {
			colour = "#2563eb"
		}
		fmt.Fprintf(&bars, `<text x="%d" y="%d" text-anchor="end">%s</text>`,
			left-10, y+15, html.EscapeString(j.system))
		fmt.Fprintf(&bars, `<rect x="%d" y="%d" width="%.0f" height="20" fill="%s"/>`, left, y, length, colour)
		fmt.Fprintf(&bars, `<text x="%.0f" y="%d">%.0f</text>`+"\n", left+length+6, y+15, j.perSecond())
		y += row
	}

	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="740" height="%d" `+
		`font-family="sans-serif" font-size="14" fill="#1f2933">
<rect width="100%%" height="100%%" fill="white"/><text x="%d" y="24" font-weight="bold">Joins a second</text>
%s</svg>
`, y+10, left, &bars)
}
