package cli

import (
	"io"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/lib/textfile"
)

// objectName returns the name of the object that an argument refers to. If the argument is a whole ticket, it returns
// the ticket's ID, so that the ticket's secret is never sent to the server as a name or repeated in an error.
func objectName(arg string) string {
	ticket, err := api.ParseTicket(arg)
	if err == nil && ticket.ID() != "" {
		return ticket.ID()
	}
	return names.Normalize(arg)
}

// readInput reads at most limit bytes of text from a file, or from stdin if the file is "-". It also returns a name for
// the source, to use in error messages.
func readInput(file string, stdin io.Reader, limit int) (content, source string, err error) {
	if file != "-" {
		content, err = textfile.ReadFile(file, limit)
		return content, file, err
	}

	source = "standard input"
	content, err = textfile.Read(stdin, source, limit)
	return content, source, err
}
