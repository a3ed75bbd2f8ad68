package cloudinit

import (
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/muster-k8s/muster/test/lab"
	"github.com/muster-k8s/muster/test/must"
)

// parsedConfig is user data as a YAML 1.1 parser reads it. Cloud-init's parser follows that version too.
type parsedConfig struct {
	Files []struct {
		Path        string `json:"path"`
		Permissions string `json:"permissions"`
		Content     string `json:"content"`
	} `json:"write_files"`
	Commands [][]any `json:"runcmd"`
}

func parse(m Machine) parsedConfig {
	var parsed parsedConfig
	must.Do(yaml.UnmarshalStrict([]byte(must.Get(m.UserData())), &parsed))
	return parsed
}

// command returns the command that the user data runs. It fails the test if a word is not a string.
func command(t *testing.T, m Machine) []string {
	t.Helper()
	var words []string
	for _, value := range parse(m).Commands[0] {
		word, isString := value.(string)
		if !isString {
			t.Fatalf("%v is read as a %[1]T, and not as a string", value)
		}
		words = append(words, word)
	}
	return words
}

func TestTicketIsOnlyInAFileThatOnlyRootCanRead(t *testing.T) {
	m := Machine{Ticket: "muster1_secret"}

	file := parse(m).Files[0]
	must.Equal(t, "content", file.Content, "muster1_secret\n")
	must.Equal(t, "permissions", file.Permissions, "0600")
	must.Contain(t, strings.Join(command(t, m), " "), "--ticket-file="+file.Path)
	must.Equal(t, "copies of the ticket", strings.Count(must.Get(m.UserData()), m.Ticket), 1)
}

func TestUserDataStartsWithTheLineThatCloudInitLooksFor(t *testing.T) {
	firstLine, _, _ := strings.Cut(must.Get(Machine{}.UserData()), "\n")
	must.Equal(t, "first line", firstLine, "#cloud-config")
}

func TestFlagsThatLookLikeYAMLStayStrings(t *testing.T) {
	flags := []string{"=", "on", "no", "0123", "1e3", "null", "", "a: b", "# c", "[d]", `"e"`, "*f"}

	words := command(t, Machine{Flags: flags})

	got := words[len(words)-len(flags):]
	must.Equal(t, "flags", fmt.Sprintf("%q", got), fmt.Sprintf("%q", flags))
}

// fakeBinary prints its arguments, one on each line.
const fakeBinary = "#!/bin/sh\nprintf '%s\\n' \"$@\"\n"

// boot serves fakeBinary, and runs the user data's command. The command installs into dir instead of /usr/local/bin.
func boot(t *testing.T, m Machine, dir string) (output string, err error) {
	lab.Need(t, "curl", "sha256sum")
	files := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, fakeBinary) // If this fails, so does the checksum.
	}))
	defer files.Close()
	m.URL = files.URL + "/$(name);'[1-2]"

	words := command(t, m)
	if !strings.Contains(words[2], "cd /usr/local/bin\n") {
		t.Fatal("the script is not run, because this test cannot point it to a temporary directory")
	}
	words[2] = strings.Replace(words[2], "/usr/local/bin", dir, 1)

	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")} // There must be no proxy settings.
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func TestScriptRunsTheBinaryWithTheFlagsUnchanged(t *testing.T) {
	const hook = `echo "a  b" '$HOME' $(date) * #`
	m := Machine{Checksum: fmt.Sprintf("%x", sha256.Sum256([]byte(fakeBinary))), Flags: []string{"--on-change", hook}}
	dir := t.TempDir()

	output, err := boot(t, m, dir)

	must.Contain(t, output, "\nagent\ninstall\n--ticket-file=/etc/muster/ticket\n--on-change\n"+hook+"\n")
	must.Do(err)
	must.Equal(t, "installed binary", lab.ReadFile(t, filepath.Join(dir, "muster")), fakeBinary)
}

func TestScriptDoesNotInstallABinaryWithTheWrongChecksum(t *testing.T) {
	dir := t.TempDir()
	existing := lab.WriteFile(t, filepath.Join(dir, "muster"), "the binary from the image")

	output, err := boot(t, Machine{Checksum: strings.Repeat("0", 64)}, dir)

	must.Equal(t, "the script failed", err != nil, true)
	must.Contain(t, output, "FAILED")
	must.Equal(t, "installed binary", lab.ReadFile(t, existing), "the binary from the image")
}

func TestOwnChecksumIsTheSHA256OfTheRunningProgram(t *testing.T) {
	program := must.Get(os.ReadFile(must.Get(os.Executable())))
	must.Equal(t, "checksum", must.Get(OwnChecksum()), fmt.Sprintf("%x", sha256.Sum256(program)))
}
