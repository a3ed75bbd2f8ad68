// Package cloudinit writes the user data with which a new machine installs muster and joins.
package cloudinit

import (
	"crypto/sha256"
	"encoding/hex"
	"io"
	"os"

	"go.yaml.in/yaml/v3"
)

const ticketFile = "/etc/muster/ticket"

// script takes all that a user wrote as arguments, so that the shell reads none of it.
const script = `url=$1 sum=$2
shift 2
cd /usr/local/bin
curl --fail --silent --show-error --location --globoff --retry 30 --retry-connrefused --connect-timeout 10 --max-time 600 --output .muster --url "$url"
echo "$sum  .muster" | sha256sum -c -
chmod 755 .muster
mv .muster muster
exec ./muster agent install "$@"
`

// Machine is what user data is made from.
type Machine struct {
	Ticket string
	// URL is the binary's, and Checksum its hex SHA-256.
	URL, Checksum string
	// Flags are for `muster agent install`.
	Flags []string
}

type file struct {
	Path        string `yaml:"path"`
	Permissions string `yaml:"permissions"`
	Content     string `yaml:"content"`
}

type config struct {
	Files    []file         `yaml:"write_files"`
	Commands [][]*yaml.Node `yaml:"runcmd"`
}

// UserData returns the cloud-config.
func (m Machine) UserData() (string, error) {
	// Unquoted, a word such as = or on is no string to cloud-init's YAML 1.1.
	command := []*yaml.Node{}
	for _, word := range append([]string{"sh", "-ec", script, "install-muster", m.URL, m.Checksum, "--ticket-file=" + ticketFile}, m.Flags...) {
		style := yaml.DoubleQuotedStyle
		if word == script {
			style = yaml.LiteralStyle
		}
		command = append(command, &yaml.Node{Kind: yaml.ScalarNode, Value: word, Style: style})
	}
	body, err := yaml.Marshal(config{
		Files:    []file{{Path: ticketFile, Permissions: "0600", Content: m.Ticket + "\n"}},
		Commands: [][]*yaml.Node{command},
	})
	return "#cloud-config\n" + string(body), err
}

// OwnChecksum returns that of the running binary.
func OwnChecksum() (string, error) {
	path, err := os.Executable()
	if err != nil {
		return "", err
	}
	self, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer self.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, self)
	return hex.EncodeToString(sum.Sum(nil)), err
}
