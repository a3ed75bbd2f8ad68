package controlplane

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/muster-k8s/muster/internal/integration/k3s"
	"github.com/muster-k8s/muster/internal/lib/seal"
)

// A format says where a layout's record is, and how it is encrypted.
type format interface {
	// prefix starts every key, and ends in a slash, as kine needs for a list.
	prefix() string
	key(passphrase string) string
	// name is what the plaintext calls a file.
	name(path string) string
	tokenFile(dir string) string
	// passphrases returns the one that a token seals under, then any that it did in the past.
	passphrases(token string) ([]string, error)
	seal(passphrase string, plaintext []byte) ([]byte, error)
	// open returns [seal.ErrWrongToken] for the record of another passphrase.
	open(passphrase string, value []byte) ([]byte, error)
}

// kubeadmFormat is muster's own. Its key is the same for every token, so it
// tells nothing of the token, and there cannot be two records.
type kubeadmFormat struct{}

const (
	kubeadmPrefix  = "/muster-controlplane/"
	kubeadmKey     = kubeadmPrefix + "kubeadm"
	kubeadmVersion = 1
)

type kubeadmValue struct {
	Format  int          `json:"format"`
	DataKey seal.Wrapped `json:"dataKey"`
	Files   []byte       `json:"files"`
}

var errNewerFormat = errors.New("a newer muster wrote it")

func (kubeadmFormat) prefix() string          { return kubeadmPrefix }
func (kubeadmFormat) key(string) string       { return kubeadmKey }
func (kubeadmFormat) name(path string) string { return path }
func (kubeadmFormat) tokenFile(string) string { return "" }

func (kubeadmFormat) passphrases(token string) ([]string, error) { return []string{token}, nil }

// seal makes a new data key each time, so that an old token and an old copy of
// etcd do not open what is stored later.
func (kubeadmFormat) seal(passphrase string, plaintext []byte) ([]byte, error) {
	key := seal.NewKey()
	return json.Marshal(kubeadmValue{Format: kubeadmVersion, DataKey: key.Wrap(passphrase), Files: key.Seal(kubeadmKey, plaintext)})
}

func (kubeadmFormat) open(passphrase string, value []byte) ([]byte, error) {
	var v kubeadmValue
	switch err := json.Unmarshal(value, &v); {
	case v.Format > kubeadmVersion:
		return nil, fmt.Errorf("%w, in format %d", errNewerFormat, v.Format)
	case err != nil || v.Format != kubeadmVersion:
		return nil, errors.New("it is not the JSON that muster writes")
	}
	key, err := v.DataKey.Unwrap(passphrase)
	if err != nil {
		return nil, err
	}
	return key.Open(kubeadmKey, v.Files)
}

// k3sFormat is k3s's, whose key is a hash of the passphrase.
type k3sFormat struct{}

// noPassphrase sealed the records of early releases of k3s that were given no token.
const noPassphrase = ""

var k3sNames = map[string]string{
	"tls/server-ca.crt": "ServerCA", "tls/server-ca.key": "ServerCAKey",
	"tls/client-ca.crt": "ClientCA", "tls/client-ca.key": "ClientCAKey",
	"tls/request-header-ca.crt": "RequestHeaderCA", "tls/request-header-ca.key": "RequestHeaderCAKey",
	"tls/etcd/server-ca.crt": "ETCDServerCA", "tls/etcd/server-ca.key": "ETCDServerCAKey",
	"tls/etcd/peer-ca.crt": "ETCDPeerCA", "tls/etcd/peer-ca.key": "ETCDPeerCAKey",
	"tls/service.key": "ServiceKey", passwdPath: "PasswdFile", "cred/ipsec.psk": "IPSECKey",
	"cred/encryption-config.json": "EncryptionConfig", "cred/encryption-state.json": "EncryptionHash",
}

func (k3sFormat) prefix() string               { return k3s.RecordPrefix }
func (k3sFormat) key(passphrase string) string { return k3s.RecordKey(passphrase) }
func (k3sFormat) name(path string) string      { return k3sNames[path] }
func (k3sFormat) tokenFile(dir string) string  { return filepath.Join(dir, "token") }

func (k3sFormat) passphrases(token string) ([]string, error) {
	password, err := k3s.Password(token)
	return []string{password, token, noPassphrase}, err
}

func (k3sFormat) seal(passphrase string, plaintext []byte) ([]byte, error) {
	return k3s.SealRecord(passphrase, plaintext)
}

func (k3sFormat) open(passphrase string, value []byte) ([]byte, error) {
	return k3s.OpenRecord(passphrase, value)
}
