package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// newMachine runs user data with only a few programs in its PATH. It installs into a directory of its own.
type newMachine struct{ path, binDir string }

// startNewMachine returns a machine that has the given download program. Its sleep returns at once.
func startNewMachine(t *testing.T, downloader string) newMachine {
	m := newMachine{path: t.TempDir(), binDir: t.TempDir()}
	for _, program := range []string{downloader, "sha256sum", "uname", "head", "tr", "rm", "mv", "chmod"} {
		must.Do(os.Symlink(must.Get(exec.LookPath(program)), filepath.Join(m.path, program)))
	}
	m.replaceProgram(t, "sleep", "true")
	return m
}

func (m newMachine) replaceProgram(t *testing.T, name, script string) {
	path := filepath.Join(m.path, name)
	must.Do(os.RemoveAll(path))
	lab.Cmd("sh", "-c", `cat > "$0" && chmod +x "$0"`, path).Input("#!/bin/sh\n" + script + "\n").Run(t)
}

// boot writes the user data's ticket to a temporary file, and returns the user data's command.
func (m newMachine) boot(t *testing.T, userData string) lab.Command {
	var config struct {
		Files  []struct{ Path, Content string } `json:"write_files"`
		Runcmd [][]string
	}
	must.Do(yaml.Unmarshal([]byte(userData), &config))

	words := config.Runcmd[0]
	if !strings.Contains(words[2], "cd /usr/local/bin\n") {
		panic("the script is not run, because this test cannot point it to a temporary directory")
	}
	words[2] = strings.Replace(words[2], "/usr/local/bin", m.binDir, 1)
	ticket := config.Files[0]
	words[slices.Index(words, "--ticket-file="+ticket.Path)] = "--ticket-file=" + tempFile(t, ticket.Content)
	return lab.Command{Args: words, Env: []string{"PATH=" + m.path}}
}

// mustInstall runs user data from userDataOf, and checks that it installs and starts the binary at path.
func (m newMachine) mustInstall(t *testing.T, userData, path string) {
	t.Helper()
	result := m.boot(t, userData).Try()
	must.Contain(t, result.Stderr, `--skip-check: "no such check"`)
	must.Equal(t, "installed binary", checksumOf(filepath.Join(m.binDir, "muster")), checksumOf(path))
}

func (m newMachine) mustInstallNothing(t *testing.T, userData string, says ...string) {
	t.Helper()
	fails(t, m.boot(t, userData), 1, says...)
	must.Equal(t, "files left", len(must.Get(os.ReadDir(m.binDir))), 0)
}

// userDataOf returns user data whose `agent install` stops at a bad flag, before it changes anything.
func userDataOf(t *testing.T, m *lab.Muster, flags ...string) string {
	root := t.TempDir()
	return m.Admin("cloud-init", "g").With(flags...).With("--", "--root", root, "--skip-check", "no such check").Run(t)
}

func checksumOf(path string) string {
	return fmt.Sprintf("%x", sha256.Sum256(must.Get(os.ReadFile(path))))
}

// otherBuild writes a working copy of the muster binary that has another checksum.
func otherBuild(t *testing.T, path, suffix string) string {
	const script = `rm -f "$0" && cp "$(command -v muster)" "$0" && echo "$1" >> "$0"`
	lab.Cmd("sh", "-c", script, path, suffix).Run(t)
	return path
}

func restartFrom(t *testing.T, m *lab.Muster, binary string) {
	if m.Process != nil {
		m.Stop(t, syscall.SIGTERM)
	}
	command := m.Command()
	command.Args[0] = binary
	m.Process = command.Start(t)
	m.AwaitLog(t, "msg=serving")
}

// startImpostor starts a TLS server that sends another program than the one asked for, and returns its address.
func startImpostor(t *testing.T) string {
	impostor := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "#!/bin/sh\n") // If this fails, so does the checksum.
	}))
	t.Cleanup(impostor.Close)
	return impostor.Listener.Addr().String()
}

func TestMachineGivesUpIfEveryDownloadHasTheWrongChecksum(t *testing.T) {
	lab.FullOnly(t)
	lab.Need(t, "curl")
	t.Parallel()
	m := lab.StartMuster(t)
	m.Apply(t, "g", lab.Token)

	userData := userDataOf(t, m, "--address", startImpostor(t))

	startNewMachine(t, "curl").mustInstallNothing(t, userData, "wrong checksum", "nothing was installed")
}

