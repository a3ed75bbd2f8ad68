package server

import (
	"context"
	"time"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/server/adminkeys"
	"github.com/muster-k8s/muster/internal/server/datadir"
	"github.com/muster-k8s/muster/internal/server/storekeys"
)

// The functions in this file take a server's flags, but start no server.

// AdminFile is the file in the data directory that holds the first administrator's credentials.
const AdminFile = adminkeys.FileName

// IsDataDir reports whether a server has used the directory.
func IsDataDir(dir string) bool { return datadir.Exists(dir) }

// Check returns what is wrong with the flags, and changes nothing.
func Check(ctx context.Context, config Config) error {
	config = config.withDefaults()
	in, err := loadInputs(config)
	if err != nil {
		return err
	}
	defer in.outsideKeys.Close()

	if err := in.openCAKey(ctx, config, false); err != nil {
		return err
	}
	return config.dataDir(in.sealKey).CheckTokenFlag()
}

// Init creates the data directory as a first start would, and returns the pin. It takes no port, and can be repeated.
func Init(ctx context.Context, config Config) (api.Pin, error) {
	config = config.withDefaults()
	in, err := loadInputs(config)
	if err != nil {
		return api.Pin{}, err
	}
	defer in.outsideKeys.Close()
	if err := in.openCAKey(ctx, config, false); err != nil {
		return api.Pin{}, err
	}

	neverAsked := func() time.Time { return time.Time{} }
	s, err := openStorage(ctx, config, in, neverAsked, (*datadir.Dir).EnsureKeysetsOffline)
	if err != nil {
		return api.Pin{}, err
	}
	return s.roots.Pins().Signing, s.dir.Close()
}

// RotateToken calls [datadir.RotateToken] on the store that the flags describe.
func RotateToken(ctx context.Context, config Config, newTokenFile string) (changed bool, err error) {
	return withDataDir(config, func(dir datadir.Config) (bool, error) {
		return datadir.RotateToken(ctx, dir, datadir.NewLock{TokenFile: newTokenFile})
	})
}

// UpgradeStore upgrades the store that the flags describe to format 2, and returns when the upgrade is complete.
func UpgradeStore(ctx context.Context, config Config) (*api.StoreStatus, error) {
	return withDataDir(config, func(dir datadir.Config) (*api.StoreStatus, error) {
		return storekeys.UpgradeOffline(ctx, dir)
	})
}
