package etcdrecord

import (
	"errors"
	"path/filepath"

	"github.com/muster-k8s/muster/internal/integration/controlplane"
	"github.com/muster-k8s/muster/internal/lib/display"
)

// Side names one of the two copies of a file. It is the value of the flag --prefer, and is empty by default.
type Side string

const (
	// SideRecord is the copy in etcd.
	SideRecord Side = "record"
	// SideDisk is the copy in the directory.
	SideDisk Side = "disk"
)

// Type returns the name of the flag's type, for the help text.
func (s *Side) Type() string { return "side" }

// String returns the flag's value.
func (s *Side) String() string { return string(*s) }

// Set parses the flag's value.
func (s *Side) Set(value string) error {
	if Side(value) != SideRecord && Side(value) != SideDisk {
		return errors.New("use record or disk")
	}
	*s = Side(value)
	return nil
}

// transfers lists the copying that makes a directory and a record agree.
type transfers struct {
	// upload has the files to write to the record.
	upload controlplane.Bundle
	// download has the files to write to the directory.
	download controlplane.Bundle
	// unshared has the files that only the directory has, and that are not uploaded.
	unshared controlplane.Bundle
}

// planTransfers compares the directory with the record. It fails if a file differs and the user prefers no side, or if
// the files to upload would not work with the rest of the record.
func (s *syncRun) planTransfers(onDisk, stored controlplane.Bundle) (transfers, error) {
	onlyOnDisk := onDisk.Without(stored)
	conflicting := onDisk.DifferentIn(stored).Without(outdatedPasswd(onDisk, stored, s.token.passphrase))

	var plan transfers
	switch {
	case s.prefer == SideRecord:
		// The directory may come from another cluster, so none of its files must reach the other servers.
		plan.unshared = onlyOnDisk
	case s.prefer == SideDisk:
		plan.upload = onlyOnDisk.With(conflicting)
	case len(conflicting) > 0:
		const hint = "say which side is right, with --prefer record or --prefer disk; " +
			"the other side is then backed up under %s. Nothing was changed"
		return transfers{}, invalid("%s differs from the record in %s", s.dir, display.ShortList(conflicting.Paths())).
			WithHint(hint, filepath.Join(s.dir, backupsDir))
	default:
		plan.upload = onlyOnDisk
	}
	if err := s.record.Layout.Check(stored, plan.upload); err != nil {
		return transfers{}, controlplane.UnusableDirError(s.dir, err)
	}

	plan.download = stored.Without(onDisk).With(stored.DifferentIn(onDisk)).Without(plan.upload)
	return plan, nil
}