func TestNewMachineDownloadsTheServersBinaryAtAnyAddress(t *testing.T) {
	lab.Need(t, "cloud-init", "curl", "wget")
	t.Parallel()
	relay, closed := "127.0.0.1:"+lab.FreePort(t), "[::1]:"+lab.FreePort(t)
	m := lab.NewMuster(t, "--relay", relay)
	binary := otherBuild(t, filepath.Join(t.TempDir(), "muster"), "not the administrator's")
	restartFrom(t, m, binary)
	m.Apply(t, "g", lab.Token)
	wrong := startImpostor(t)

	userData := userDataOf(t, m, "--address", closed+","+wrong+","+m.Address)
	must.Contain(t, lab.Cmd("cloud-init", "schema", "--config-file", tempFile(t, userData)).Run(t), "Valid")
	startNewMachine(t, "curl").mustInstall(t, userData, binary)
	startNewMachine(t, "wget").mustInstall(t, userData, binary)

	startNewMachine(t, "true").mustInstallNothing(t, userData, "needs curl or wget")

	lab.Cmd("muster", "relay", "--listen", relay, "--allow-server", m.Status(t).Pin.String()).
		Start(t).AwaitLog(t, "a server registered")
	startNewMachine(t, "curl").mustInstall(t, userDataOf(t, m, "--address", relay), binary)
}

func TestUserDataOutlivesAnUpgradeOnlyIfTheBinaryIsKept(t *testing.T) {
	lab.Need(t, "curl", "wget")
	t.Parallel()
	kept := t.TempDir()
	m := lab.NewMuster(t, "--binary-dir", kept)
	installed := otherBuild(t, filepath.Join(t.TempDir(), "muster"), "old")
	old := otherBuild(t, filepath.Join(t.TempDir(), "muster"), "old")
	restartFrom(t, m, installed)
	m.Apply(t, "g", lab.Token)

	// Until it restarts, the server offers the program that it runs, and not the new file.
	otherBuild(t, installed, "new")
	userData := userDataOf(t, m)
	startNewMachine(t, "curl").mustInstall(t, userData, old)

	restartFrom(t, m, installed)
	for _, downloader := range []string{"curl", "wget"} {
		startNewMachine(t, downloader).mustInstallNothing(t, userData, "may have been upgraded", "--binary-dir")
	}
	fails(t, m.Admin("cloud-init", "g", "--sha256", checksumOf(old)), 2, "no binary with the checksum")

	otherBuild(t, filepath.Join(kept, "muster-old"), "old")
	startNewMachine(t, "curl").mustInstall(t, userData, old)
	must.Contain(t, userDataOf(t, m, "--sha256", checksumOf(old)), checksumOf(old))
	must.Contain(t, userDataOf(t, m), checksumOf(installed))

	// Files that are not builds of muster are not offered.
	secret := lab.WriteFile(t, filepath.Join(kept, "token"), "a secret")
	otherProgram := filepath.Join(kept, "other")
	must.Do(os.Symlink(must.Get(os.Executable()), otherProgram))
	for _, path := range []string{secret, otherProgram} {
		url := "https://" + m.Address + api.PathDownload + "/" + checksumOf(path)
		curl := lab.Cmd("curl", "--silent", "--insecure", "--output", os.DevNull, "--write-out", "%{http_code}", url)
		must.Equal(t, "status for "+path, curl.Run(t), "404")
	}
}

func TestMachineGetsTheBinaryForItsArchitecture(t *testing.T) {
	lab.Need(t, "curl")
	t.Parallel()
	dir := t.TempDir()
	m := lab.StartMuster(t, "--binary-dir", dir)
	m.Apply(t, "g", lab.Token)
	machine := startNewMachine(t, "curl")
	machine.replaceProgram(t, "uname", "echo s390x")

	machine.mustInstallNothing(t, userDataOf(t, m), "no muster binary for s390x", "--binary-dir")

	// Changing the architecture in the build information is much faster than compiling, and the result still runs.
	program := lab.ReadFile(t, must.Get(exec.LookPath("muster")))
	program = strings.ReplaceAll(program, "\tGOARCH="+runtime.GOARCH+"\n", "\tGOARCH=s390x\n")
	foreign := lab.WriteFile(t, filepath.Join(dir, "muster-linux-s390x"), program)

	userData := userDataOf(t, m)
	machine.mustInstall(t, userData, foreign)
	startNewMachine(t, "curl").mustInstall(t, userData, must.Get(exec.LookPath("muster")))
}
