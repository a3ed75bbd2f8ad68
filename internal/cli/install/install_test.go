package install

import (
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

func TestWordsStayTextInAUnit(t *testing.T) {
	must.Equal(t, "command line", words("/bin/muster", "--name=a", `--on-change=sh -c "echo $X 100%\n"`, ";", "", "a\nExecStart=b"),
		`/bin/muster --name=a "--on-change=sh -c \"echo $$X 100%%\\n\"" ";" "" "a\nExecStart=b"`)
}
