package api

import (
	"encoding/base32"
	"encoding/binary"
	"hash/crc32"
	"strings"
	"unicode"
)

// MaxTicketLength is the most characters that [ParseTicket] reads.
const MaxTicketLength = 16 << 10

const (
	ticketFamily = "muster"
	ticketPrefix = ticketFamily + "1_"
)

// The fields of a ticket. A reader skips the ones that it does not know.
const (
	tagPin     = 1
	tagGrant   = 2
	tagAddress = 3
	tagToken   = 4
	tagName    = 5
	tagOutput  = 6
)

// One case and no punctuation: a double click selects a whole ticket, and no
// shell or YAML file needs it quoted.
var ticketEncoding = base32.NewEncoding("abcdefghijklmnopqrstuvwxyz234567").WithPadding(base32.NoPadding)

// Ticket is all that a machine needs to find, trust and ask a server.
type Ticket struct {
	// Addresses are the server's, each as HOST:PORT.
	Addresses []string `json:"addresses"`
	Pin       Pin      `json:"pin"`
	Grant     string   `json:"grant"`
	// Token is "ID.SECRET" for a grant that takes token evidence. Without it,
	// the ticket is public.
	Token string `json:"-"`
	// Name is the one that an invitation gives.
	Name string `json:"name,omitempty"`
	// Output is the grant's, unless that is the kubelet, so that a machine can be checked before it joins.
	Output Output `json:"output,omitempty"`
}

// ID returns the public part of the token, by which the server lists the
// ticket. It is empty for a public ticket.
func (t Ticket) ID() string {
	id, _, _ := strings.Cut(t.Token, ".")
	return id
}

// String describes the ticket without its secret, so that printing one by
// accident is harmless. [Ticket.Encode] gives the ticket itself.
func (t Ticket) String() string {
	return "ticket for grant " + t.Grant + " at " + strings.Join(t.Addresses, ",")
}

// Encode returns the ticket as one word of text, secret included.
func (t Ticket) Encode() string {
	raw := appendField(nil, tagPin, string(t.Pin[:]))
	raw = appendField(raw, tagGrant, t.Grant)
	for _, address := range t.Addresses {
		raw = appendField(raw, tagAddress, address)
	}
	if t.Token != "" {
		raw = appendField(raw, tagToken, t.Token)
	}
	if t.Name != "" {
		raw = appendField(raw, tagName, t.Name)
	}
	if t.Output != "" {
		raw = appendField(raw, tagOutput, string(t.Output))
	}
	raw = binary.BigEndian.AppendUint32(raw, crc32.ChecksumIEEE(raw))
	return ticketPrefix + ticketEncoding.EncodeToString(raw)
}

func appendField(raw []byte, tag byte, value string) []byte {
	raw = binary.AppendUvarint(append(raw, tag), uint64(len(value)))
	return append(raw, value...)
}

// ParseTicket reads a ticket, whatever spaces, quotes and line breaks it
// gathered on the way. Its errors never quote the text, which may be secret.
func ParseTicket(text string) (Ticket, error) {
	if len(text) > MaxTicketLength {
		return Ticket{}, badTicket("this is too long to be a ticket")
	}
	text = strings.Map(dropPackaging, text)
	body, ok := strings.CutPrefix(text, ticketPrefix)
	switch {
	case text == "":
		return Ticket{}, badTicket("the ticket is empty")
	case !ok && isLaterTicket(text):
		return Ticket{}, Errorf(CodeInvalid, "the ticket was made by a newer muster").WithHint("upgrade muster on this machine")
	case !ok:
		return Ticket{}, badTicket("this is not a muster ticket, or its start is cut off or mistyped: a ticket starts with " + ticketPrefix)
	}

	// Encoding again catches a slip in the last character's unused bits.
	raw, err := ticketEncoding.DecodeString(body)
	end := len(raw) - crc32.Size
	if err != nil || end < 0 || ticketEncoding.EncodeToString(raw) != body ||
		crc32.ChecksumIEEE(raw[:end]) != binary.BigEndian.Uint32(raw[end:]) {
		return Ticket{}, badTicket("the ticket is cut short or mistyped: its checksum does not match")
	}
	t, ok := parseFields(raw[:end])
	if !ok {
		return Ticket{}, badTicket("the ticket is malformed: it needs a pin, a grant and an address")
	}
	return t, nil
}

func parseFields(raw []byte) (t Ticket, ok bool) {
	for len(raw) > 0 {
		tag := raw[0]
		size, n := binary.Uvarint(raw[1:])
		if n <= 0 || size > uint64(len(raw[1+n:])) {
			return Ticket{}, false
		}
		value := raw[1+n:][:size]
		raw = raw[1+n:][size:]
		switch tag {
		case tagPin:
			if len(value) != len(t.Pin) {
				return Ticket{}, false
			}
			t.Pin = Pin(value)
		case tagGrant:
			t.Grant = string(value)
		case tagAddress:
			t.Addresses = append(t.Addresses, string(value))
		case tagToken:
			t.Token = string(value)
		case tagName:
			t.Name = string(value)
		case tagOutput:
			t.Output = Output(value)
		}
	}
	return t, t.Pin != Pin{} && t.Grant != "" && len(t.Addresses) > 0
}

func isLaterTicket(text string) bool {
	head, _, found := strings.Cut(text, "_")
	version, ok := strings.CutPrefix(head, ticketFamily)
	return found && ok && version != "" && strings.Trim(version, "0123456789") == ""
}

// dropPackaging removes what terminals, shells, editors and chat programs put
// around and into a long word.
func dropPackaging(r rune) rune {
	if unicode.IsSpace(r) || unicode.In(r, unicode.Quotation_Mark, unicode.Cf) || r == '`' || r == '\\' {
		return -1
	}
	return unicode.ToLower(r)
}

func badTicket(message string) error {
	return Errorf(CodeInvalid, "%s", message).WithHint("copy the whole line that `muster ticket GRANT` prints")
}
