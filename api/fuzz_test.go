package api

import (
	"encoding/json"
	"errors"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

func checkTicket(t *testing.T, text string) {
	ticket, err := ParseTicket(text)
	if err != nil {
		if CodeOf(err) != CodeInvalid || strings.Contains(err.Error(), "topsecret") {
			t.Fatalf("got %v", err)
		}
		return
	}
	again, err := ParseTicket(ticket.Encode())
	isComplete := ticket.Pin != (Pin{}) && ticket.Grant != "" && len(ticket.Addresses) > 0
	if err != nil || !reflect.DeepEqual(again, ticket) || !isComplete {
		t.Fatalf("got %#v, and then %#v, %v", ticket, again, err)
	}
}

func FuzzTicket(f *testing.F) {
	f.Add(sample.Encode())
	f.Add("“" + strings.ToUpper(sample.Encode()) + "”\r\n")
	f.Add("muster2_abc")
	f.Fuzz(checkTicket)
}

// This test adds a correct checksum to the fields, because a fuzzer would never find one.
func FuzzTicketFields(f *testing.F) {
	raw, _ := ticketEncoding.DecodeString(strings.TrimPrefix(sample.Encode(), ticketPrefix))
	f.Add(raw[:len(raw)-4])
	f.Add(appendField(appendField(raw[:len(raw)-4:len(raw)-4], tagOutput, "k3s"), 99, "later"))
	f.Fuzz(func(t *testing.T, fields []byte) { checkTicket(t, seal(fields)) })
}

func FuzzPin(f *testing.F) {
	f.Add(sample.Pin.String())
	f.Add(strings.Repeat("AB", 32))
	f.Fuzz(func(t *testing.T, text string) {
		var pin Pin
		err := pin.UnmarshalText([]byte(text))
		if err != nil && pin != (Pin{}) {
			t.Fatalf("%v, and yet the pin is %s", err, pin)
		}
		if err == nil && pin.String() != pinPrefix+strings.ToLower(strings.TrimPrefix(text, pinPrefix)) {
			t.Fatalf("got %s", pin)
		}
	})
}

func FuzzDuration(f *testing.F) {
	for _, seed := range []string{"1h30m", "1d12h", " 7d ", "106751d23h", "1d-1h", "1.5ms"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		d, err := ParseDuration(text)
		if usual, usualErr := time.ParseDuration(text); usualErr == nil && usual > 0 && time.Duration(d) != usual {
			t.Fatalf("got %v, %v, and Go reads %v", d, err, usual)
		}
		if err != nil {
			return
		}
		if again, err := ParseDuration(d.String()); d <= 0 || again != d {
			t.Fatalf("got %v, and then %v, %v", d, again, err)
		}
	})
}

func FuzzAuditHead(f *testing.F) {
	f.Add(AuditHead{Server: "a", Sequence: 7, Hash: string(KeyIDOf(nil))}.String())
	f.Fuzz(func(t *testing.T, text string) {
		if head, err := ParseAuditHead(text); err == nil {
			if again, err := ParseAuditHead(head.String()); again != head || !KeyID(head.Hash).Valid() {
				t.Fatalf("got %v, and then %v, %v", head, again, err)
			}
		}
	})
}

// A server stores what an administrator sent, and must be able to read that again.
func FuzzGrantJSON(f *testing.F) {
	spec, _ := json.Marshal(GrantSpec{
		TTL: Duration(day),
		Certificates: []ProfileSpec{
			{Name: ProfileKubelet},
			{Name: "own", Groups: []string{"g"}, TTL: Duration(time.Hour)},
		},
		Node:     NodeSpec{Taints: []Taint{{Key: "k", Effect: "NoSchedule"}}},
		Networks: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")},
	})
	f.Add(spec)
	f.Add([]byte(`{"node": {"taints": ["k=v:NoSchedule"]}, "ttl": "1d"}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		var spec, again GrantSpec
		if json.Unmarshal(data, &spec) != nil {
			return
		}
		stored, err := json.Marshal(spec)
		err = errors.Join(err, json.Unmarshal(stored, &again))
		isSame := again.TTL == spec.TTL &&
			len(again.Certificates) == len(spec.Certificates) &&
			slices.Equal(again.Node.Taints, spec.Node.Taints)
		if err != nil || !isSame {
			t.Fatalf("%+v was stored as %s: %v", spec, stored, err)
		}
	})
}
