package bench

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net"
	"net/http"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/gctuning"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

// serving returns a file with a server's certificate and key, and the TLS configuration of a client that trusts it.
func serving(t testing.TB) (file string, client *tls.Config) {
	ca, key := must.Get(pki.NewCA("bench", time.Now())), must.Get(pki.NewKey())
	profile := api.Profile{
		CommonName: "server",
		DNSNames:   []string{"server"},
		Usages:     []api.Usage{api.UsageServer},
		TTL:        api.Duration(time.Hour),
	}
	cert := must.Get(ca.Sign(profile, key.Public(), time.Now()))
	content := pki.EncodeCerts(cert) + must.Get(pki.EncodeKey(key))
	file = lab.WriteFile(t, filepath.Join(t.TempDir(), "server.pem"), content)
	return file, &tls.Config{MinVersion: tls.VersionTLS13, RootCAs: pki.Pool(ca.Chain), ServerName: "server"}
}

type floorRequest struct {
	JWT  string
	CSRs []api.CSR
}

// musterAndFloor compares muster with the floor: a bare server that does only the cryptography of a join.
// It alternates between the two, because their ratio is what matters and a shared machine's speed drifts.
func (r *run) musterAndFloor(t testing.TB) {
	const rounds = 8
	g, address := newTarget(t, lab.StartMuster(t)), "127.0.0.1:"+lab.FreePort(t)
	file, config := serving(t)
	floor := startRole(t, "floor", address, file, g.id.JWKS())
	ours, bare := joinRate{system: "muster"}, joinRate{system: "floor: a bare Go TLS server"}
	for range rounds {
		ours.add(g.burst(t, r.joins/4))
		bare.add(floorJoins(t, g.id, address, config, r.joins/4).burst(t, "", floor))
	}
	r.joinRates = append(r.joinRates, ours, bare)
}

func floorJoins(t testing.TB, id *issuer.Issuer, address string, config *tls.Config, n int) joins {
	return prepare(t, n, func(i int) func() error {
		m := newMachine(id, fmt.Sprint("node-", i))
		request := toJSON(floorRequest{m.jwt, m.csrs})
		return func() error {
			s := dial(address, config)
			s.call(http.MethodPost, "/", request, "BEGIN CERTIFICATE", 2)
			return s.close()
		}
	})
}

// serveFloor does only the cryptography of a join: it verifies a JWT and two
// CSRs, signs two certificates, and stores nothing.
func serveFloor(args []string) {
	gctuning.Start() // as muster does
	var keys jose.JSONWebKeySet
	must.Do(json.Unmarshal([]byte(args[2]), &keys))
	ca := must.Get(pki.NewCA("floor", time.Now()))
	join := func(w http.ResponseWriter, r *http.Request) {
		var request floorRequest
		var claims jwt.Claims
		must.Do(json.NewDecoder(r.Body).Decode(&request))
		token := must.Get(jwt.ParseSigned(request.JWT, []jose.SignatureAlgorithm{jose.ES256}))
		must.Do(token.Claims(keys.Keys[0], &claims))

		for _, asked := range request.CSRs {
			csr := must.Get(x509.ParseCertificateRequest(asked.DER))
			must.Do(csr.CheckSignature())
			template := &x509.Certificate{
				Subject:   csr.Subject,
				DNSNames:  csr.DNSNames,
				NotBefore: time.Now(),
				NotAfter:  time.Now().Add(time.Hour),
			}
			der := must.Get(x509.CreateCertificate(rand.Reader, template, ca.Cert(), csr.PublicKey, ca.Key))
			must.Do(pem.Encode(w, &pem.Block{Type: "CERTIFICATE", Bytes: der}))
		}
	}

	listener := listenTLS(args[0], args[1])
	fmt.Println("ready")
	must.Do((&http.Server{Handler: http.HandlerFunc(join), ReadHeaderTimeout: lab.Timeout}).Serve(listener))
}

func listenTLS(address, file string) net.Listener {
	certificate := must.Get(tls.LoadX509KeyPair(file, file))
	return must.Get(tls.Listen("tcp", address, &tls.Config{
		MinVersion:             tls.VersionTLS13,
		Certificates:           []tls.Certificate{certificate},
		SessionTicketsDisabled: true,
	}))
}
