package callback_test

import (
	"crypto/tls"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"strconv"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/admission/grant"
	"github.com/muster-k8s/muster/internal/admission/roster/rostertest"
	"github.com/muster-k8s/muster/internal/evidence"
	"github.com/muster-k8s/muster/internal/evidence/callback"
	"github.com/muster-k8s/muster/internal/evidence/kinds"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

func TestOnlyTheHolderOfTheKeyAtTheAddressIsAdmitted(t *testing.T) {
	f, port := rostertest.New(t), lab.FreePort(t)
	spec := []string{lab.Token, `callback: {address: '"localhost"', port: ` + port + "}"}
	f.SetGrant("g", spec...)
	m, token := f.Machine("a", "10.0.0.1"), rostertest.Token(f.Token("g", 1))
	listen := func(m *rostertest.Machine) func() {
		return must.Get(callback.Listen(must.Get(strconv.Atoi(port)), m.Signer))
	}

	stop := listen(m)
	f.MustRefuse(m.Join("g", token))("the grant's networks do not list it")
	stop()
	f.SetGrant("g", append(spec, "networks: [127.0.0.0/8, '::1/128']")...)
	f.MustRefuse(m.Join("g", token))("nothing listens there")
	stop = listen(f.Machine("b"))
	f.MustRefuse(m.Join("g", token))("another machine answered")
	stop()

	defer listen(m)()
	must.Equal(t, "state, with the token still unspent", must.Get(m.Join("g", token)).Member.State, api.StateActive)
}

func TestAnotherProgramIsARefusalAndSilenceIsNot(t *testing.T) {
	anywhere := func(netip.Addr) error { return nil }
	check := func(server *httptest.Server) error {
		return callback.Check(t.Context(), server.Listener.Addr().String(), "key", anywhere)
	}

	web := httptest.NewServer(http.NotFoundHandler())
	defer web.Close()
	must.Fail(t, check(web), api.CodeEvidenceRefused, "another program")

	old := httptest.NewUnstartedServer(nil)
	old.TLS = &tls.Config{MaxVersion: tls.VersionTLS12} //nolint:gosec // the test needs a peer that is refused
	old.StartTLS()
	defer old.Close()
	must.Fail(t, check(old), api.CodeEvidenceRefused, "another program")

	silent := httptest.NewUnstartedServer(nil)
	defer silent.Close()
	must.Fail(t, check(silent), api.CodeUnavailable, "no answer")
}

// This test calls only the rule and never dials, so that a bug in the rule cannot make it connect to these addresses.
func TestNoGrantLetsTheServerDialALinkLocalAddress(t *testing.T) {
	document := rostertest.Document("g", lab.Token, "networks: [0.0.0.0/0, '::/0', 169.254.0.0/16]")
	g, _ := grant.Compile(document, kinds.NewVerifier, evidence.Env{})
	for _, ip := range []string{
		"169.254.0.1", "::ffff:169.254.0.1", "fe80::1%eth0", "fd00:ec2::254",
		"0.0.0.0", "::", "127.0.0.1", "::1", "224.0.0.1",
	} {
		must.Fail(t, g.MayCallBack(netip.MustParseAddr(ip)), api.CodeEvidenceRefused)
	}
	must.Do(g.MayCallBack(netip.MustParseAddr("10.0.0.1")))
}
