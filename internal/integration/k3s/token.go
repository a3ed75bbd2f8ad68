// Package k3s knows the formats of k3s that both the server and the agent need.
package k3s

import (
	"bytes"
	"crypto/sha256"
	"crypto/x509"
	"fmt"
	"regexp"
	"strings"

	"github.com/muster-k8s/muster/internal/lib/pki"
)

// TokenKey is that of the secret which takes the place of a minted token.
const TokenKey = "token"

// BootstrapGroup is in each bootstrap token with which a k3s agent may join.
const BootstrapGroup = "system:bootstrappers:k3s:default-node-token"

const pinnedPrefix = "K10"

// Pin returns a token's full form, with which k3s trusts only the server CA in this file.
func Pin(token, serverCA string) (string, error) {
	if strings.HasPrefix(token, pinnedPrefix) {
		return token, nil
	}
	certs, err := pki.ParseCerts(serverCA)
	if err != nil {
		return "", fmt.Errorf("k3s's server CA: %w", err)
	}
	pinned := []byte(serverCA)
	if root := rootOf(certs); len(certs) > 1 && root != nil {
		pinned = root.Raw
	}
	if !bootstrapToken.MatchString(token) {
		token = "node:" + token // the user as which k3s presents a password alone
	}
	return fmt.Sprintf("%s%x::%s", pinnedPrefix, sha256.Sum256(pinned), token), nil
}

// rootOf returns the root that the first certificate leads to, or nil.
func rootOf(certs []*x509.Certificate) *x509.Certificate {
	options := x509.VerifyOptions{Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}}
	for _, c := range certs {
		if bytes.Equal(c.RawSubject, c.RawIssuer) {
			options.Roots.AddCert(c)
		} else {
			options.Intermediates.AddCert(c)
		}
	}
	chains, err := certs[0].Verify(options)
	if err != nil {
		return nil
	}
	return chains[0][len(chains[0])-1]
}

var bootstrapToken = regexp.MustCompile(`^[a-z0-9]{6}\.[a-z0-9]{16}$`)

// PasswordSecret names the Secret in kube-system in which k3s remembers a node's password.
func PasswordSecret(node string) string { return node + ".node-password.k3s" }
