package server

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/must"
)

// order is a CSR in the making.
type order struct {
	x509.CertificateRequest
	profile, keypair string
	key              crypto.Signer
	// damage changes the DER after it is signed.
	damage func([]byte)
}

func (m *machine) order(profile string, change func(*order)) api.CSR {
	p, _ := m.plan.Profile(profile)
	o := &order{profile: profile, key: must.Get(pki.NewKey()), damage: func([]byte) {}}
	o.Subject, o.DNSNames = pkix.Name{CommonName: p.CommonName, Organization: p.Groups}, p.DNSNames
	change(o)
	der := must.Get(x509.CreateCertificateRequest(rand.Reader, &o.CertificateRequest, o.key))
	o.damage(der)
	return api.CSR{Profile: o.profile, Keypair: o.keypair, DER: der}
}

func extension[T any](value T, id ...int) func(*order) {
	return func(o *order) { o.ExtraExtensions = []pkix.Extension{{Id: id, Value: must.Get(asn1.Marshal(value))}} }
}

// withOtherName adds a SAN of the kind that holds a Windows user's name.
func withOtherName(o *order) {
	principal := must.Get(asn1.Marshal(asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 311, 20, 2, 3}))
	sans := []asn1.RawValue{{Class: asn1.ClassContextSpecific, Tag: 0, IsCompound: true, Bytes: principal}}
	for _, name := range o.DNSNames {
		sans = append(sans, asn1.RawValue{Class: asn1.ClassContextSpecific, Tag: 2, Bytes: []byte(name)})
	}
	extension(sans, 2, 5, 29, 17)(o)
}

func TestHostileMemberGetsNoCertificateBeyondItsPlan(t *testing.T) {
	r := start(t, newConfig(t))
	token := r.grant(t, "g")
	victim, m := r.joined(t, "g", token), r.joined(t, "g", token)
	root := must.Get(r.admin.Keyset(t.Context(), api.KeysetRoot)).Keypairs[0].ID

	for name, c := range map[string]struct {
		change func(*order)
		says   string
	}{
		"another node's name": {
			func(o *order) { o.Subject.CommonName = api.NodeUserPrefix + victim.name },
			"its subject",
		},
		"a user's name":  {func(o *order) { o.Subject.CommonName = "kubernetes-admin" }, "its subject"},
		"system:masters": {func(o *order) { o.Subject.Organization = []string{"system:masters"} }, "its subject"},
		"a second group": {
			func(o *order) { o.Subject.Organization = []string{"system:nodes", "kubeadm:cluster-admins"} },
			"its subject",
		},
		"another attribute":    {func(o *order) { o.Subject.OrganizationalUnit = []string{"x"} }, "its subject"},
		"the API server's SAN": {func(o *order) { o.DNSNames = []string{m.name, "kubernetes.default"} }, "DNS names"},
		"another node's SAN":   {func(o *order) { o.DNSNames = []string{victim.name} }, "DNS names"},
		"a wildcard":           {func(o *order) { o.DNSNames = []string{"*"} }, "DNS names"},
		"an address":           {func(o *order) { o.IPAddresses = []net.IP{{10, 96, 0, 1}} }, "IP addresses"},
		"a URI":                {func(o *order) { o.URIs = []*url.URL{{Scheme: "spiffe", Host: "example"}} }, "URI"},
		"an email address":     {func(o *order) { o.EmailAddresses = []string{"root@example.com"} }, "email"},
		"another kind of SAN":  {withOtherName, "another kind"},
		"the CA bit":           {extension(struct{ CA bool }{true}, 2, 5, 29, 19), "extension 2.5.29.19"},
		"signing certificates": {
			extension(asn1.BitString{Bytes: []byte{4}, BitLength: 6}, 2, 5, 29, 15),
			"extension 2.5.29.15",
		},
		"any usage": {
			extension([]asn1.ObjectIdentifier{{2, 5, 29, 37, 0}}, 2, 5, 29, 37),
			"extension 2.5.29.37",
		},
		"RSA of 1024 bits": {func(o *order) { o.key = weakKey() }, "1024"},
		"P-224": {
			func(o *order) { o.key = must.Get(ecdsa.GenerateKey(elliptic.P224(), rand.Reader)) },
			"P-224",
		},
		"the member key":      {func(o *order) { o.key = m.key }, "a key of its own"},
		"a key that it lacks": {func(o *order) { o.damage = func(der []byte) { der[len(der)-1]++ } }, "not signed"},
		"another profile":     {func(o *order) { o.profile = "kube-proxy" }, "no profile"},
		"the server's root":   {func(o *order) { o.keypair = root }, "no keypair"},
	} {
		for _, profile := range m.plan.Profiles {
			_, err := m.sync(m.next(m.order(profile.Name, c.change)))
			if err == nil || api.CodeOf(err).Temporary() || !strings.Contains(err.Error(), c.says) {
				t.Errorf("%s in %s: got %v, want a refusal with %q", name, profile.Name, err, c.says)
			}
		}
	}
	must.Equal(t, "certificates", len(must.Get(r.admin.Member(t.Context(), m.name)).Certificates), 0)

	issued := must.Get(m.sync(m.next(m.order(api.ProfileKubelet, func(*order) {})))).Certificates
	subject := must.Get(pki.ParseCerts(issued[0].Chain))[0].Subject.String()
	must.Equal(t, "the honest order's subject", subject, "CN=system:node:"+m.name+",O=system:nodes")
}

