package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/test/must"
)

func TestNoFormatPrintsAControlCharacter(t *testing.T) {
	const controls = "\x1b\x7f\u0085\u009b"
	const sent = "é" + controls + "\uffff😀"
	for _, f := range []outputFormat{formatText, formatJSON, formatYAML} {
		var out strings.Builder
		p := &printer{cmd: &cobra.Command{}, format: f}
		p.cmd.SetOut(&out)
		must.Do(show(p, sent, func(p *page) { p.row(sent) }))
		must.Equal(t, "-o "+string(f)+" has a control character", strings.ContainsAny(out.String(), controls), false)
		if f != formatText {
			var read string
			must.Do(yaml.Unmarshal([]byte(out.String()), &read))
			must.Equal(t, "-o "+string(f)+", read again", read, sent)
		}
	}
}
