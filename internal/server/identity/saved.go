package identity

import (
	"crypto"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/pki"
)

// A server cannot answer any client without a certificate under a root. If the root's key is outside the server, a
// restart during an outage of the signer would therefore stop links, revocation and the webhook. So each listener's
// certificates under such roots are saved in the data directory, with their keys, sealed under the data key.
//
// The file is only a cache. It is written again every minute, and so follows a rotation of the data key. If it cannot
// be read, the root signs new certificates.

// savedCertificate is one entry in a listener's file.
type savedCertificate struct {
	// Root is the ID of the root's keypair.
	Root      string   `json:"root"`
	Addresses []string `json:"addresses"`
	// Chain and Key are PEM.
	Chain string `json:"chain"`
	Key   string `json:"key"`
}

func (c *Certificates) fileName() string { return c.listener + "-certificates" }

func (c *Certificates) filePath() string { return filepath.Join(c.roots.config.DataDir, c.fileName()) }

// loadSaved takes over the saved certificates of the roots that are served.
func (c *Certificates) loadSaved() error {
	sealed, err := pki.ReadRaw(c.filePath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	content, err := c.roots.config.DataKey.Open(c.fileName(), sealed)
	if err != nil {
		return err
	}
	var entries []savedCertificate
	if err := json.Unmarshal(content, &entries); err != nil {
		return err
	}

	for _, root := range c.roots.All() {
		i := slices.IndexFunc(entries, func(entry savedCertificate) bool { return entry.Root == root.ID() })
		if i < 0 {
			continue
		}
		certificate, err := tls.X509KeyPair([]byte(entries[i].Chain), []byte(entries[i].Key))
		if err != nil {
			return err
		}
		c.signed.Store(root.Pin(), &certificate)
		if !slices.Equal(entries[i].Addresses, c.addresses) {
			c.outdated[root.Pin()] = entries[i].Addresses
		}
	}
	return nil
}

func (c *Certificates) saveIfDue() error {
	if time.Since(c.savedAt) < rereadEvery {
		return nil
	}
	if err := c.save(); err != nil {
		return err
	}
	c.savedAt = time.Now()
	return nil
}

// save writes the certificates under roots with outside keys, and removes the file if there are none.
func (c *Certificates) save() error {
	var entries []savedCertificate
	for _, root := range c.roots.All() {
		certificate := c.Under(root.Pin())
		if certificate == nil || root.KeyURI() == "" {
			continue
		}

		key, err := pki.EncodeKey(certificate.PrivateKey.(crypto.Signer))
		if err != nil {
			return err
		}
		addresses, isOutdated := c.outdated[root.Pin()]
		if !isOutdated {
			addresses = c.addresses
		}
		chain := pki.EncodeCerts(certificate.Leaf, root.Cert())
		entries = append(entries, savedCertificate{Root: root.ID(), Addresses: addresses, Chain: chain, Key: key})
	}

	if entries == nil {
		if _, err := os.Stat(c.filePath()); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		_, err := atomicfile.Remove(c.filePath())
		return err
	}

	content, err := json.Marshal(entries)
	if err != nil {
		return err
	}
	if err := atomicfile.Write(c.filePath(), c.roots.config.DataKey.Seal(c.fileName(), content)); err != nil {
		return fmt.Errorf("cannot save the certificates for a restart: %w", err)
	}
	if c.savedAt.IsZero() {
		c.roots.config.Log.Info("saved the serving certificates, so that a restart does not need the root's signer",
			"file", c.filePath())
	}
	return nil
}
