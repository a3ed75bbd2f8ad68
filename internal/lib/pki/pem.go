package pki

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

// MaxPEMBytes is the size limit for a file of certificates or keys.
const MaxPEMBytes = 256 << 10

const (
	certificateBlock = "CERTIFICATE"
	keyBlock         = "PRIVATE KEY"
	blockStart       = "-----BEGIN "
	blockEnd         = "-----END "

	trustedCertificateBlock = "TRUSTED CERTIFICATE"
)

// certificateBlocks are the types of block from which OpenSSL reads a certificate.
var certificateBlocks = []string{certificateBlock, trustedCertificateBlock, "X509 CERTIFICATE"}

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

// ParseCerts returns the certificates in PEM text. It skips other blocks, the text between blocks, and certificates
// that OpenSSL's trust settings exclude from TLS. It returns an error if there are no certificates.
func ParseCerts(s string) ([]*x509.Certificate, error) {
	blocks, err := PEMBlocks(s)
	if err != nil {
		return nil, err
	}

	var certs []*x509.Certificate
	distrusted := 0
	for _, block := range blocks {
		if !slices.Contains(certificateBlocks, block.Type) {
			continue
		}
		cert, isTrusted, err := parseCertificateBlock(block)
		switch {
		case err != nil:
			return nil, fmt.Errorf("certificate %d is damaged: %w", len(certs)+distrusted+1, err)
		case isTrusted:
			certs = append(certs, cert)
		default:
			distrusted++
		}
	}

	switch {
	case len(certs) > 0:
		return certs, nil
	case distrusted > 0:
		return nil, errors.New("its trust settings exclude every certificate from TLS: " +
			"to use a certificate anyway, remove its settings with `openssl x509`")
	}
	return nil, errors.New("it holds no certificate: expected PEM, starting with -----BEGIN CERTIFICATE-----")
}

func parseCertificateBlock(block *pem.Block) (cert *x509.Certificate, isTrusted bool, err error) {
	cert, rest, err := CutCertificate(block.Bytes)
	if err != nil {
		return nil, false, err
	}
	// Other bytes after a certificate are padding, as in a certificate that was read from a TPM.
	if block.Type != trustedCertificateBlock {
		return cert, true, nil
	}
	isTrusted, err = isTrustedForTLS(rest)
	return cert, isTrusted, err
}

// ParseKey returns the first private key in PEM text. The key may be PKCS #8, PKCS #1 or SEC 1.
func ParseKey(s string) (crypto.Signer, error) {
	blocks, err := PEMBlocks(s)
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
	return nil, errors.New("the private key is damaged, or is not an ECDSA, Ed25519 or RSA key; " +
		"an ECDSA key must name its curve, as `openssl ec -param_enc named_curve` does")
}

// PEMBlocks decodes all blocks, even if their lines are indented. It returns an error for a damaged block. [pem.Decode]
// alone would skip such a block, and so would silently drop a CA from a bundle.
func PEMBlocks(s string) ([]*pem.Block, error) {
	clean := strings.Join(textfile.Lines(s), "\n") + "\n"
	var blocks []*pem.Block
	for block, rest := pem.Decode([]byte(clean)); block != nil; block, rest = pem.Decode(rest) {
		blocks = append(blocks, block)
	}

	// The text between blocks may mention a marker, so only a marker at the start of a line counts.
	begun, ended := strings.Count("\n"+clean, "\n"+blockStart), strings.Count(clean, "\n"+blockEnd)
	allDecoded := len(blocks) == max(begun, ended)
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
// If the file also has a key, or Kubernetes could not read all of it, ReadVerbatim returns only the certificates,
// encoded again.
func ReadVerbatim(path string) (string, error) {
	raw, err := ReadRaw(path)
	if err != nil {
		return "", err
	}
	certs, err := parseFile(path, raw, ParseCerts)
	if err != nil {
		return "", err
	}

	var asGoReadsIt []byte
	for block, rest := pem.Decode(raw); block != nil; block, rest = pem.Decode(rest) {
		asGoReadsIt = append(asGoReadsIt, pem.EncodeToMemory(block)...)
	}
	encoded := EncodeCerts(certs...)
	hasOtherBlocks := bytes.Count(raw, []byte(blockStart)) != len(certs)
	if string(asGoReadsIt) != encoded || hasOtherBlocks || !utf8.Valid(raw) {
		return encoded, nil
	}
	return string(raw), nil
}

// ReadKey calls [ParseKey] on the file at path.
func ReadKey(path string) (crypto.Signer, error) { return readPEM(path, ParseKey) }

// ReadRaw returns the bytes of a file of up to [MaxPEMBytes].
func ReadRaw(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()

	raw, err := io.ReadAll(io.LimitReader(file, MaxPEMBytes+1))
	if len(raw) > MaxPEMBytes {
		return nil, fmt.Errorf("%s is %w: the limit is %s", path, textfile.ErrTooLarge, display.Size(MaxPEMBytes))
	}
	return raw, err
}

// ReadCertsOrDER is like [ReadCerts], but the file may also hold DER certificates, as [SplitDER] reads them.
func ReadCertsOrDER(path string) ([]*x509.Certificate, error) {
	raw, err := ReadRaw(path)
	if err != nil {
		return nil, err
	}

	certs, err := SplitDER(raw)
	switch {
	case certs == nil:
		return parseFile(path, raw, ParseCerts)
	case err != nil:
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return certs, nil
}

func readPEM[T any](path string, parse func(string) (T, error)) (value T, err error) {
	raw, err := ReadRaw(path)
	if err != nil {
		return value, err
	}
	return parseFile(path, raw, parse)
}

// friendlyName matches a line that `openssl pkcs12` writes before a block. That line is in Latin-1.
var friendlyName = regexp.MustCompile(`(?m)^ +friendlyName: [^\r\n]*`)

func parseFile[T any](path string, raw []byte, parse func(string) (T, error)) (value T, err error) {
	text, err := textfile.Read(bytes.NewReader(friendlyName.ReplaceAll(raw, nil)), path, MaxPEMBytes)
	if err != nil && bytes.Contains(raw, []byte(blockStart)) {
		return value, err
	}
	if err != nil {
		return value, fmt.Errorf("%s is not PEM: if it is DER, convert it with "+
			"`openssl x509 -inform der` or `openssl pkey -inform der`", path)
	}

	value, err = parse(text)
	if err != nil {
		return value, fmt.Errorf("%s: %w", path, err)
	}
	return value, nil
}
