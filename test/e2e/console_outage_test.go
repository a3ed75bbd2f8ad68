package e2e

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/browser"
	"github.com/muster-k8s/muster/test/must"
)

// isOnScreen is true if nothing covers the element that the selector finds, and the element is not scrolled away.
const isOnScreen = `((element, box = element.getBoundingClientRect()) =>
	element.contains(document.elementFromPoint(box.x + box.width / 2, box.y + box.height / 2)))
	(document.querySelector(%q))`

// BenchmarkConsoleNoticesAHang measures how long this takes.
func isMarkedAsStaleWhileAProgramHangs(t *testing.T, c *consoleLab) {
	joinMany(t, c.Muster, "g", 40)
	tab := c.open()
	tab.AwaitCount(memberRows, 40)
	tab.Eval("scrollTo(0, document.body.scrollHeight)")
	must.Equal(t, "the page has scrolled", tab.Eval("scrollY > 500"), "true")
	tab.AwaitText("#age", "Updated", "ago")
	tab.Await(fmt.Sprintf(isOnScreen, "#age"), "true")

	resume := freeze(t, c.Process)
	tab.AwaitText(".stale #age", "Stale", "ago")
	tab.AwaitText("#trouble", "This page is out of date", "No answer has come")
	tab.Await(fmt.Sprintf(isOnScreen, "#trouble"), "true")
	resume()
	tab.AwaitCount(".stale", 0)

	// A member's panel covers the header, so it has its own mark.
	tab.Click("#members [data-name=n9]")
	tab.AwaitText("#history", "issue")
	tab.Resize(1200, 400)
	tab.Eval(`document.querySelector("#member").scrollTo(0, 10000)`)
	resume = freeze(t, c.ui)
	tab.AwaitText(".stale #member [data-age]", "Stale", "ago")
	tab.AwaitText("#trouble", "No answer has come")
	tab.Await(fmt.Sprintf(isOnScreen, "#member [data-age]"), "true")
	resume()
	tab.AwaitCount(".stale", 0)
}

func showsTheSelectedViewOrItsError(t *testing.T, c *consoleLab) {
	join(t, c.Muster, "g", "a")
	tab := c.open()
	tab.AwaitCount(memberRows, 1)

	c.Stop(t, syscall.SIGTERM)
	tab.AwaitText(".stale #trouble", "This page is out of date", c.Address)
	for _, key := range []string{"3", "4"} {
		tab.Type(key)
		tab.AwaitText("#view .notice", c.Address)
		tab.AwaitCount("#members", 0)
	}
	tab.Type("2")
	tab.AwaitText(".stale #view", "No machine is waiting")

	c.Process = c.Command().Start(t)
	tab.Type("3")
	tab.AwaitText(".keyset", "kubernetes")
	tab.AwaitCount(".stale", 0)

	c.ui.Stop(t, syscall.SIGINT)
	tab.Type("1")
	tab.AwaitText("#view .notice", "`muster ui` does not answer")
	tab.AwaitCount(".keyset", 0)
}

// pauseForPartOfAPoll makes the next step of a benchmark start at any moment between two of the page's requests.
func pauseForPartOfAPoll() {
	time.Sleep(rand.N(time.Second)) //nolint:gosec // The length of the pause is no secret.
}

func lendsNoSessionOfAnEarlierConsole(t *testing.T, c *consoleLab) {
	address := "127.0.0.1:" + lab.FreePort(t)
	earlier := c.open("--listen", address)
	earlier.AwaitText("#view", "no members yet")
	// Like a hidden tab, this tab does not learn from a request that its console has exited.
	earlier.Eval("window.fetch = () => new Promise(() => {})")
	c.ui.Stop(t, syscall.SIGINT)

	c.open("--listen", address).AwaitText("#view", "no members yet")
	earlier.Await(`sessionStorage.length`, "0")
	c.browser.Open(t, "http://"+address+"/#queue").AwaitText("#view", "No machine is waiting")
}

func BenchmarkConsoleNoticesAHang(b *testing.B) {
	c := newConsoleLab(b, browser.Start(b), lab.StartMuster(b))
	tab := c.open()

	// The page takes the time itself, so that the test's own polling does not count.
	tab.Eval(`new MutationObserver(() => window.staleAt ??= document.body.matches(".stale") ? Date.now() : null)
		.observe(document.body, {attributes: true})`)
	for name, program := range map[string]*lab.Process{"server": c.Process, "ui": c.ui} {
		b.Run(name, func(b *testing.B) {
			var worst time.Duration
			for b.Loop() {
				tab.AwaitText("#age", "Updated")
				pauseForPartOfAPoll()
				tab.Eval("window.staleAt = null")

				start := time.Now()
				resume := freeze(b, program)
				tab.AwaitCount(".stale", 1)
				resume()
				staleAt := time.UnixMilli(must.Get(strconv.ParseInt(tab.Eval("window.staleAt"), 10, 64)))
				worst = max(worst, staleAt.Sub(start))
			}
			b.ReportMetric(worst.Seconds()*1000, "worst-ms")
		})
	}
}
