package datadir

import (
	"encoding/json"
	"strings"

	"github.com/muster-k8s/muster/internal/lib/textfile"
	"github.com/muster-k8s/muster/internal/storage/backup"
)

// settingsKey is the key of the record in a backup that holds its [Settings]. The record is never in the store, so
// nobody who can write to the store can choose the flags of a restored server.
const settingsKey = "settings/server"

// Settings are the flags of the server that made a backup.
type Settings struct {
	// Server is the server's ID.
	Server  string `json:"server"`
	DataDir string `json:"dataDir"`
	// Flags has the values of each flag that was set. They name files, and never hold a secret.
	Flags map[string][]string `json:"flags"`
}

func (d *Dir) addSettings(writer *backup.Writer) error {
	if d.Flags == nil {
		return nil
	}
	value, err := json.Marshal(Settings{Server: d.ID, DataDir: d.Path, Flags: d.Flags})
	if err != nil {
		return err
	}
	return writer.Add(backup.Record{Key: settingsKey, Value: value})
}

// SavedID returns the ID of the server that has used the directory, or "".
func (c Config) SavedID() string {
	content, _ := textfile.ReadFile(c.File(idFile), maxIDBytes)
	return strings.TrimSpace(content)
}
