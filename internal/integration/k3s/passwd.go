package k3s

import (
	"bytes"
	"encoding/csv"
	"slices"
)

// Passwd is a server's cred/passwd. Each row starts with a password and its user.
type Passwd [][]string

// ParsePasswd returns nil for a file that k3s could not read. It sorts the
// rows, which k3s writes in any order.
func ParsePasswd(content []byte) Passwd {
	reader := csv.NewReader(bytes.NewReader(content))
	reader.FieldsPerRecord = -1
	rows, err := reader.ReadAll()
	if err != nil || slices.ContainsFunc(rows, func(row []string) bool { return len(row) < 2 }) {
		return nil
	}
	slices.SortFunc(rows, func(a, b []string) int { return slices.Compare(a[1:], b[1:]) })
	return rows
}

// Server returns the password of the server token, or "".
func (p Passwd) Server() string {
	for _, row := range p {
		if row[1] == "server" {
			return row[0]
		}
	}
	return ""
}

// WithServer returns the file for a new server token. As in k3s, agents that
// shared the old one share the new.
func (p Passwd) WithServer(password string) []byte {
	var content bytes.Buffer
	w := csv.NewWriter(&content)
	for _, row := range p {
		if row[0] == p.Server() {
			row = append([]string{password}, row[1:]...)
		}
		_ = w.Write(row) // a buffer takes it all
	}
	w.Flush()
	return content.Bytes()
}
