package k3s

import (
	"bytes"
	"encoding/csv"
	"slices"
)

// Passwd holds the rows of a k3s server's file cred/passwd. Each row starts with a password and a user name.
type Passwd [][]string

// ParsePasswd parses a password file, or returns nil if k3s could not read that file. It sorts the rows, because k3s
// writes them in no fixed order.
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

// Server returns the password of the server token, or "" if the file has none.
func (p Passwd) Server() string {
	for _, row := range p {
		if row[1] == "server" {
			return row[0]
		}
	}
	return ""
}

// WithServer returns the file's content with a new password for the server token. If the agents had the same password
// as the server, they get the new password too, as they do in k3s.
func (p Passwd) WithServer(password string) []byte {
	var content bytes.Buffer
	w := csv.NewWriter(&content)
	for _, row := range p {
		if row[0] == p.Server() {
			row = append([]string{password}, row[1:]...)
		}
		_ = w.Write(row) // Writing to a buffer cannot fail.
	}
	w.Flush()
	return content.Bytes()
}
