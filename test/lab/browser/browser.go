// Package browser drives Chromium as a user would, with clicks and keys.
//
// [Start] starts a headless browser that can reach only loopback, and [Browser.Open] opens a [Page] in it. The methods
// of a page wait for the page to be ready, so a test needs no sleeps.
package browser

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/cdp"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"github.com/muster-k8s/muster/test/lab"
)

// Keys for [Page.Type].
const (
	Enter     = kb.Enter
	Escape    = kb.Escape
	Tab       = kb.Tab
	Backspace = kb.Backspace
)

// Browser is a headless Chromium that can reach nothing but loopback.
type Browser struct {
	// Desktop has the loopback interface that the browser reaches. It is nil if that is the test's own interface.
	Desktop *lab.Node

	ctx context.Context
	// downloads is the directory in which the browser saves files.
	downloads string
}

// Start starts a browser, which is closed when the test ends.
func Start(t testing.TB) *Browser {
	t.Helper()
	lab.Need(t, "chromium")

	// Chromium aborts its requests whenever an IP address of its machine changes, and the addresses of the test's own
	// machine change each time that another test starts a node.
	desktop := lab.StartDesktop(t)
	commandLine := desktop.InNetwork("chromium")
	runOnDesktop := func(cmd *exec.Cmd) {
		cmd.Args = slices.Concat(commandLine, cmd.Args[1:])
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	}

	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(commandLine[0]),
		chromedp.ModifyCmdFunc(runOnDesktop),
		chromedp.WindowSize(1200, 800),
		chromedp.NoSandbox, // Chromium's sandbox does not work for root.
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
	)
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)

	ctx, cancel := chromedp.NewContext(allocator)
	t.Cleanup(cancel)
	if err := chromedp.Do(ctx); err != nil {
		t.Fatalf("cannot start chromium: %v", err)
	}
	t.Cleanup(func() {
		// Close the browser properly, because a killed browser leaves a directory behind.
		ctx, cancel := context.WithTimeout(ctx, lab.Timeout)
		defer cancel()
		if err := chromedp.Cancel(ctx); err != nil {
			t.Logf("chromium did not exit cleanly: %v", err)
		}
	})
	return &Browser{Desktop: desktop, ctx: ctx, downloads: t.TempDir()}
}

// Page is one tab. Its methods fail the test that opened it.
type Page struct {
	t       testing.TB
	ctx     context.Context
	browser *Browser
}

// Open opens an address in a new tab, which closes with the test.
func (b *Browser) Open(t testing.TB, address string) *Page {
	t.Helper()
	ctx, closeTab := chromedp.NewContext(b.ctx)
	t.Cleanup(closeTab)
	// This timeout is longer than that of a wait, because a wait's failure says what it was waiting for.
	ctx, cancel := context.WithTimeout(ctx, 5*lab.Timeout)
	t.Cleanup(cancel)
	t.Cleanup(func() {
		if t.Failed() {
			const describe = `document.visibilityState + ":\n" + document.body.innerText`
			shown, _ := chromedp.Run(ctx, chromedp.Evaluate[string](describe))
			t.Logf("the page is %.3000s", shown)
		}
	})
	p := &Page{t: t, ctx: ctx, browser: b}
	p.do(chromedp.Navigate(address))
	return p
}

func (p *Page) do(action chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	if err := chromedp.Do(p.ctx, action); err != nil {
		p.t.Fatal(err)
	}
}

// Reload loads the page again.
func (p *Page) Reload() {
	p.t.Helper()
	p.do(chromedp.Reload())
}

// Back presses the browser's Back button, and waits until the address has changed.
func (p *Page) Back() {
	p.t.Helper()
	before := p.Eval("location.href")
	p.Eval("history.back()")
	p.Await(fmt.Sprintf("location.href !== %q", before), "true")
}

// Eval returns the value of a JavaScript expression as text.
func (p *Page) Eval(expression string) string {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	if err != nil {
		p.t.Fatal(err)
	}
	return value
}

// Resize sets the size of the window's content.
func (p *Page) Resize(width, height int64) {
	p.t.Helper()
	size := emulation.SetDeviceMetricsOverrideParams{Width: width, Height: height, DeviceScaleFactor: 1}
	call(p, emulation.SetDeviceMetricsOverride, size)
}

// Screenshot returns the visible part of the page as PNG.
func (p *Page) Screenshot() []byte {
	p.t.Helper()
	image, err := chromedp.Run(p.ctx, chromedp.CaptureScreenshot())
	if err != nil {
		p.t.Fatal(err)
	}
	return image
}

