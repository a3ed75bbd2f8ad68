package relay

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"testing"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/pki"
	"github.com/muster-k8s/muster/internal/wire/transport"
	"github.com/muster-k8s/muster/test/must"
)

// recording is a connection that has all its input beforehand, and keeps its output.
type recording struct {
	net.Conn
	in  *bytes.Reader
	out bytes.Buffer
}

func (r *recording) Read(p []byte) (int, error)  { return r.in.Read(p) }
func (r *recording) Write(p []byte) (int, error) { return r.out.Write(p) }

func FuzzHello(f *testing.F) {
	config := must.Get(transport.ClientConfig(api.Pin{1}, must.Get(pki.NewKey())))
	for _, protocols := range [][]string{nil, {protocolV1}} {
		client := &recording{in: new(bytes.Reader)}
		config.NextProtos = protocols
		must.Fail(f, tls.Client(client, config.Clone()).Handshake(), "", "EOF")
		f.Add(append(client.out.Bytes(), "what follows"...))
	}
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, sent []byte) {
		client := &recording{in: bytes.NewReader(sent)}
		hello, conn, err := peekHello(client)
		must.Equal(t, "bytes that the relay put into the handshake", client.out.Len(), 0)
		must.Equal(t, "it reads within the limit", len(sent)-client.in.Len() <= maxHello, true)
		must.Equal(t, "there is a hello", hello != nil, err == nil)
		if err == nil {
			must.Equal(t, "the server gets every byte", bytes.Equal(must.Get(io.ReadAll(conn)), sent), true)
		}
	})
}
