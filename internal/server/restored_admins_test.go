package server

import (
	"io"
	"os"
	"path/filepath"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/server/datadir"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// saveBackup returns the file with a new backup of the server.
func (r running) saveBackup(t *testing.T) string {
	body := must.Get(r.admin.Backup(t.Context()))
	defer body.Close()
	return lab.WriteFile(t, filepath.Join(t.TempDir(), "backup"), string(must.Get(io.ReadAll(body))))
}

// successorConfig returns the flags for a server in a new data directory, with the token of r.
func (r running) successorConfig(t *testing.T) Config {
	config := newConfig(t)
	config.TokenFile = r.config.TokenFile
	if config.TokenFile == "" {
		config.TokenFile = r.dir.File(datadir.TokenFile)
	}
	return config
}

func TestDeletingAdminFileShutsOutTheKeyThatARestoreBroughtBack(t *testing.T) {
	lost := start(t, newConfig(t))
	leaked, file := lost.adminKey(), lost.saveBackup(t)
	lost.stop()

	config := lost.successorConfig(t)
	must.Get(Restore(t.Context(), config, file))
	r := start(t, config)
	must.Equal(t, "refusal after the restore", r.send(t, leaked, "GET", api.PathStatus, nil).Code, "")
	r.stop()

	must.Do(os.Remove(r.dir.File(AdminFile)))
	r = start(t, config)
	must.Equal(t, "refusal after the remedy", r.send(t, leaked, "GET", api.PathStatus, nil).Code, api.CodeForbidden)
	must.Get(r.admin.Status(t.Context()))
}
