package e2e

import (
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

// putSecret gives a secret a new value, and returns that.
func putSecret(t testing.TB, m *lab.Muster, owner, key string) string {
	value := rand.Text()
	m.Admin("secret", "put", owner, key).Input(value).Run(t)
	return value
}

// awaitSecret waits until an agent's secret has the wanted value. If want is "", it waits until the secret is gone.
func awaitSecret(t testing.TB, stateDir, key, want string) {
	t.Helper()
	lab.Await(t, "secret "+key, func() error {
		if value, _ := os.ReadFile(filepath.Join(stateDir, "secrets", key)); string(value) != want {
			return fmt.Errorf("it is %q", value)
		}
		return nil
	})
}

// mustNotLeak checks that no file under the directories contains one of the values, except in a secrets directory.
func mustNotLeak(t *testing.T, values []string, dirs ...string) {
	searched := 0
	for _, dir := range dirs {
		must.Do(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() || filepath.Base(filepath.Dir(path)) == "secrets" {
				return err
			}
			content := lab.ReadFile(t, path)
			searched++
			for _, value := range values {
				encoded := base64.StdEncoding.EncodeToString([]byte(value))[:30]
				if strings.Contains(content, value) || strings.Contains(content, encoded) {
					t.Errorf("%s holds a secret", path)
				}
			}
			return nil
		}))
	}
	must.Equal(t, "logs and data were searched", searched > 10, true)
}

func TestSecretsReachAConnectedAgentAndNoLogOrDataFile(t *testing.T) {
	t.Parallel()
	m, dir := lab.StartMuster(t, "--log-level", "debug"), t.TempDir()
	m.Apply(t, "g", lab.Token, "secrets: {generate: [disk.key]}")
	ticket := tempFile(t, m.Admin("invite", "a", "--grant", "g").Run(t))
	own, shared := putSecret(t, m, "--member=a", "k"), putSecret(t, m, "--grant=g", "k")
	agent := lab.Agent(dir, "--ticket-file", ticket, "--log-level", "debug").Start(t)
	agent.AwaitLog(t, "msg=ready")
	generated := m.Admin("secret", "get", "--member", "a", "disk.key").Run(t)
	must.Equal(t, "at ready", lab.ReadFile(t, dir+"/secrets/k")+lab.ReadFile(t, dir+"/secrets/disk.key"), own+generated)

	m.Admin("secret", "delete", "--member", "a", "k").Run(t)
	awaitSecret(t, dir, "k", shared)
	changed := putSecret(t, m, "--grant=g", "k")
	awaitSecret(t, dir, "k", changed)
	m.Admin("secret", "delete", "--grant", "g", "k").Run(t)
	awaitSecret(t, dir, "k", "")
	must.Equal(t, "list", strings.Fields(m.Admin("secret", "list", "--member", "a").Run(t))[2], "disk.key")
	fails(t, m.Admin("secret", "put", "--member", "a", "../x").Input(own), 2, "key is not valid")
	tooLarge := strings.Repeat("v", api.MaxSecretBytes+1)
	fails(t, m.Admin("secret", "put", "--member", "a", "k").Input(tooLarge), 2, "256 KiB")

	m.Stop(t, syscall.SIGTERM)
	agent.Stop(t, syscall.SIGKILL)
	lab.Agent(dir).Start(t).AwaitLog(t, "msg=ready")
	must.Equal(t, "after a restart", lab.ReadFile(t, dir+"/secrets/disk.key"), generated)
	mustNotLeak(t, []string{own, shared, changed, generated}, filepath.Dir(dir))
}

