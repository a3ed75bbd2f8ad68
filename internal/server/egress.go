package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/muster-k8s/muster/api"
	"github.com/muster-k8s/muster/internal/lib/atomicfile"
	"github.com/muster-k8s/muster/internal/lib/names"
	"github.com/muster-k8s/muster/internal/wire/link"
)

// The egress socket is the API server's way to the cluster: it sends an HTTP
// CONNECT for each kubelet, admission webhook and aggregated API that it calls.

func (s *Server) listenForEgress() error {
	path := s.config.EgressSocket
	if path == "" {
		return nil
	}
	if err := atomicfile.MkdirAll(filepath.Dir(path)); err != nil {
		return err
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := net.Dial("unix", path); err == nil {
			return errors.Join(fmt.Errorf("the socket %s is in use by another server; choose another with --egress-socket", path), conn.Close())
		}
		_ = os.Remove(path) // a crash left it; if it stays, Listen says so
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return fmt.Errorf("--egress-socket: %w", err)
	}
	s.egress, s.closers = listener, append(s.closers, listener.Close)
	return os.Chmod(path, 0o600)
}

func (s *Server) serveEgress(w http.ResponseWriter, r *http.Request) {
	host, port, err := net.SplitHostPort(r.URL.Host)
	if r.Method != http.MethodConnect || err != nil {
		http.Error(w, "this socket takes only CONNECT HOST:PORT", http.StatusMethodNotAllowed)
		return
	}
	far, err := s.dialEgress(r.Context(), names.Normalize(host), port)
	if err != nil {
		s.log.Warn("the API server cannot reach a destination", "host", host, "port", port, "reason", err)
		http.Error(w, err.Error(), http.StatusBadGateway)
		return
	}
	defer far.Close()
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(s.work, func() { _ = conn.Close() })()
	if _, err := io.CopyN(far, buffered, int64(buffered.Reader.Buffered())); err != nil {
		return
	}
	if _, err := io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n"); err == nil {
		link.Splice(conn.(link.Conn), far)
	}
}

// dialEgress goes by the member's name alone. An address would not do: nodes
// behind different NATs share them, and each writes its own.
func (s *Server) dialEgress(ctx context.Context, host, port string) (link.Conn, error) {
	m, services, err := s.access.Lookup(ctx, host)
	if err != nil {
		return nil, err
	}
	// A cluster, or a member that was never admitted, is not the Node of its name.
	if m.Admitted && m.Role != api.RoleCluster {
		stream, err := s.dialMember(ctx, m, ":"+port)
		switch {
		case err != nil:
			return nil, err
		case stream != nil:
			return stream, nil
		case slices.Contains(services, api.ServiceAPIServer):
			// Its address is one behind its own NAT, and here belongs to some other machine.
			return nil, unlinked(host)
		}
	}
	// The API server now asks for every node by name, which DNS need not know.
	if s.cluster.kube != nil {
		if ip, ok := s.cluster.kube.AddressOf(host); ok {
			host = ip.String()
		}
	}
	conn, err := link.DialTCP(ctx, net.Dialer{Control: refuseLocal}, net.JoinHostPort(host, port))
	if err != nil {
		return nil, err
	}
	return conn, nil
}

// refuseLocal sees the address after DNS, and keeps a Node or a Service from
// aiming the API server at this machine or at a cloud's metadata service.
func refuseLocal(_, address string, _ syscall.RawConn) error {
	target, err := netip.ParseAddrPort(address)
	if err == nil && !names.Plain(target.Addr()).IsGlobalUnicast() {
		return errors.New("muster dials no loopback or link-local address for the API server")
	}
	return err
}
