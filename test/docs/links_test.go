package docs

import (
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/muster-k8s/muster/test/manual"
)

var notInAnchor = regexp.MustCompile(`[^\w -]`)

// anchorOf returns the anchor that GitHub gives to a heading.
func anchorOf(heading string) string {
	return strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading), ""), " ", "-")
}

// resolve returns the file that a page's link leads to, relative to the repository's root, and the link's anchor.
func resolve(page *manual.Page, link string) (file, anchor string) {
	file, anchor, _ = strings.Cut(link, "#")
	if file == "" {
		return page.Path, anchor
	}
	return path.Join(path.Dir(page.Path), file), anchor
}

// pageAt returns a page, and avoids parsing it again for each link.
func pageAt(file string) *manual.Page {
	for _, page := range pages() {
		if page.Path == file {
			return page
		}
	}
	return manual.Read(file)
}

// checkTarget returns an error unless the file exists and has the anchor. The anchor may be empty.
func checkTarget(file, anchor string) error {
	if _, err := fs.Stat(project, file); err != nil {
		return err
	}
	hasAnchor := func(heading string) bool { return anchorOf(heading) == anchor }
	if anchor != "" && !slices.ContainsFunc(pageAt(file).Headings, hasAnchor) {
		return fmt.Errorf("%s has no heading for #%s", file, anchor)
	}
	return nil
}

// Tests send no traffic to other hosts, so links to other sites are not checked.
func TestEveryLinkLeadsToAFileAndAHeading(t *testing.T) {
	for _, page := range pages() {
		for _, link := range page.Links {
			if strings.HasPrefix(link, "https://") {
				continue
			}
			if err := checkTarget(resolve(page, link)); err != nil {
				t.Errorf("%s has a broken link to %s: %v", page.Path, link, err)
			}
		}
	}
}

// linesWith returns the lines that contain a text. A regular expression is slow on whole files under the race detector.
func linesWith(content, text string) string {
	var found strings.Builder
	for line := range strings.Lines(content) {
		if strings.Contains(line, text) {
			found.WriteString(line)
		}
	}
	return found.String()
}

func TestEveryPageThatCodeOrAnExampleCitesExists(t *testing.T) {
	citation := regexp.MustCompile(`(?:"([^"\n]+)" in )?\b(docs/[\w/-]+\.md)(?:#([\w-]+))?`)
	for _, name := range files(".go", ".md", ".yaml", ".json", ".hcl", ".sh", ".service", ".txt", ".tpl") {
		if strings.HasPrefix(name, "test/upgrade/testdata/") {
			continue // An earlier release wrote these files.
		}
		for _, match := range citation.FindAllStringSubmatch(linesWith(read(name), "docs/"), -1) {
			heading, file, anchor := match[1], match[2], match[3]
			if heading != "" {
				anchor = anchorOf(heading)
			}
			if err := checkTarget(file, anchor); err != nil {
				t.Errorf("%s cites %s: %v", name, match[0], err)
			}
		}
	}
}

func TestIndexListsEveryPage(t *testing.T) {
	index := manual.Read("docs/README.md")
	listed := map[string]bool{index.Path: true}
	for _, link := range index.Links {
		file, _ := resolve(index, link)
		listed[file] = true
	}
	for _, page := range pages() {
		if strings.HasPrefix(page.Path, "docs/") && !listed[page.Path] {
			t.Errorf("%s has no link to %s", index.Path, page.Path)
		}
	}
}

func TestEverySourceFileThatAPageNamesExists(t *testing.T) {
	const directories = "examples|deploy|scripts|api|internal|test|tools"
	sourcePath := regexp.MustCompile(`(?:^|[\s=])(?:\./)?((?:` + directories + `)/[\w./-]*\w)`)
	for _, page := range pages() {
		for _, line := range commandLines(page) {
			for _, match := range sourcePath.FindAllStringSubmatch(line, -1) {
				if err := checkTarget(match[1], ""); err != nil {
					t.Errorf("%s names a file that does not exist: %v", page.Path, err)
				}
			}
		}
	}
}
