package etcdrecord

import (
	"bytes"

	"github.com/muster-k8s/muster/internal/integration/controlplane"
	"github.com/muster-k8s/muster/internal/integration/k3s"
)

// k3s's password file contains the token. k3s writes the token that it is started with into that file, and fails at its
// next start if the copy in the record then differs. So the file must change whenever the token changes.

// passwdForNewToken returns the password file as it must be after a change of passphrase. It returns no file if the
// bundle has no password file with the old passphrase, or if the passphrase stays the same.
func passwdForNewToken(files controlplane.Bundle, oldPassphrase, newPassphrase string) controlplane.Bundle {
	passwd := k3s.ParsePasswd(files[controlplane.K3sPasswdPath])
	if oldPassphrase == newPassphrase || passwd.Server() != oldPassphrase {
		return nil
	}
	return controlplane.Bundle{controlplane.K3sPasswdPath: passwd.WithServer(newPassphrase)}
}

// outdatedPasswd returns the password file on disk if it differs from the stored file only by an earlier token, or by
// the order of its lines. The stored file can then replace it without asking the user. Otherwise it returns no file.
func outdatedPasswd(onDisk, stored controlplane.Bundle, passphrase string) controlplane.Bundle {
	diskPasswd := k3s.ParsePasswd(onDisk[controlplane.K3sPasswdPath])
	storedPasswd := k3s.ParsePasswd(stored[controlplane.K3sPasswdPath])
	if storedPasswd.Server() != passphrase {
		return nil
	}
	if !bytes.Equal(diskPasswd.WithServer(passphrase), storedPasswd.WithServer(passphrase)) {
		return nil
	}
	return controlplane.Bundle{controlplane.K3sPasswdPath: onDisk[controlplane.K3sPasswdPath]}
}