func TestSealedVaultDelaysSecretsAndNothingElse(t *testing.T) {
	lab.Need(t, "vault")
	t.Parallel()
	v := lab.StartVault(t)
	flags := v.Flags(t, "-policy=secrets", "-period=6s")
	m, dir := lab.StartMuster(t, flags...), t.TempDir()
	lab.Await(t, "the server to renew its token", func() error {
		token := strings.TrimSpace(lab.ReadFile(t, flags[5]))
		if !strings.Contains(v.Root("token", "lookup", token).Run(t), "last_renewal") {
			return errors.New("it has not")
		}
		return nil
	})
	lab.WriteFile(t, flags[5], lab.ReadFile(t, v.TokenFile(t, "-policy=secrets")))
	m.Restart(t)
	m.Apply(t, "g", lab.Token)
	value := putSecret(t, m, "--grant=g", "k")
	first := join(t, m, "g", "a")
	awaitSecret(t, first, "k", value)

	unseal := v.Seal(t)
	must.Contain(t, lab.Agent(first, "--once").Try().Stderr, "the secrets are delayed", "Vault is sealed")
	awaitSecret(t, first, "k", value)
	lab.Agent(dir, "--name", "b", "--ticket-file", m.TicketFile(t, "g")).Start(t).AwaitLog(t, "msg=ready")
	must.Contain(t, m.Admin("status").Run(t), "Vault is sealed")
	fails(t, m.Admin("secret", "put", "--grant=g", "k").Input("lost"), 1, "Vault is sealed")
	m.Admin("revoke", "a").Run(t)
	unseal()
	awaitSecret(t, dir, "k", value)
	mustNotLeak(t, []string{value}, filepath.Dir(dir))
}

func TestNodeWithNoRouteToVaultLogsInAndRevocationLeavesNothing(t *testing.T) {
	lab.Need(t, append(lab.Nodes, "vault")...)
	t.Parallel()
	v, id, node := lab.StartVault(t), startIssuer(t), lab.StartBehindNAT(t, "a", nil)
	m := lab.StartMuster(t, v.Flags(t, "-policy=secrets", "-policy=logins")...)
	m.Apply(t, "g", lab.OIDC(id), "when: 'true'", "memberName: claims.sub",
		"secrets: {vaultLogin: true, generate: [generated]}")
	ticket, jwt, dir := m.TicketFile(t, "g"), id.JWT(issuer.Claims{"sub": "a"}), t.TempDir()
	shared := putSecret(t, m, "--grant=g", "shared")
	otherJWT := tempFile(t, id.JWT(issuer.Claims{"sub": "b"}))
	lab.Agent(dir, "--once", "--ticket-file", ticket, "--jwt-file", otherJWT).Run(t)
	must.Equal(t, "after --once", lab.ReadFile(t, dir+"/secrets/shared"), shared)

	agent := node.Agent("--ticket-file", ticket, "--jwt-file", tempFile(t, jwt)).Start(t)
	awaitSecret(t, node.StateDir(), "shared", shared)
	putSecret(t, m, "--member=a", "own")
	own := putSecret(t, m, "--member=a", "own")
	awaitSecret(t, node.StateDir(), "own", own)
	must.Contain(t, strings.Join(strings.Fields(m.Admin("describe", "member", "a").Run(t)), " "), "Vault login: usable")

	exists := func(api.Member) bool { return true }
	a, b := m.AwaitMember(t, "a", "there", exists), m.AwaitMember(t, "b", "there", exists)
	auth := "auth/" + lab.Cmd("grep", "-o", "muster-[0-9a-f-]*/").Input(v.Root("auth", "list").Run(t)).Run(t)
	role := strings.Split(a.Vault.Path, "/")[1] + "-" + a.ID
	v.Root("delete", auth+"role/"+role).Run(t)
	v.Root("list", auth+"role").Await(t, role)
	token := v.As("", "write", "-field=token", auth+"login", "role="+role, "jwt=-").Input(jwt).Run(t)
	read := func(m api.Member) lab.Command {
		return v.As(token, "read", strings.Replace(m.Vault.Path, "/", "/data/", 1))
	}
	must.Contain(t, read(a).Run(t), own)
	fails(t, read(b), 2, "permission denied")

	m.Admin("revoke", "a").Run(t)
	must.Equal(t, "exit status", agent.Wait(t), 3)
	lab.Await(t, "Vault to hold nothing of a", func() error {
		all := v.Root("policy", "list").Run(t) +
			v.Root("list", auth+"role").Run(t) +
			v.Root("kv", "list", filepath.Dir(a.Vault.Path)).Run(t)
		if strings.Contains(all, a.ID) || strings.Count(all, b.ID) != 3 {
			return errors.New(all)
		}
		return nil
	})
	fails(t, read(a), 2, "permission denied")
	mustNotLeak(t, []string{shared, own, lab.ReadFile(t, dir+"/secrets/generated")}, filepath.Dir(dir), node.Dir)
}
