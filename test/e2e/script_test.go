package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/issuer"
)

// TestScripts runs each file in testdata. A script has $LISTEN and $LISTEN2,
// two free addresses; an issuer at $ISSUER, with $ISSUER_CA; the examples in
// $EXAMPLES; and the commands below.
func TestScripts(t *testing.T) {
	t.Parallel()
	type issuerKey struct{}
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			i := issuer.Start()
			env.Defer(i.Close)
			env.Values[issuerKey{}] = i
			examples, err := filepath.Abs("../../examples")
			env.Vars = append(env.Vars,
				"LISTEN=127.0.0.1:"+lab.FreePort(t), "LISTEN2=127.0.0.1:"+lab.FreePort(t), "EXAMPLES="+examples,
				"ISSUER="+i.URL, fmt.Sprintf("ISSUER_CA=%q", i.CABundle),
				"MUSTER_ADMIN="+filepath.Join(env.WorkDir, "data", "admin.yaml"))
			return err
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits STATUS COMMAND...
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				err := ts.Exec(args[1], args[2:]...)
				if got := fmt.Sprint(err); got != "exit status "+args[0] {
					ts.Fatalf("got %s, want exit status %s", got, args[0])
				}
			},
			// jwt FILE CLAIMS
			"jwt": func(ts *testscript.TestScript, _ bool, args []string) {
				var claims issuer.Claims
				ts.Check(json.Unmarshal([]byte(args[1]), &claims))
				jwt := ts.Value(issuerKey{}).(*issuer.Issuer).JWT(claims)
				ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(jwt+"\n"), 0o600))
			},
			// expand FILE: replaces the variables in it
			"expand": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Check(os.WriteFile(ts.MkAbs(args[0]), []byte(os.Expand(ts.ReadFile(args[0]), ts.Getenv)), 0o600))
			},
			// capture VARIABLE: sets it to the last standard output
			"capture": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Setenv(args[0], strings.TrimSpace(ts.ReadFile("stdout")))
			},
		},
	})
}
