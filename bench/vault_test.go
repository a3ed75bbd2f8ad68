package bench

import (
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

// vault logs in with a JWT, has two certificates signed, and reads one secret.
func (r *run) vault(t testing.TB) {
	id, address, dir := startIssuer(t), "127.0.0.1:"+lab.FreePort(t), t.TempDir()
	file, config := serving(t)
	server := lab.Cmd("vault", "server", "-config", lab.WriteFile(t, filepath.Join(dir, "vault.hcl"), fmt.Sprintf(vaultConfig, address, "127.0.0.1:"+lab.FreePort(t), dir, file))).Start(t)
	var initial struct {
		Keys      []string
		RootToken string `json:"root_token"`
	}
	post := func(path, body string) (answer []byte) {
		server.Await(t, path, func() error {
			s := dial(address, config)
			s.header.Set("X-Vault-Token", initial.RootToken)
			answer = s.call(http.MethodPost, "/v1/"+path, []byte(body), "", 0)
			return s.close()
		})
		return answer
	}
	must.Do(json.Unmarshal(post("sys/init", `{"secret_shares": 1, "secret_threshold": 1}`), &initial))
	post("sys/unseal", fmt.Sprintf(`{"key": %q}`, initial.Keys[0]))
	post("sys/mounts/pki", `{"type": "pki"}`)
	post("pki/root/generate/internal", `{"common_name": "ca", "key_type": "ec", "ttl": "700h"}`)
	post("sys/mounts/secret", `{"type": "kv", "options": {"version": "2"}}`)
	post("secret/data/key", `{"data": {"key": "value"}}`)
	post("sys/policies/acl/node", `{"policy": "path \"pki/sign/*\" {capabilities = [\"update\"]}\npath \"secret/data/key\" {capabilities = [\"read\"]}"}`)
	post("sys/auth/jwt", `{"type": "jwt"}`)
	post("auth/jwt/config", fmt.Sprintf(`{"jwt_validation_pubkeys": [%q], "jwt_supported_algs": ["ES256"]}`, publicKeyOf(id)))

	for _, setup := range []struct{ system, tokens string }{{"Vault, raft", "service"}, {"Vault, no_store and batch tokens", "batch"}} {
		role := setup.tokens
		post("pki/roles/"+role, fmt.Sprintf(`{"allow_any_name": true, "enforce_hostnames": false, "key_type": "ec", "ttl": "168h", "no_store": %t}`, role == "batch"))
		post("auth/jwt/role/"+role, fmt.Sprintf(`{"role_type": "jwt", "user_claim": "sub", "bound_audiences": [%q], "bound_claims": {"pool": "workers"}, "token_policies": ["node"], "token_type": %q}`, issuer.Audience, role))
		r.joinRates = append(r.joinRates, prepare(t, r.joins/4, func(i int) func() error {
			m := newMachine(id, fmt.Sprint(role, "-", i))
			return func() error {
				var login struct {
					Auth struct {
						Token string `json:"client_token"`
					}
				}
				s := dial(address, config)
				_ = json.Unmarshal(s.call(http.MethodPost, "/v1/auth/jwt/login", fmt.Appendf(nil, `{"role": %q, "jwt": %q}`, role, m.jwt), "client_token", 1), &login) // the session has the error
				s.header.Set("X-Vault-Token", login.Auth.Token)
				for _, csr := range m.csrs {
					s.call(http.MethodPost, "/v1/pki/sign/"+role, fmt.Appendf(nil, `{"csr": %q}`, csrPEM(csr.DER)), "BEGIN CERTIFICATE", 1)
				}
				s.call(http.MethodGet, "/v1/secret/data/key", nil, `"value"`, 1)
				return s.close()
			}
		}).burst(t, setup.system, server))
	}
}

func csrPEM(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE REQUEST", Bytes: der})
}

func publicKeyOf(id *issuer.Issuer) []byte {
	var keys jose.JSONWebKeySet
	must.Do(json.Unmarshal([]byte(id.JWKS()), &keys))
	return pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: must.Get(x509.MarshalPKIXPublicKey(keys.Keys[0].Key))})
}
