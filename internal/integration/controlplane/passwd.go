package controlplane

import (
	"bytes"

	"github.com/muster-k8s/muster/internal/integration/k3s"
)

// passwdPath is the one shared file that holds the token. k3s writes the token
// that it is started with there, and fails at its next start if the record's
// copy then differs. So the file has to change with the token.
const passwdPath = "cred/passwd"

// followToken returns the files of b that change when passphrase from becomes to.
func followToken(b Bundle, from, to string) Bundle {
	passwd := k3s.ParsePasswd(b[passwdPath])
	if from == to || passwd.Server() != from {
		return nil
	}
	return Bundle{passwdPath: passwd.WithServer(to)}
}

// behindToken returns the files on disk that differ from the stored ones only
// by an earlier token or the order of their lines, which nobody need decide on.
func behindToken(disk, stored Bundle, passphrase string) Bundle {
	ours, theirs := k3s.ParsePasswd(disk[passwdPath]), k3s.ParsePasswd(stored[passwdPath])
	if theirs.Server() != passphrase || !bytes.Equal(ours.WithServer(passphrase), theirs.WithServer(passphrase)) {
		return nil
	}
	return Bundle{passwdPath: disk[passwdPath]}
}
