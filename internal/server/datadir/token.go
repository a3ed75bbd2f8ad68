package datadir

import (
	"context"
	"crypto/rand"
	"errors"
	"os"
	"strings"

	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/textfile"
	"github.com/muster-k8s/muster/internal/storage/audit"
	"github.com/muster-k8s/muster/internal/storage/datakey"
)

// This file finds what unwraps the data key: the server token, or a seal key.

// minSafeTokenLength is the length below which a token gets a warning.
const minSafeTokenLength = 16

// CheckTokenFlag returns an error if --token-file cannot be read, or is required and missing.
func (c Config) CheckTokenFlag() error {
	_, err := c.keyLock()
	return err
}

// keyLock returns the lock that the flags describe. The lock reads the token's file at each use, so that it holds what
// the server would find at its next start.
func (c Config) keyLock() (datakey.Lock, error) {
	lock := datakey.Lock{Token: c.tokenFromDirectory, SealKey: c.SealKey}
	if c.TokenFile == "" {
		if c.Shared() && c.SealKey == nil {
			return lock, invalid("--datastore needs --token-file, with the same token on every server").
				WithHint("make a token with `head -c 32 /dev/urandom | base64`; " +
					"a restored store needs the token of the server that made the backup")
		}
		return lock, nil
	}

	first, err := c.readToken("--token-file", c.TokenFile)
	lock.Token = func() (string, error) {
		// A pipe can be read only once.
		if info, err := os.Stat(c.TokenFile); err == nil && !info.Mode().IsRegular() {
			return first, nil
		}
		token, err := textfile.ReadToken(c.TokenFile)
		if err != nil {
			return "", invalid("--token-file: %v", err)
		}
		return token, nil
	}
	return lock, err
}

func (c Config) readToken(flag, path string) (string, error) {
	token, err := textfile.ReadToken(path)
	if err != nil {
		return "", invalid("%s: %v", flag, err)
	}
	if len(token) < minSafeTokenLength {
		c.Log.Warn("the server token is short, and it is all that protects the CA keys in a stolen store", "file", path)
	}
	return token, nil
}

func (c Config) tokenFromDirectory() (string, error) {
	path := c.File(TokenFile)
	token, err := textfile.ReadToken(path)
	if err != nil {
		return "", invalid("the store is encrypted, and its server token cannot be read: %v", err).
			WithHint("pass the token with --token-file, or put it back in %s", path)
	}
	return token, nil
}

// ensureToken saves a token for a new store, unless the store needs none or has one.
func (c Config) ensureToken() error {
	if c.SealKey != nil || c.TokenFile != "" || c.has(TokenFile) {
		return nil
	}
	return atomicfile.Write(c.File(TokenFile), []byte(strings.ToLower(rand.Text()+rand.Text())+"\n"))
}

// TokenPath returns the file from which the server reads its token.
func (c Config) TokenPath() string {
	if c.TokenFile != "" {
		return c.TokenFile
	}
	return c.File(TokenFile)
}

// LeftoverToken returns the path of a token file that a server with a seal key no longer needs, or "".
func (c Config) LeftoverToken() string {
	if c.SealKey == nil || c.TokenFile == "" && !c.has(TokenFile) {
		return ""
	}
	return c.TokenPath()
}

// adoptSealKey makes the seal key replace the token, at the first start with --seal-key. It leaves the token's file,
// because earlier backups need the token.
func (d *Dir) adoptSealKey(ctx context.Context) error {
	if d.SealKey == nil || d.DataKey.Status().Envelope.DataKey.SealKey != "" {
		return nil
	}

	_, err := d.DataKey.Rewrap(ctx, d.Ledger, d.KeyLock, audit.ActorServer)
	if errors.Is(err, datakey.ErrChanged) {
		// Another server may have started with the seal key at the same time.
		_, err = d.DataKey.Rewrap(ctx, d.Ledger, d.KeyLock, audit.ActorServer)
	}
	if err != nil {
		return d.explainRewrap(err)
	}
	d.Log.Warn("the seal key now opens the store, and the token does not; earlier backups still need the token, "+
		"so keep it somewhere else", "file", d.TokenPath())
	return nil
}

func (c Config) explainRewrap(err error) error {
	if errors.Is(err, datakey.ErrPlainFormat) {
		return invalid("the store in %s has format 1, which cannot use a seal key", c.StoreName()).
			WithHint("run `muster store upgrade` first; nothing was changed")
	}
	return explainUnlock("the store in "+c.StoreName(), err)
}