// Choose selects the option with a value in a menu. A headless browser does not open menus, so Choose cannot click.
func (p *Page) Choose(selector, value string) {
	p.t.Helper()
	p.AwaitCount(fmt.Sprintf("%s option[value=%q]", selector, value), 1)
	p.Eval(fmt.Sprintf(`Object.assign(document.querySelector(%q), {value: %q})
		.dispatchEvent(new Event("change", {bubbles: true}))`, selector, value))
}

// Download clicks an element, and returns the content of the file that the browser then saves under a name that
// matches the pattern.
func (p *Page) Download(selector, pattern string) string {
	p.t.Helper()
	behavior := cdpbrowser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: p.browser.downloads}
	call(p, cdpbrowser.SetDownloadBehavior, behavior)
	p.Click(selector)

	// The browser gives the file its name when the file is complete.
	var content []byte
	lab.Await(p.t, "the download of "+pattern, func() error {
		paths, err := filepath.Glob(filepath.Join(p.browser.downloads, pattern))
		if len(paths) == 0 {
			return cmp.Or(err, os.ErrNotExist)
		}
		if content, err = os.ReadFile(paths[0]); len(content) == 0 {
			return cmp.Or(err, errors.New("the file is empty"))
		}
		return os.Remove(paths[0])
	})
	return string(content)
}

// Type presses keys, wherever the focus is.
func (p *Page) Type(keys string) {
	p.t.Helper()
	for _, key := range keys {
		events := kb.Encode(key)
		down, up := events[0], events[len(events)-1]
		// The character goes into the key-down event. As a separate event, it would be typed even if the page had
		// handled the key.
		down.Text = events[1].Text
		call(p, input.DispatchKeyEvent, *down)
		call(p, input.DispatchKeyEvent, *up)
	}
}

func call[Params, Result any](p *Page, command cdp.Command[Params, Result], params Params) {
	p.t.Helper()
	if _, err := chromedp.Call(p.ctx, command, params); err != nil {
		p.t.Fatal(err)
	}
}

// aimClick returns the middle of the first element that matches a selector. The page may be redrawn before the click
// arrives, so the script also discards the next click if it lands on another element, and records whether it did.
const aimClick = `{
	const selector = %q, target = document.querySelector(selector);
	target.scrollIntoView({block: "nearest"});
	const box = target.getBoundingClientRect(), middle = [box.x + box.width / 2, box.y + box.height / 2];
	if (!target.contains(document.elementFromPoint(...middle))) throw "it is covered";

	window.clickHasLanded = false;
	removeEventListener("click", window.checkClick, true);
	window.checkClick = (event) => {
		window.clickHasLanded = event.target.closest(selector) !== null;
		if (window.clickHasLanded) return;
		event.preventDefault();
		event.stopPropagation();
	};
	addEventListener("click", window.checkClick, {capture: true, once: true});
	middle
}`

// Click waits until the first element that matches is not covered by another, and clicks it.
func (p *Page) Click(selector string) {
	p.t.Helper()
	lab.Await(p.t, selector+" to click", func() error {
		at, err := chromedp.Run(p.ctx, chromedp.Evaluate[[2]float64](fmt.Sprintf(aimClick, selector)))
		if err != nil {
			return err
		}

		p.do(chromedp.MouseClickXY(at[0], at[1]))
		if p.Eval("window.clickHasLanded") != "true" {
			return errors.New("it has moved before the click")
		}
		return nil
	})
}

// Prefer sets the system's theme: "light" or "dark".
func (p *Page) Prefer(theme string) {
	p.t.Helper()
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}}
	call(p, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
}

func (p *Page) await(expression string, wanted func(string) error) {
	p.t.Helper()
	lab.Await(p.t, expression, func() error {
		got, err := chromedp.Run(p.ctx, chromedp.Evaluate[string]("String("+expression+")"))
		if err != nil {
			return err
		}
		return wanted(got)
	})
}

// Await waits for a JavaScript expression to have a value.
func (p *Page) Await(expression, want string) {
	p.t.Helper()
	p.await(expression, func(got string) error {
		if got != want {
			return fmt.Errorf("it is %s, not %s", got, want)
		}
		return nil
	})
}

// AwaitCount waits until the number of matching elements is want.
func (p *Page) AwaitCount(selector string, want int) {
	p.t.Helper()
	p.Await(fmt.Sprintf("document.querySelectorAll(%q).length", selector), fmt.Sprint(want))
}

// AwaitText waits for the first element that matches to show all the words.
func (p *Page) AwaitText(selector string, words ...string) {
	p.t.Helper()
	p.await(fmt.Sprintf("document.querySelector(%q)?.innerText", selector), func(got string) error {
		for _, word := range words {
			if !strings.Contains(got, word) {
				return fmt.Errorf("%q is missing from:\n%s", word, got)
			}
		}
		return nil
	})
}
