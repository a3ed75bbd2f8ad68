package throttle

import (
	"context"
	"crypto/tls"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/muster-k8s/muster/test/must"
)

// talker is a connection from anywhere that has no end of things to say.
type talker struct {
	net.Conn
	from string
}

func (talker) Read(p []byte) (int, error) { return len(p), nil }
func (talker) Close() error               { return nil }
func (c talker) RemoteAddr() net.Addr     { return &net.UnixAddr{Name: c.from} }

// visit is a door, and the context of each connection that came through it.
type visit struct {
	net.Listener
	door     *Door
	next     talker
	contexts []context.Context
}

func newVisit(conns int) *visit {
	v := new(visit)
	v.door = NewDoor(v, conns*ConnBytes, func(string) {})
	return v
}

func (v *visit) Accept() (net.Conn, error) { return v.next, nil }

func (v *visit) enter(from string) *Conn {
	v.next = talker{from: from}
	ctx := ConnContext(context.Background(), tls.Server(must.Get(v.door.Accept()), nil))
	v.contexts = append(v.contexts, ctx)
	return ConnOf(ctx)
}

// wantClosed checks which were, by the order in which they came.
func (v *visit) wantClosed(t *testing.T, want ...int) {
	t.Helper()
	var closed []int
	for i, ctx := range v.contexts {
		if ctx.Err() != nil {
			closed = append(closed, i)
		}
	}
	if !slices.Equal(closed, want) {
		t.Fatalf("closed are %v, want %v", closed, want)
	}
}

func TestDoorClosesTheOldestOfTheSourceThatHasTheMost(t *testing.T) {
	v := newVisit(4)
	v.enter("192.0.2.1:1")
	for _, sameNetwork := range []string{"[2001:db8::1]:1", "[2001:db8::2]:1 via relay.example:7443", "[2001:db8::3]:1"} {
		v.enter(sameNetwork)
	}
	v.wantClosed(t)
	v.enter("[2001:db8::4]:1")
	v.enter("192.0.2.2:1")
	v.wantClosed(t, 1, 2)
	v.enter("192.0.2.3:1")
	v.enter("192.0.2.4:1")
	v.wantClosed(t, 0, 1, 2, 3)
}

func TestOneIPv6SiteIsOneAddress(t *testing.T) {
	must.Equal(t, "source", sourceOf("[2001:db8:1:ffff::3]:1"), "2001:db8:1::/48")
}

func TestHandshakeOutlastsSilentConnectionsFromAsManyAddresses(t *testing.T) {
	v := newVisit(3)
	for _, from := range []string{"192.0.2.1:1", "192.0.2.2:1"} {
		v.enter(from)
	}
	must.Get(io.CopyN(io.Discard, v.enter("192.0.2.3:1"), 2000))
	v.wantClosed(t, 0)
}

func TestWhatAConnectionSendsCountsUntilItIsServed(t *testing.T) {
	v := newVisit(8)
	v.enter("192.0.2.1:1")
	served, waiting := v.enter("192.0.2.2:1"), v.enter("192.0.2.3:1")
	served.Pass()
	must.Get(io.CopyN(io.Discard, served, 100*ConnBytes))
	must.Get(io.CopyN(io.Discard, waiting, 6*ConnBytes))
	v.wantClosed(t)
	served.Return()
	v.wantClosed(t, 2)
}

func TestConnectionThatIsUsedAgainAndAgainKeepsItsPlaceAndLeavesNothing(t *testing.T) {
	v := newVisit(8)
	c := v.enter("192.0.2.1:1")
	for range 100 {
		must.Get(io.CopyN(io.Discard, c, ConnBytes))
		c.Pass()
		c.Return()
	}
	v.wantClosed(t)
	must.Do(c.Close())
	c.Return()
	must.Equal(t, "bytes and sources", [2]int{v.door.bytes, len(v.door.sources)}, [2]int{})
}

func TestAnswerCountsUntilItIsSent(t *testing.T) {
	v := newVisit(8)
	v.enter("192.0.2.1:1")
	release := v.enter("192.0.2.2:1").Hold(5 * ConnBytes)
	release()
	v.enter("192.0.2.3:1").Hold(5 * ConnBytes)
	v.wantClosed(t)
	v.enter("192.0.2.4:1")
	v.wantClosed(t, 2)
}
