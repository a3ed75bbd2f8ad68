package agent_test

import (
	"context"
	"crypto"
	"crypto/tls"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/agent"
	"github.com/muster-k8s/muster/internal/agent/output"
	"github.com/muster-k8s/muster/internal/agent/state"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/cloud"
	"github.com/muster-k8s/muster/test/must"
)

// overlayServer is a real server whose answers are overwritten in part with the fuzzer's JSON. So the fuzzer does not
// have to guess the certificate for a key that is new in each run.
type overlayServer struct {
	agent.Server
	join, sync []byte
}

func (o overlayServer) Join(ctx context.Context, request api.JoinRequest) (*api.JoinResponse, error) {
	response, err := o.Server.Join(ctx, request)
	if err != nil || response.Challenge != nil {
		return response, err
	}
	err = json.Unmarshal(o.join, response)
	if response.Challenge != nil {
		response.Challenge.CallbackPort = 0 // The test must not listen on a port that the fuzzer chooses.
	}
	return response, err
}

func (o overlayServer) Sync(ctx context.Context, request api.SyncRequest) (*api.SyncResponse, error) {
	response, err := o.Server.Sync(ctx, request)
	if err != nil {
		return nil, err
	}
	return response, json.Unmarshal(o.sync, response)
}

func FuzzAnswers(f *testing.F) {
	// Without these credentials, a challenge of kind aws would make the SDK search for some.
	cloud.Credentials{ID: "id", Secret: "secret"}.Use(f)
	fixture := rostertest.New(f)
	fixture.SetGrant("g", lab.Token, "secrets: {generate: [disk.key]}")
	genuine := must.Get(fixture.Joined("g", "node-1").Sync())
	nothing := []byte("{}")
	joined := api.JoinResponse{Member: genuine.Member, Plan: genuine.Plan, Time: genuine.Time}
	f.Add(must.Get(json.Marshal(joined)), nothing)
	f.Add(nothing, must.Get(json.Marshal(genuine)))
	for _, kind := range []api.EvidenceKind{
		api.EvidenceOIDC, api.EvidenceKubelet, api.EvidenceTPM, api.EvidenceAWS, api.EvidenceX509,
	} {
		challenged := api.JoinResponse{Challenge: &api.Challenge{Kind: kind, Params: nothing}}
		f.Add(must.Get(json.Marshal(challenged)), nothing)
	}
	for _, overlay := range []string{
		`{}`,
		`{"secrets": {"values": {"../../key": "eA=="}}}`,
		`{"plan": {"role": "controlplane",
			"node": {"kubeletConfig": "a: b", "providerID": "p", "taints": ["k:NoSchedule"]}},
			"syncWithin": "1h", "confirm": true}`,
		`{"plan": {"node": {"output": "k3s", "serverCA": "none"}},
			"bootstrap": {"token": "K10::node:x"}, "servers": [{"id": "s", "addresses": ["a:1"]}]}`,
		`{"plan": {"profiles": [{}, {}, {"name": "more", "keyset": "k"}]}}`,
	} {
		f.Add(nothing, []byte(overlay))
	}
	f.Fuzz(func(t *testing.T, join, sync []byte) {
		if json.Unmarshal(join, new(api.JoinResponse)) != nil || json.Unmarshal(sync, new(api.SyncResponse)) != nil {
			return
		}
		inRig(t, func(t *testing.T, r *rig) {
			machine := t.TempDir()
			dir := filepath.Join(machine, "var/lib/muster/agent")
			r.config.Output = output.Machine{Dir: output.Dir(dir), Root: machine}
			r.config.Machine.ControlPlaneDir = filepath.Join(dir, "controlplane")
			r.config.Join.Sources.KubeletKubeconfig = filepath.Join(machine, "none")

			config := r.config
			config.Once, config.Timeout = true, time.Millisecond // This allows one attempt.
			config.Network.Connect = func(addresses []string, pin api.Pin, key crypto.Signer) (agent.Server, error) {
				server, err := r.config.Network.Connect(addresses, pin, key)
				return overlayServer{server, join, sync}, err
			}
			_, _ = agent.Run(t.Context(), config) // The agent may accept or refuse the answers.
			checkMachine(t, machine)
			must.Get(state.Dir(r.dir).Load())
		})
	})
}

var (
	agentsFile = regexp.MustCompile(
		`^(var/lib/muster/agent/((pki|secrets|k3s)/)?|etc/rancher/(node|k3s|k3s/config.yaml.d)/)[\w.-]+$`)
	nodeEnv = regexp.MustCompile(`^NODE_NAME=[a-z0-9.-]+\n(KUBECONFIG=.*\n)?$`)
)

// checkMachine checks that each file is in an expected place, and that certificates and node.env are well formed.
func checkMachine(t *testing.T, root string) {
	must.Do(fs.WalkDir(os.DirFS(root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		must.Equal(t, path+" is the agent's to write", agentsFile.MatchString(path), true)
		content := []byte(lab.ReadFile(t, filepath.Join(root, path)))
		switch {
		case strings.Contains(path, "/pki/") && strings.HasSuffix(path, ".pem"):
			must.Get(tls.X509KeyPair(content, content))
		case strings.Contains(path, "/pki/"):
			must.Get(pki.ParseCerts(string(content)))
		case strings.HasSuffix(path, "agent/node.env"):
			must.Equal(t, string(content)+" sets nothing else", nodeEnv.Match(content), true)
		}
		return nil
	}))
}
