package bench

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/lab/issuer"
	"github.com/muster-k8s/muster/test/must"
)

const vaultConfig = `disable_mlock = true
api_addr = "https://%[1]s"
cluster_addr = "https://%[2]s"
storage "raft" { path = %[3]q }
listener "tcp" {
  address = %[1]q
  cluster_address = %[2]q
  tls_cert_file = %[4]q
  tls_key_file = %[4]q
}
`

const vaultNodePolicy = `{"policy": "path \"pki/sign/*\" {capabilities = [\"update\"]}\n` +
	`path \"secret/data/key\" {capabilities = [\"read\"]}"}`

// vaultServer is an unsealed Vault with raft storage.
type vaultServer struct {
	*lab.Process
	address, rootToken string
	tls                *tls.Config
}

// startVault starts Vault with a PKI engine, one secret, and a JWT login that trusts the issuer.
func startVault(t testing.TB, id *issuer.Issuer) *vaultServer {
	address, dir := "127.0.0.1:"+lab.FreePort(t), t.TempDir()
	file, config := serving(t)
	settings := fmt.Sprintf(vaultConfig, address, "127.0.0.1:"+lab.FreePort(t), dir, file)
	command := lab.Cmd("vault", "server", "-config", lab.WriteFile(t, filepath.Join(dir, "vault.hcl"), settings))
	v := &vaultServer{Process: command.Start(t), address: address, tls: config}

	var initial struct {
		Keys      []string
		RootToken string `json:"root_token"`
	}
	must.Do(json.Unmarshal(v.post(t, "sys/init", `{"secret_shares": 1, "secret_threshold": 1}`), &initial))
	v.rootToken = initial.RootToken
	v.post(t, "sys/unseal", fmt.Sprintf(`{"key": %q}`, initial.Keys[0]))

	v.post(t, "sys/mounts/pki", `{"type": "pki"}`)
	v.post(t, "pki/root/generate/internal", `{"common_name": "ca", "key_type": "ec", "ttl": "700h"}`)
	v.post(t, "sys/mounts/secret", `{"type": "kv", "options": {"version": "2"}}`)
	v.post(t, "secret/data/key", `{"data": {"key": "value"}}`)
	v.post(t, "sys/policies/acl/node", vaultNodePolicy)
	v.post(t, "sys/auth/jwt", `{"type": "jwt"}`)
	v.post(t, "auth/jwt/config",
		fmt.Sprintf(`{"jwt_validation_pubkeys": [%q], "jwt_supported_algs": ["ES256"]}`, publicKeyOf(id)))
	return v
}

// post sends a request with the root token, and repeats it until Vault is ready and accepts it.
func (v *vaultServer) post(t testing.TB, path, body string) (answer []byte) {
	v.Await(t, path, func() error {
		s := dial(v.address, v.tls)
		s.header.Set("X-Vault-Token", v.rootToken)
		answer = s.call(http.MethodPost, "/v1/"+path, []byte(body), "", 0)
		return s.close()
	})
	return answer
}

// addRole adds a PKI role and a login role, both named after the type of token that the login issues.
// With batch tokens, Vault does not store certificates either.
func (v *vaultServer) addRole(t testing.TB, tokenType string) {
	const (
		pkiRole = `{"allow_any_name": true, "enforce_hostnames": false, "key_type": "ec", "ttl": "168h", ` +
			`"no_store": %t}`
		loginRole = `{"role_type": "jwt", "user_claim": "sub", "bound_audiences": [%q], ` +
			`"bound_claims": {"pool": "workers"}, "token_policies": ["node"], "token_type": %q}`
	)
	v.post(t, "pki/roles/"+tokenType, fmt.Sprintf(pkiRole, tokenType == "batch"))
	v.post(t, "auth/jwt/role/"+tokenType, fmt.Sprintf(loginRole, issuer.Audience, tokenType))
}

// join logs in with a JWT, has two certificates signed, and reads one secret.
func (v *vaultServer) join(role string, m machine) error {
	s := dial(v.address, v.tls)
	credentials := fmt.Appendf(nil, `{"role": %q, "jwt": %q}`, role, m.jwt)
	answer := s.call(http.MethodPost, "/v1/auth/jwt/login", credentials, "client_token", 1)
	var login struct {
		Auth struct {
			Token string `json:"client_token"`
		}
	}
	_ = json.Unmarshal(answer, &login) // If the login failed, the session has the error.
	s.header.Set("X-Vault-Token", login.Auth.Token)

	for _, csr := range m.csrs {
		request := fmt.Appendf(nil, `{"csr": %q}`, csrPEM(csr.DER))
		s.call(http.MethodPost, "/v1/pki/sign/"+role, request, "BEGIN CERTIFICATE", 1)
	}
	s.call(http.MethodGet, "/v1/secret/data/key", nil, `"value"`, 1)
	return s.close()
}

// vault measures joins with Vault's default settings, and with its fastest settings.
func (r *run) vault(t testing.TB) {
	id := startIssuer(t)
	v := startVault(t, id)
	for _, setup := range []struct{ system, role string }{
		{"Vault, raft", "service"},
		{"Vault, no_store and batch tokens", "batch"},
	} {
		v.addRole(t, setup.role)
		joins := prepare(t, r.joins/4, func(i int) func() error {
			m := newMachine(id, fmt.Sprint(setup.role, "-", i))
			return func() error { return v.join(setup.role, m) }
		})
		r.joinRates = append(r.joinRates, joins.burst(t, setup.system, v.Process))
	}
}

func csrPEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
}

func publicKeyOf(id *issuer.Issuer) []byte {
	var keys jose.JSONWebKeySet
	must.Do(json.Unmarshal([]byte(id.JWKS()), &keys))
	der := must.Get(x509.MarshalPKIXPublicKey(keys.Keys[0].Key))
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})
}
