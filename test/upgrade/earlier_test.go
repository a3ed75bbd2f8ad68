package upgrade

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/client"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/server"
	"github.com/muster-k8s/muster/internal/storage/datakey"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// eachStore tests the old data directory, the same directory after an upgrade of its store, and one
// that is restored from the old backup.
func eachStore(t *testing.T, test func(o *old, dataDir string)) {
	t.Run("store", func(t *testing.T) { eachFormat(t, func(o *old) { test(o, "server") }) })
	t.Run("upgraded store", func(t *testing.T) {
		eachFormat(t, func(o *old) {
			status := must.Get(server.UpgradeStore(o.Context(), o.serverConfig("server")))
			must.Equal(o, "the format", status.Format, datakey.Format)
			test(o, "server")
		})
	})
	t.Run("backup", func(t *testing.T) {
		eachFormat(t, func(o *old) {
			must.Get(server.Restore(o.Context(), o.serverConfig("restored"), o.path("backup")))
			test(o, "restored")
		})
	})
}

// lost returns the paths of the values in was that are changed or missing in now. New values in now are allowed.
// It compares JSON, because a comparison of Go types would not notice a field that the types have dropped.
func lost(path string, was, now any) (paths []string) {
	switch was := was.(type) {
	case map[string]any:
		fields, _ := now.(map[string]any)
		for key, value := range was {
			paths = append(paths, lost(path+"."+key, value, fields[key])...)
		}
	case []any:
		items, _ := now.([]any)
		for i, value := range was {
			if !slices.ContainsFunc(items, func(item any) bool { return lost("", value, item) == nil }) {
				paths = append(paths, fmt.Sprintf("%s[%d], %v", path, i, value))
			}
		}
	default:
		if was != now {
			return []string{path}
		}
	}
	return paths
}

func TestEarlierStoreIsWhole(t *testing.T) {
	eachStore(t, func(o *old, dataDir string) {
		admin := o.serve(dataDir)
		c := o.credentials("viewer.yaml")
		viewer := must.Get(transport.NewClient(c.Addresses, c.Pin, must.Get(pki.ParseKey(c.Key))))
		defer viewer.Close()
		for file, path := range map[string]string{
			"grants": api.PathGrants, "members": api.PathMembers,
			"tickets": api.PathTickets, "keysets": api.PathKeysets,
		} {
			var was any
			must.Do(json.Unmarshal([]byte(o.line("printed/"+file+".json")), &was))
			now := *must.Get(transport.Call[any](o.Context(), viewer, http.MethodGet, path, transport.Nothing{}))
			if paths := lost(file, was, now); paths != nil {
				o.Errorf("lost or changed: %s\nnow: %v", strings.Join(paths, "\n"), now)
			}
		}

		var admins api.List[api.Administrator]
		must.Do(json.Unmarshal([]byte(o.line("printed/admins.json")), &admins))
		now := must.Get(admin.Administrators(o.Context()))
		for _, was := range admins.Items {
			isSame := func(a api.Administrator) bool { return a.Key == was.Key && a.Role == was.Role }
			must.Equal(o, "administrator "+was.Name, slices.ContainsFunc(now, isSame), true)
		}
		_, err := o.client("viewer.yaml").Revoke(o.Context(), api.RemovalRequest{Name: "active"})
		must.Fail(o, err, api.CodeForbidden)

		checkSecrets(o, admin)
		must.Get(admin.VerifyAudit(o.Context(), []api.AuditHead{must.Get(api.ParseAuditHead(o.line("printed/head")))}))
	})
}

func checkSecrets(o *old, admin *client.Client) {
	for want, request := range map[string]api.SecretRequest{
		"for every worker": {Grant: "workers", Key: "shared"}, "for one worker": {Member: "active", Key: "own"},
		o.line("agent/secrets/disk.key"): {Member: "active", Key: "disk.key"},
	} {
		must.Equal(o, "secret "+request.Key, string(must.Get(admin.Secret(o.Context(), request)).Value), want)
	}
}

func TestEarlierAgentKeepsItsFiles(t *testing.T) {
	eachStore(t, func(o *old, dataDir string) {
		admin, pems := o.serve(dataDir), filesIn(o.T, o.path("agent/pki"))
		result := must.Get(agent.Run(o.Context(), o.member()))
		must.Equal(o, "member", fmt.Sprint(result.Member.Name, " ", result.Member.State), "active active")
		unchanged := maps.Equal(filesIn(o.T, o.path("agent/pki")), pems)
		must.Equal(o, "certificates and keys are as they were", unchanged, true)
		checkSecrets(o, admin)
	})
}

func TestEarlierAgentRenewsUnderTheEarlierCAs(t *testing.T) {
	eachStore(t, func(o *old, dataDir string) {
		roots := map[string]*x509.CertPool{
			"kubelet": pki.Pool(must.Get(pki.ReadCerts(o.path("agent/pki/ca.crt")))),
			"shipper": pki.Pool(must.Get(pki.ReadCerts(o.path("agent/pki/logs-ca.crt")))),
		}
		o.ahead += 20 * 24 * time.Hour // By then, all of the agent's certificates have expired.
		o.serve(dataDir)
		must.Get(agent.Run(o.Context(), o.member()))
		for profile, pool := range roots {
			path := o.path("agent/pki/" + profile + ".pem")
			options := x509.VerifyOptions{
				Roots: pool, CurrentTime: o.now(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
			}
			must.Get(must.Get(tls.LoadX509KeyPair(path, path)).Leaf.Verify(options))
		}
	})
}

func TestEarlierTicketJoinsButNotUnderARevokedName(t *testing.T) {
	eachStore(t, func(o *old, dataDir string) {
		admin, config := o.serve(dataDir), o.newMachine()
		config.Join.Name = "revoked"
		_, err := agent.Run(o.Context(), config)
		must.Fail(o, err, api.CodeRevoked)

		must.Get(agent.Run(o.Context(), o.newMachine()))
		must.Equal(o, "its secret", o.line("newcomer/secrets/shared"), "for every worker")
		must.Equal(o, "uses", must.Get(admin.Ticket(o.Context(), config.Join.Ticket.ID())).Used, 1)
	})
}

func TestEarlierControlPlaneRecordGivesItsFiles(t *testing.T) {
	eachFormat(t, func(o *old) {
		must.Do(o.syncControlPlane(o.etcdWith(o.line("controlplane/record"))))
		for line := range strings.Lines(o.line("controlplane/sums")) {
			sum, path, _ := strings.Cut(strings.TrimSpace(line), "  ")
			must.Equal(o, path, fmt.Sprintf("%x", sha256.Sum256([]byte(lab.ReadFile(o, o.path("pki/"+path))))), sum)
		}
	})
}
