package install

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/muster-k8s/muster/internal/lib/textfile"
)

// maxFileBytes limits each unit, environment file and kubelet configuration that this package parses.
const maxFileBytes = 1 << 20

// readText returns the content of a text file, or "" if the file does not exist.
func readText(path string) (string, error) {
	content, err := textfile.ReadFile(path, maxFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return content, err
}

// filesOfUnit returns the paths of a unit's files and drop-ins that exist, in all of systemd's usual directories.
func filesOfUnit(r Root, unit string) []string {
	var paths []string
	for _, dir := range []string{"/lib/systemd/system", packageUnitDir, "/run/systemd/system", unitDir} {
		path := r.Path(dir + "/" + unit)
		if fileExists(path) {
			paths = append(paths, path)
		}

		dropIns, _ := os.ReadDir(path + ".d") // Most of these directories do not exist.
		for _, dropIn := range dropIns {
			if strings.HasSuffix(dropIn.Name(), ".conf") {
				paths = append(paths, filepath.Join(path+".d", dropIn.Name()))
			}
		}
	}
	return paths
}

// lastValue returns the last value of a key in a unit or an environment file, or "" if the key is not there.
func lastValue(text, key string) string {
	values := allValues(text, key)
	if len(values) == 0 {
		return ""
	}
	return values[len(values)-1]
}

// allValues returns every value of a key in a unit or an environment file.
func allValues(text, key string) []string {
	var values []string
	var continued string
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if strings.HasPrefix(line, "#") || strings.HasPrefix(line, ";") {
			continue
		}
		if start, continues := strings.CutSuffix(line, `\`); continues {
			continued += start + " "
			continue
		}

		name, value, _ := strings.Cut(continued+line, "=")
		if strings.TrimSpace(name) == key {
			values = append(values, strings.TrimSpace(value))
		}
		continued = ""
	}
	return values
}

var expansionUnescaper = strings.NewReplacer("%%", "%", "$$", "$")

// splitArgs reverses [quoteArgs]. It also accepts single quotes, which a person may have used in a unit.
func splitArgs(line string) ([]string, error) {
	var args []string
	for {
		line = strings.TrimLeft(line, " \t")
		if line == "" {
			return args, nil
		}

		arg, rest, err := cutArg(line)
		if err != nil {
			return nil, err
		}
		args = append(args, expansionUnescaper.Replace(arg))
		line = rest
	}
}

// cutArg returns the first argument of a command line, without its quotes and escapes, and the rest of the line.
func cutArg(line string) (arg, rest string, err error) {
	var (
		word  []byte
		quote byte
	)
	for line != "" {
		c := line[0]
		if c == '\\' {
			word, line, err = appendEscaped(word, line)
			if err != nil {
				return "", "", err
			}
			continue
		}

		line = line[1:]
		switch {
		case quote == 0 && (c == ' ' || c == '\t'):
			return string(word), line, nil
		case quote == 0 && (c == '"' || c == '\''):
			quote = c
		case quote != 0 && c == quote:
			quote = 0
		default:
			word = append(word, c)
		}
	}

	if quote != 0 {
		return "", "", errors.New("a quote is not closed")
	}
	return string(word), "", nil
}

// appendEscaped decodes the escape sequence at the start of line, and returns the rest of the line.
func appendEscaped(word []byte, line string) ([]byte, string, error) {
	quote := byte('"')
	if strings.HasPrefix(line, `\'`) {
		quote = '\''
	}

	value, isRune, rest, err := strconv.UnquoteChar(line, quote)
	if err != nil {
		return nil, "", errors.New("a backslash is not followed by a known escape sequence")
	}
	if isRune {
		return append(word, string(value)...), rest, nil
	}
	return append(word, byte(value)), rest, nil //nolint:gosec // A value that is not a rune is one byte.
}

// flagValue returns the last value of a flag among a program's arguments, or "" if the flag is not there.
func flagValue(args []string, name string) string {
	var last string
	for i, arg := range args {
		if value, ok := strings.CutPrefix(arg, "--"+name+"="); ok {
			last = value
		}
		if arg == "--"+name && i+1 < len(args) {
			last = args[i+1]
		}
	}
	return last
}
