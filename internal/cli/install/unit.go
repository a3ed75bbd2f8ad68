package install

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"golang.org/x/net/http/httpproxy"
)

const unitTemplate = `# Written by muster %[1]s install.
[Unit]
Description=muster %[1]s
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart=%[2]s
%[3]s
[Install]
WantedBy=multi-user.target
`

// unitText returns the unit of a program, which is "agent" or "server". The settings are more lines for [Service].
func unitText(program string, args []string, settings string) string {
	return fmt.Sprintf(unitTemplate, program, quoteArgs(args...), settings)
}

// enableUnit writes a unit, and makes it start at boot. It creates the link that `systemctl enable` would create, so
// that it also works where no systemd runs.
func (r Root) enableUnit(changes *Changes, unit, content string) error {
	if err := changes.writePublic(r.Path(unitFile(unit)), content); err != nil {
		return err
	}

	link := r.Path(enableLink(unit))
	if _, err := os.Lstat(link); err == nil {
		return nil
	}
	if err := os.MkdirAll(filepath.Dir(link), publicDirMode); err != nil {
		return err
	}
	return os.Symlink("../"+unit, link)
}

// saveProxy saves this process's proxy settings in a private file in dir, because they may include a password. It
// returns the unit setting that loads the file, or "" if there is no file.
//
// If this process has no proxy, a file from an earlier installation stays in use.
func saveProxy(changes *Changes, dir string) (setting string, err error) {
	path := filepath.Join(dir, proxyFile)
	if proxy := httpproxy.FromEnvironment(); proxy.HTTPSProxy != "" {
		content := fmt.Sprintf("HTTPS_PROXY=%q\nNO_PROXY=%q\n", proxy.HTTPSProxy, proxy.NoProxy)
		if err := changes.writePrivate(path, content); err != nil {
			return "", err
		}
	}

	if !fileExists(path) {
		return "", nil
	}
	return "EnvironmentFile=" + escapePath(path) + "\n", nil
}

var (
	// plainArg matches an argument that needs no quotes.
	plainArg = regexp.MustCompile(`^[\w@+=:,./-]+$`)
	// expansionEscaper stops systemd from expanding specifiers such as %h, and variables such as $HOME.
	expansionEscaper = strings.NewReplacer("%", "%%", "$", "$$")
)

// quoteArgs returns a command line for a setting such as ExecStart. Systemd passes each argument on unchanged.
func quoteArgs(args ...string) string {
	quoted := make([]string, len(args))
	for i, arg := range args {
		if plainArg.MatchString(arg) {
			quoted[i] = arg
		} else {
			quoted[i] = expansionEscaper.Replace(strconv.Quote(arg))
		}
	}
	return strings.Join(quoted, " ")
}

// escapePath returns a path for a setting that takes the rest of its line as one path, such as EnvironmentFile.
func escapePath(path string) string { return strings.ReplaceAll(path, "%", "%%") }

// quotePath returns a path for a setting that takes a list of paths, such as ReadWritePaths.
func quotePath(path string) string { return escapePath(strconv.Quote(path)) }