func TestHostileMemberGetsNoOtherNameOrAddress(t *testing.T) {
	config := newConfig(t)
	config.Advertise, config.KubeServer = []string{"10.0.0.2:7443"}, "https://10.0.0.1:6443"
	r := start(t, config)
	token := r.grant(t, "g", "networks: [0.0.0.0/0]")
	victim, m := r.joined(t, "g", token), r.joined(t, "g", token)

	second := r.machine(t)
	for name, code := range map[string]api.Code{
		victim.name:                  api.CodeNameTaken,
		strings.ToUpper(victim.name): api.CodeNameTaken,
		"kubernetes":                 api.CodeNameReserved,
		"localhost":                  api.CodeNameReserved,
		"10.0.0.1":                   api.CodeNameInvalid,
		"bank.example.com":           api.CodeNameInvalid,
		"../" + victim.name:          api.CodeNameInvalid,
		"a\nb":                       api.CodeNameInvalid,
	} {
		second.name = name
		must.Equal(t, "the answer to "+name, api.CodeOf(second.join("g", token)), code)
	}
	offer := api.OfferRequest{Key: victim.id}
	_, err := transport.Call[transport.Nothing](t.Context(), m.client, http.MethodPost, api.PathOffer, offer)
	must.Fail(t, err, api.CodeInvalid)

	own := m.name
	m.name = victim.name
	must.Do(m.join("g", token))
	must.Equal(t, "its name after it asked for another", m.plan.Profiles[0].CommonName, api.NodeUserPrefix+own)
	request := m.next()
	const claimed = "10.0.0.1 10.0.0.2 ::ffff:10.0.0.1 127.0.0.1 169.254.169.254 0.0.0.0 10.0.0.9"
	for _, address := range strings.Fields(claimed) {
		request.Addresses = append(request.Addresses, netip.MustParseAddr(address))
	}
	serving, _ := must.Get(m.sync(request)).Plan.Profile(api.ProfileKubeletServer)
	must.Equal(t, "its addresses", string(must.Get(json.Marshal(serving.IPs))), `["10.0.0.9"]`)
}

func TestHostileMemberReachesNoOthersSecretsOrServices(t *testing.T) {
	service, reached := must.Get(net.Listen("tcp", "127.0.0.1:0")), new(atomic.Int64)
	defer service.Close()
	go func() {
		for conn, err := service.Accept(); err == nil; conn, err = service.Accept() {
			reached.Add(1)
			_ = conn.Close()
		}
	}()
	config, address := newConfig(t), service.Addr().String()
	config.Services = []api.Service{{Name: "db", Address: address}, {Name: "own", Address: "127.0.0.1:1"}}
	config.KubeServer = "https://" + address
	r := start(t, config)
	token := r.grant(t, "g", "services: [own]")
	neighbour, m := r.joined(t, "g", token), r.joined(t, "g", token)
	victim := r.joined(t, "rich", r.grant(t, "rich", "services: [db]"))
	for _, request := range []api.SecretRequest{
		{Member: neighbour.name, Key: "k"},
		{Member: victim.name, Key: "k"},
		{Grant: "rich", Key: "shared"},
	} {
		request.Value = []byte("theirs")
		must.Get(r.admin.PutSecret(t.Context(), request))
	}
	must.Equal(t, "the victim's secrets", len(must.Get(victim.sync(victim.next())).Secrets.Values), 2)

	m.name = victim.name
	must.Do(m.join("rich", token))
	asVictim := struct {
		api.SyncRequest
		Member string `json:"member"`
		Grant  string `json:"grant"`
	}{m.next(), victim.name, "rich"}
	path := api.PathSync + "?member=" + victim.name
	answer := must.Get(transport.Call[api.SyncResponse](t.Context(), m.client, http.MethodPost, path, asVictim))
	must.Equal(t, "its secrets", len(answer.Secrets.Values), 0)
	theirs := api.SecretRequest{Member: victim.name, Key: "k"}
	_, err := transport.Call[transport.Nothing](t.Context(), m.client, http.MethodPost, api.PathSecretGet, theirs)
	must.Fail(t, err, api.CodeForbidden)

	must.Get(victim.link())
	l := must.Get(m.link())
	for _, asked := range []string{
		"db", "DB", "own/../db", "own/" + address, address, ":10250",
		"apiserver", "apiserver/" + address, "vault", victim.name + "/ssh", "",
	} {
		if _, err := l.Dial(asked); api.CodeOf(err) == "" {
			t.Errorf("service %q: got %v, want a refusal", asked, err)
		}
	}
	_, _ = io.ReadAll(must.Get(must.Get(victim.link()).Dial("db"))) // it ends once the service has counted it
	must.Equal(t, "connections to the service, with the victim's own", reached.Load(), 1)
}
