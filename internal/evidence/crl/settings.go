package crl

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/muster-k8s/muster/internal/lib/display"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

const (
	// maxInlineBytes limits the field crls, so that a grant and its audit entry fit into one transaction.
	maxInlineBytes = 512 << 10
	maxURLs        = 16
	maxURLBytes    = 2048
)

// Settings has what a grant says about revocation.
type Settings struct {
	// Inline has the lists in the grant itself.
	Inline []*List
	URLs   []URL
	// CAs are the CAs whose certificates the grant has.
	CAs []CA

	// certificates has the certificates of those CAs, as [linksOf] returns them.
	certificates map[string][]Link
}

// NewSettings parses the PEM of a grant's field crls, which may have no CRL only if there are URLs. cas are the
// grant's roots, and the CAs in the grant that the roots have certified.
func NewSettings(inline string, urls []URL, cas []*x509.Certificate) (*Settings, error) {
	text, err := textfile.Read(strings.NewReader(inline), "it", maxInlineBytes)
	if err != nil {
		return nil, err
	}
	lists, err := parsePEM(text)
	if err != nil {
		return nil, err
	}
	mayHaveNoList := len(urls) > 0 && (inline == "" || strings.Contains(text, "CERTIFICATE-----"))
	if len(lists) == 0 && !mayHaveNoList {
		return nil, errNoList
	}

	s := &Settings{Inline: lists, URLs: urls, certificates: linksOf(cas)}
	for _, cert := range cas {
		s.CAs = append(s.CAs, caOf(cert))
	}
	for _, list := range lists {
		if err := checkNotForged(list, s.CAs); err != nil {
			return nil, err
		}
	}
	return s, nil
}

// checkNotForged refuses a list that has the name of one of the CAs, and the signature of none.
func checkNotForged(list *List, cas []CA) error {
	if slices.ContainsFunc(cas, list.Names) && list.signerAmong(cas) == nil {
		return fmt.Errorf("%s was not signed by the CA of that name, so it is damaged, forged or from another key "+
			"of that CA: get the CRL from the CA again", list)
	}
	return nil
}

// URL is one entry of a grant's crlURLs.
type URL struct {
	// Address may contain a secret. Use String in messages.
	Address string
	// Index is the entry's position in crlURLs.
	Index int

	host string
}

// ParseURLs checks the entries of crlURLs. No error quotes a URL.
func ParseURLs(addresses []string) ([]URL, error) {
	if len(addresses) > maxURLs {
		return nil, fmt.Errorf("it has %d entries, and the limit is %d", len(addresses), maxURLs)
	}

	var urls []URL
	for i, address := range addresses {
		address = strings.TrimSpace(address)
		host, err := hostOf(address)
		if err != nil {
			return nil, fmt.Errorf("entry %d %w", i+1, err)
		}
		if slices.ContainsFunc(urls, func(u URL) bool { return u.Address == address }) {
			return nil, fmt.Errorf("entry %d repeats an earlier entry: remove it", i+1)
		}
		urls = append(urls, URL{Address: address, Index: i, host: host})
	}
	return urls, nil
}

func hostOf(address string) (string, error) {
	parsed, err := url.Parse(address)
	switch {
	case len(address) > maxURLBytes:
		return "", fmt.Errorf("is longer than %s", display.Size(maxURLBytes))
	case err != nil || parsed.Hostname() == "" || (parsed.Scheme != "http" && parsed.Scheme != "https"):
		return "", errors.New("must be an http or https URL, as in http://pki.example.com/devices.crl")
	case parsed.User != nil:
		return "", errors.New("has a user name or a password, which every viewer of the grant could read: " +
			"serve the CRL without a login")
	}
	return parsed.Host, nil
}

// ID identifies the URL in the store.
func (u URL) ID() string {
	sum := sha256.Sum256([]byte(u.Address))
	return hex.EncodeToString(sum[:16])
}

// String names the URL without its path and query.
func (u URL) String() string { return fmt.Sprintf("crlURLs[%d] at %s", u.Index, u.host) }
