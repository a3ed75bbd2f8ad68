package e2e

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/api"
	kubeconfigs "github.com/muster-k8s/muster/internal/lib/kubeconfig"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func TestK3sNodeGetsATokenOfItsOwnThatTheAPIServerTakes(t *testing.T) {
	lab.Need(t, lab.ControlPlane...)
	t.Parallel()
	c, root := lab.SharedCluster(t), t.TempDir()
	m := c.StartEnforced(t)
	warnings := m.Admin("apply", "-f", "-").Input(lab.Grant("g", lab.Token, "output: k3s")).Try().Stderr
	must.Contain(t, warnings, "services: [apiserver]")
	install := lab.Cmd("muster", "agent", "install", "--root", root,
		"--name", "a", "--ticket-file", m.TicketFile(t, "g"))
	waiting := install.Start(t)
	waiting.AwaitLog(t, "muster server install --k3s")
	lab.Cmd("muster", "server", "install", "--k3s",
		"--root", t.TempDir(), "--kubeconfig", c.Kubeconfig, "--data-dir", t.TempDir()).Run(t)
	must.Equal(t, "exit status", waiting.Wait(t), 0)

	dropIn := lab.ReadFile(t, root+"/etc/systemd/system/k3s-agent.service.d/20-muster.conf")
	must.Contain(t, dropIn, "After=muster-agent.service")
	must.Contain(t, lab.ReadFile(t, root+"/etc/rancher/k3s/config.yaml.d/50-muster.yaml"),
		"node-name: a\n", "server: "+c.URL, "token-file: "+root+"/etc/rancher/k3s/muster-token")
	password := lab.ReadFile(t, root+"/etc/rancher/node/password")
	sync := lab.Cmd("muster", "agent", "--once", "--root", root)
	token := func() string {
		sync.Run(t)
		pin, token, _ := strings.Cut(strings.TrimSpace(lab.ReadFile(t, root+"/etc/rancher/k3s/muster-token")), "::")
		must.Equal(t, "pin", pin, fmt.Sprintf("K10%x", sha256.Sum256([]byte(lab.ReadFile(t, c.CACert)))))
		return token
	}
	as := func(config kubeconfigs.Config) lab.Command {
		config.Server, config.CAs = c.URL, lab.ReadFile(t, c.CACert)
		return c.KubectlAs(tempFile(t, string(must.Get(config.Encode()))))
	}
	first := token()
	as(kubeconfigs.Config{Token: first}).With("auth", "whoami").Await(t, "system:bootstrappers:k3s:default-node-token")
	must.Equal(t, "the token of a second run", token(), first)

	secrets := c.Kubectl("-n", "kube-system")
	expire := func(token string) {
		secrets.With("patch", "secret", "bootstrap-token-"+token[:6],
			"-p", `{"stringData": {"expiration": "2020-01-01T00:00:00Z"}}`).Run(t)
	}
	expire(first)
	second := token()
	must.Equal(t, "minted again", second != first, true)

	// k3s gives the node a certificate that muster does not know about.
	key := must.Get(pki.NewKey())
	ca := must.Get(pki.KeypairFrom(must.Get(pki.ReadCerts(c.CACert)), must.Get(pki.ReadKey(c.CAKey)), time.Now()))
	profile := api.Profile{
		CommonName: "system:node:a", Groups: []string{api.NodeGroup},
		Usages: []api.Usage{api.UsageClient}, TTL: api.Duration(time.Hour),
	}
	cert := must.Get(ca.Sign(profile, key.Public(), time.Now()))
	node := as(kubeconfigs.Config{Cert: pki.EncodeCerts(cert), Key: must.Get(pki.EncodeKey(key))})
	node.With("create", "--validate=false", "-f", "-").Input(nodeObject("a", "")).Run(t)
	secrets.With("create", "secret", "generic", "a.node-password.k3s").Run(t)
	expire(second)
	must.Equal(t, "the token of a registered node", token(), second)

	m.Admin("secret", "put", "--member", "a", "token").Input("\ufeffword\r\n").Run(t)
	must.Equal(t, "its own token", token(), "node:word")
	passwordNow := lab.ReadFile(t, root+"/etc/rancher/node/password")
	must.Equal(t, "password", len(password) == 33 && passwordNow == password, true)

	awaitLeft := func(want string) {
		lab.Await(t, "the Secrets to be "+want, func() error {
			list := secrets.With("get", "secrets", "-o", "name",
				"--field-selector", "type!=kubernetes.io/service-account-token")
			if left := strings.Fields(list.Run(t)); fmt.Sprint(left) != want {
				return fmt.Errorf("they are %s", left)
			}
			return nil
		})
	}
	m.Admin("revoke", "a").Run(t)
	awaitLeft("[secret/a.node-password.k3s]")
	awaitRefusal := func() {
		lab.Await(t, "the node to be refused", func() error {
			if says := node.With("get", "--raw", "/api/v1/nodes/a").Try().Stderr; !strings.Contains(says, "muster: ") {
				return errors.New(says)
			}
			return nil
		})
	}
	awaitRefusal()
	fails(t, sync, 3, "revoked")
	_, err := os.Stat(root + "/etc/rancher/k3s/muster-token")
	must.Equal(t, "the token's file is gone", errors.Is(err, os.ErrNotExist), true)
	m.Admin("forget", "a").Run(t)
	awaitLeft("[]")
	awaitRefusal()
}

func TestUserDataPassesTheSchemaAndInstallsOnlyTheRightBinary(t *testing.T) {
	lab.Need(t, "cloud-init", "curl")
	t.Parallel()
	m, dir := lab.StartMuster(t), t.TempDir()
	m.Apply(t, "g", lab.Token)
	// The downloaded program only prints its arguments.
	const binary, hostile = "#!/bin/sh\nprintf '%s\\n' \"$@\"\n", `echo "a: b" '$(touch x)' {{ x }} #`
	files := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, "%s", binary)
	}))
	defer files.Close()
	boot := func(flags ...string) lab.Result {
		printed := m.Admin("cloud-init", "g", "--url", files.URL+"/$(x);'").With(flags...).
			With("--", "--name", "=", "--on-change", hostile).Try()
		must.Contain(t, printed.Stderr, "holds a secret")
		must.Contain(t, lab.Cmd("cloud-init", "schema", "--config-file", tempFile(t, printed.Stdout)).Run(t), "Valid")
		var config struct{ Runcmd [][]string }
		must.Do(yaml.Unmarshal([]byte(printed.Stdout), &config))
		config.Runcmd[0][2] = strings.Replace(config.Runcmd[0][2], "/usr/local/bin", dir, 1)
		return lab.Cmd(config.Runcmd[0]...).Try()
	}
	must.Contain(t, boot().Stdout, "FAILED")
	_, err := os.Stat(filepath.Join(dir, "muster"))
	must.Equal(t, "installed despite the checksum", err == nil, false)
	checksum := fmt.Sprintf("%x", sha256.Sum256([]byte(binary)))
	must.Contain(t, boot("--sha256", checksum).Stdout,
		"agent\ninstall\n--ticket-file=/etc/muster/ticket\n--name\n=\n--on-change\n"+hostile+"\n")
	fails(t, m.Admin("cloud-init", "g", "--", "--jwt-sauce", "gcp"), 2, "unknown flag")
	fails(t, m.Admin("cloud-init", "g", "--", "--jwt-source", "gpc"), 2, "--jwt-source")
}
