package e2e

import (
	"flag"
	"testing"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/browser"
)

var screenshotPath = flag.String("screenshot", "", "save the manual's picture of the console in this `file`")

// `make screenshot` runs this test to take the picture.
func TestConsoleShowsTheFleetOfTheManualsScreenshot(t *testing.T) {
	lab.FullOnly(t)
	t.Parallel()
	c := newConsoleLab(t, browser.Start(t), lab.StartMuster(t))
	for _, site := range []string{"lyon", "paris"} {
		c.Apply(t, site, lab.Token)
		c.startAgent(site, site+"-1")
		c.startAgent(site, site+"-2")
	}
	c.startAgent("lyon", "lyon-3", "--on-change", "false")
	lock(t, c.Muster, "paris-3", join(t, c.Muster, "paris", "paris-3"))
	c.Admin("invite", "paris-4", "--grant", "paris").Run(t)

	tab := c.open(c.addAdministrator("on-call", "--role", "operator")...)
	tab.Resize(1200, 800)
	tab.Prefer("light")
	awaitLinks(tab, "#attention", "paris-3 lyon-3")
	tab.AwaitCount(memberRows, 7)
	tab.AwaitText("#caller", "on-call")
	if *screenshotPath != "" {
		lab.WriteFile(t, *screenshotPath, string(tab.Screenshot()))
	}
}
