package docs

import (
	"go/ast"
	"go/parser"
	"go/token"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/muster-k8s/muster/test/manual"
	"github.com/muster-k8s/muster/test/must"
)

// productStrings returns the string literals of the product's source, one on each line. Literals that the source joins
// with + are on the same line.
var productStrings = sync.OnceValue(func() string {
	var all strings.Builder
	for _, name := range files(".go") {
		if strings.HasPrefix(name, "test/") || strings.HasSuffix(name, "_test.go") {
			continue
		}
		file := must.Get(parser.ParseFile(token.NewFileSet(), name, read(name), parser.SkipObjectResolution))
		ast.Inspect(file, func(node ast.Node) bool {
			if text := stringValue(node); text != "" {
				all.WriteString(text + "\n")
			}
			return true
		})
	}
	return all.String()
})

func stringValue(node ast.Node) string {
	switch node := node.(type) {
	case *ast.BasicLit:
		if node.Kind == token.STRING {
			return must.Get(strconv.Unquote(node.Value))
		}
	case *ast.BinaryExpr:
		if node.Op == token.ADD {
			return stringValue(node.X) + stringValue(node.Y)
		}
	}
	return ""
}

// A heading in double quotes is a message, with "..." for each variable part. Readers search the page for the message
// that they see, so the page must change whenever the message does.
func TestEveryMessageOnTheTroubleshootingPageIsInTheSource(t *testing.T) {
	source := strings.ReplaceAll(productStrings(), "`", "")
	messages := 0
	for _, heading := range manual.Read("docs/how-to/troubleshoot.md").Headings {
		if !strings.HasPrefix(heading, `"`) {
			continue
		}
		messages++
		pattern := strings.ReplaceAll(regexp.QuoteMeta(strings.Trim(heading, `"`)), `\.\.\.`, ".*")
		if !regexp.MustCompile(pattern).MatchString(source) {
			t.Errorf("the page has the message %s, but no string in the source matches it", heading)
		}
	}
	if messages == 0 {
		t.Error("the page has no heading that quotes a message")
	}
}

func TestEveryMetricThatAPageNamesIsInTheSource(t *testing.T) {
	source := "\n" + productStrings()
	// The source names a metric without its prefix. Prometheus adds the suffixes to a histogram's name.
	metric := regexp.MustCompile(`\bmuster_((?:agent_|relay_|grant_)?([a-z_]*?[a-z]))(?:_bucket|_sum|_count)?\b`)
	for _, page := range pages() {
		for _, match := range metric.FindAllStringSubmatch(linesWith(read(page.Path), "muster_"), -1) {
			isInSource := func(name string) bool { return strings.Contains(source, "\n"+name+"\n") }
			if !slices.ContainsFunc(match, isInSource) {
				t.Errorf("%s names the metric %s, which is not in the source", page.Path, match[0])
			}
		}
	}
}

func TestEveryVariableThatAPageNamesIsAFlagOrInTheSource(t *testing.T) {
	source, flags := productStrings(), flagsBelow(newRoot())
	variable := regexp.MustCompile(`\bMUSTER_([A-Z0-9_]+)`)
	for _, page := range pages() {
		for _, match := range variable.FindAllStringSubmatch(linesWith(read(page.Path), "MUSTER_"), -1) {
			flag := "--" + strings.ReplaceAll(strings.ToLower(match[1]), "_", "-")
			if !slices.Contains(flags, flag) && !strings.Contains(source, match[0]) {
				t.Errorf("%s names the variable %s, which muster neither reads nor sets", page.Path, match[0])
			}
		}
	}
}
