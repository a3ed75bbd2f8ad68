package pki

import (
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/muster-k8s/muster/internal/lib/textfile"
)

// MaxPEMBytes is the size limit for a file of certificates or keys.
const MaxPEMBytes = 256 << 10

const (
	certificateBlock = "CERTIFICATE"
	keyBlock         = "PRIVATE KEY"
	blockStart       = "-----BEGIN "
)

// EncodeCerts returns the certificates as PEM.
func EncodeCerts(certs ...*x509.Certificate) string {
	var b strings.Builder
	for _, cert := range certs {
		b.Write(pem.EncodeToMemory(&pem.Block{Type: certificateBlock, Bytes: cert.Raw}))
	}
	return b.String()
}

// EncodeKey returns the key as PKCS #8 in PEM.
func EncodeKey(key crypto.Signer) (string, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return "", err
	}
	return string(pem.EncodeToMemory(&pem.Block{Type: keyBlock, Bytes: der})), nil
}

// ParseCerts returns the certificates in PEM text. It returns an error if there are none.
func ParseCerts(s string) ([]*x509.Certificate, error) {
	blocks, err := pemBlocks(s)
	if err != nil {
		return nil, err
	}
	var certs []*x509.Certificate
	for _, block := range blocks {
		if block.Type != certificateBlock {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("certificate %d is damaged: %w", len(certs)+1, err)
		}
		certs = append(certs, cert)
	}
	if len(certs) == 0 {
		return nil, errors.New("it holds no certificate: expected PEM, starting with -----BEGIN CERTIFICATE-----")
	}
	return certs, nil
}

// ParseKey returns the first private key in PEM text. The key may be PKCS #8, PKCS #1 or SEC 1.
func ParseKey(s string) (crypto.Signer, error) {
	blocks, err := pemBlocks(s)
	if err != nil {
		return nil, err
	}
	for _, block := range blocks {
		if strings.HasSuffix(block.Type, keyBlock) {
			return parseKeyBlock(block)
		}
	}
	return nil, errors.New("it holds no private key: expected PEM, starting with -----BEGIN PRIVATE KEY-----")
}

func parseKeyBlock(block *pem.Block) (crypto.Signer, error) {
	if block.Type == "ENCRYPTED "+keyBlock || block.Headers["DEK-Info"] != "" {
		return nil, errors.New("the private key is encrypted: decrypt it with `openssl pkey`")
	}

	if key, err := x509.ParsePKCS8PrivateKey(block.Bytes); err == nil {
		if signer, ok := key.(crypto.Signer); ok {
			return signer, nil
		}
	}
	if key, err := x509.ParseECPrivateKey(block.Bytes); err == nil {
		return key, nil
	}
	if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
		return key, nil
	}
	return nil, errors.New("the private key is damaged, or is not an ECDSA, Ed25519 or RSA key")
}

// pemBlocks decodes all blocks, even if their lines are indented. It returns an error for a damaged block. [pem.Decode]
// alone would skip such a block, and so would silently drop a CA from a bundle.
func pemBlocks(s string) ([]*pem.Block, error) {
	clean := strings.Join(textfile.Lines(s), "\n") + "\n"
	var blocks []*pem.Block
	for block, rest := pem.Decode([]byte(clean)); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}

	allDecoded := len(blocks) == strings.Count(clean, blockStart)
	switch {
	case (!allDecoded || blocks == nil) && strings.ContainsAny(clean, "\ufeff\x00"):
		// Files that Kubernetes also reads are not converted by package textfile, so they may have another encoding.
		return nil, errors.New("it has a byte order mark, or is not UTF-8: save it as UTF-8 without one")
	case !allDecoded:
		return nil, errors.New("one of its PEM blocks is cut short or damaged")
	}
	return blocks, nil
}

// ReadCerts calls [ParseCerts] on the file at path.
func ReadCerts(path string) ([]*x509.Certificate, error) { return readPEM(path, ParseCerts) }

// ReadVerbatim returns the exact content of a file of certificates, for a caller that needs the file's hash to match.
// If the file also has a key or a byte order mark, ReadVerbatim returns only the certificates, encoded again.
func ReadVerbatim(path string) (string, error) {
	certs, err := ReadCerts(path)
	if err != nil {
		return "", err
	}
	raw, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}

	content := string(raw)
	_, parseErr := ParseCerts(content)
	hasOtherBlocks := strings.Count(content, blockStart) != len(certs)
	if parseErr != nil || hasOtherBlocks {
		return EncodeCerts(certs...), nil
	}
	return content, nil
}

// ReadKey calls [ParseKey] on the file at path.
func ReadKey(path string) (crypto.Signer, error) { return readPEM(path, ParseKey) }

func readPEM[T any](path string, parse func(string) (T, error)) (value T, err error) {
	s, err := textfile.ReadFile(path, MaxPEMBytes)
	if errors.Is(err, textfile.ErrNotText) {
		return value, fmt.Errorf("%s is not PEM: if it is DER, convert it with "+
			"`openssl x509 -inform der` or `openssl pkey -inform der`", path)
	}
	if err != nil {
		return value, err
	}

	value, err = parse(s)
	if err != nil {
		return value, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}
