// Package etcdrecord keeps the shared files of a control plane in one encrypted record in etcd. It implements the
// `muster controlplane` commands, which need no muster server. Package controlplane says which files are shared.
//
// # The record
//
// A [Token] that every control-plane server knows encrypts the record. For kubeadm, the format is muster's own. For
// k3s, it is the format that k3s itself uses, so that k3s and muster can work on the same record.
//
// [Record.Sync] makes a directory and the record agree, and creates the record if there is none.
// [Record.RotateToken] encrypts the record under a new token.
//
// # Steps
//
// Both operations run as a series of steps. Each step gets a fresh listing of the keys under the layout's prefix, and
// makes at most one write. That write succeeds only if its key has not changed since the listing. After the write, the
// next step starts from a new listing. A lost reply, a crash and a concurrent server therefore need no special code:
// the next step sees what really happened, and continues from there.
//
// # Creating the record
//
// Several servers may start at once and find no record. They compete for a lock, and only the winner stores its CAs.
// Every server, including the winner, writes to its directory only what it has read back from the record.
package etcdrecord
