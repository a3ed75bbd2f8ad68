package server

import (
	"context"
	"errors"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/integration/outsidekey"
	"github.com/muster-k8s/muster/internal/lib/seal"
	"github.com/muster-k8s/muster/internal/server/datadir"
)

// loadSealKey returns the key of --seal-key, or nil without that flag. It tries the key, so that a wrong URI, PIN or
// type of key is found before anything is written.
func (c Config) loadSealKey(keys *outsidekey.Opener) (seal.Outside, error) {
	if c.SealKey == "" {
		return nil, nil
	}
	cipher, err := keys.Cipher(c.SealKey)
	if err == nil {
		_, err = seal.NewKey().WrapOutside(context.Background(), cipher) // The cipher has its own deadline.
	}
	if err == nil {
		return cipher, nil
	}

	failure := api.Errorf(api.CodeInvalid, "--seal-key: %v", err)
	if cause, ok := errors.AsType[*api.Error](err); ok {
		failure.Code = cause.Code
		failure.Hint = cause.Hint
	}
	// A server that has run before must exit with a status after which systemd starts it again.
	if outsidekey.MayBeOutage(err) && datadir.Exists(c.DataDir) {
		failure.Code = api.CodeUnavailable
	}
	return nil, failure
}

// withDataDir calls use with the data directory's flags, for a command that needs no other flags.
func withDataDir[Result any](config Config, use func(datadir.Config) (Result, error)) (result Result, err error) {
	config = config.withDefaults()
	if config.SealKey == "" {
		return use(config.dataDir(nil))
	}

	keys, err := config.OutsideKeys()
	if err != nil {
		return result, err
	}
	defer keys.Close()

	sealKey, err := config.loadSealKey(keys)
	if err != nil {
		return result, err
	}
	return use(config.dataDir(sealKey))
}

// ChangeSealKey makes the key with the given URI open the store, in place of the store's token or seal key. It returns
// false if that key already opens the store.
func ChangeSealKey(ctx context.Context, config Config, uri string) (changed bool, err error) {
	keys, err := config.OutsideKeys()
	if err != nil {
		return false, err
	}
	defer keys.Close()

	newKey, err := keys.Cipher(uri)
	if err != nil {
		return false, err
	}
	return withDataDir(config, func(dir datadir.Config) (bool, error) {
		return datadir.RotateToken(ctx, dir, datadir.NewLock{SealKey: newKey})
	})
}
