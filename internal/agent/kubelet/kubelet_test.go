package kubelet

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

type service struct {
	err     error
	version *version.Version
}

func (s service) Check(context.Context) error               { return s.err }
func (service) LastError(context.Context, time.Time) string { return "" }
func (s service) Version(context.Context) *version.Version  { return s.version }

func localAt(t *testing.T, address string) *Local {
	_, port, _ := net.SplitHostPort(address)
	config := "healthzBindAddress: 0.0.0.0\nhealthzPort: " + port
	return &Local{ConfigFile: lab.WriteFile(t, filepath.Join(t.TempDir(), "kubelet.yaml"), config)}
}

func TestProblemFollowsTheHealthEndpointOnceItHasAnswered(t *testing.T) {
	var failing atomic.Bool
	healthz := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if failing.Load() {
			http.Error(w, "[-]syncloop failed\nhealthz check failed", http.StatusInternalServerError)
		}
	}))
	address := healthz.Listener.Addr().String()
	local := localAt(t, address)

	must.Do(local.Problem(t.Context()))
	failing.Store(true)
	must.Fail(t, local.Problem(t.Context()), "", "[-]syncloop failed healthz check failed")
	healthz.Close()
	must.Fail(t, local.Problem(t.Context()), "", "does not answer")

	// A machine on which no kubelet has ever answered has a problem only if its service should be running.
	other := localAt(t, address)
	must.Do(other.Problem(t.Context()))
	other.Service = service{err: errors.New("not running")}
	must.Fail(t, other.Problem(t.Context()), "", "not running")
}

func TestOnlyACheckThatPassedBeforeCanGetWorse(t *testing.T) {
	failed := errors.New("failed")
	now := time.Now()
	must.Do(Status{Node: failed}.WorseThan(Status{Node: failed}, now))
	must.Do(Status{Healthz: ErrNotChecked}.WorseThan(Status{}, now))
	must.Do(Status{Healthz: failed}.WorseThan(Status{Healthz: ErrNotChecked}, now))
	for _, after := range []Status{{Service: failed}, {Healthz: failed}, {Node: failed}} {
		must.Equal(t, "the reason", after.WorseThan(Status{}, now), failed)
	}

	before := Status{Heartbeat: now.Add(-time.Second)}
	must.Fail(t, before.WorseThan(before, now), "", "has not reached the API server")
	must.Do(Status{Heartbeat: now.Add(time.Second)}.WorseThan(before, now))
}

func TestOnlyAKubeletOf136OrLaterReloadsItsServingCertificate(t *testing.T) {
	for installed, want := range map[string]bool{"v1.35.9": false, "v1.36.0": true, "v1.37.1-eks-1a2b": true} {
		local := Local{Service: service{version: version.MustParseGeneric(installed)}}
		must.Equal(t, installed, local.ReloadsServingCertificate(t.Context()), want)
	}
	unknown := Local{Service: service{}}
	must.Equal(t, "an unknown version", unknown.ReloadsServingCertificate(t.Context()), false)
}

func TestRegistrationComesFromTheMachinesFlagsAndFiles(t *testing.T) {
	local := Local{Root: filepath.Join(t.TempDir(), "[root]")}
	write := func(path, content string) string { return lab.WriteFile(t, filepath.Join(local.Root, path), content) }
	expect := func(want string) {
		t.Helper()
		must.Equal(t, "the registration", string(must.Get(json.Marshal(local.Registration()))), want)
	}
	expect(`{}`)

	local.Base = write("base.yaml", "providerID: base://1\n")
	expect(`{"taints":[],"providerID":"base://1"}`)

	local.Patch = write("patch.yaml", "registerWithTaints: [{key: patch, effect: NoSchedule}]\n")
	expect(`{"taints":[{"key":"patch","effect":"NoSchedule"}],"providerID":"base://1"}`)

	write("etc/systemd/system/kubelet.service.d/30-cloud.conf",
		"[Service]\n# Environment=\"X=--provider-id=old\"\nEnvironment=\"CLOUD=--cloud-provider=external\"")
	write("etc/default/kubelet",
		"\ufeffKUBELET_EXTRA_ARGS='--node-labels a=1,b= "+
			"--register-with-taints=\"gpu=yes:NoExecute\" --node-labels=c=3'\r\n")
	expect(`{"labels":{"a":"1","b":"","c":"3"},"taints":[{"key":"gpu","value":"yes","effect":"NoExecute"}],` +
		`"providerID":"base://1","externalCloudProvider":true}`)

	// A provider ID can never be changed, so one that systemd would still have to expand must not be reported.
	local = Local{Root: t.TempDir()}
	write("usr/lib/systemd/system/kubelet.service",
		"Environment=\"A=--node-labels= --cloud-provider=external --provider-id=hcloud://%H --provider-id=${ID}\"")
	expect(`{"externalCloudProvider":true}`)
}
