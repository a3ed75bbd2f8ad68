// Package kvproxy is a proxy between a client and etcd, with which a test decides what happens to each write.
//
// The proxy passes each transaction to a [Gate]. The gate can apply the write, lose it, or apply it and still report
// an error. [Hold] is a gate that delays one write. Reads and watches pass through unchanged.
package kvproxy

import (
	"bytes"
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/muster-k8s/muster/test/must"
)

// ErrLost is what a client sees when its connection breaks.
var ErrLost = status.Error(codes.Unavailable, "the proxy lost it")

// Write is a transaction that has reached the proxy.
type Write struct {
	// Lock is true if the transaction stores an empty value, which is how a lock is taken.
	Lock bool
	// Keys are the keys that the transaction sets or deletes.
	Keys []string
	// Apply passes the transaction to etcd, even if the client has disconnected. It reports whether the transaction's
	// condition held.
	Apply func() bool
}

// Gate decides what happens to a write. It must either call Apply or return an error, and it may do both. The client
// receives the error.
type Gate func(Write) error

// Open is the gate that applies every write.
func Open(w Write) error {
	w.Apply()
	return nil
}

type proxy struct {
	pb.UnimplementedKVServer
	t    testing.TB
	etcd pb.KVClient
	gate Gate
	// kine restricts the proxy to the requests that kine supports.
	kine bool
}

// Start starts a proxy to the etcd at an http URL, and returns the proxy's unix URL. Like kine, the proxy accepts only
// the kinds of request that the API server sends. Any other request fails the test.
func Start(t testing.TB, etcd string, gate Gate) string { return start(t, etcd, gate, true) }

// StartForStore is like [Start], for a muster server's store. It accepts any transaction, and also watches.
func StartForStore(t testing.TB, etcd string, gate Gate) string { return start(t, etcd, gate, false) }

func start(t testing.TB, etcd string, gate Gate, kine bool) string {
	conn := must.Get(grpc.NewClient(strings.TrimPrefix(etcd, "http://"),
		grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()))
	dir := must.Get(os.MkdirTemp("", "kv")) // The path of t.TempDir can be too long for a socket.
	listener := must.Get(net.Listen("unix", filepath.Join(dir, "sock")))
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	pb.RegisterKVServer(server, &proxy{t: t, etcd: pb.NewKVClient(conn), gate: gate, kine: kine})
	if !kine {
		pb.RegisterWatchServer(server, watches{etcd: pb.NewWatchClient(conn)})
	}
	go func() { _ = server.Serve(listener) }() // Serve returns at Stop.
	t.Cleanup(func() {
		server.Stop()
		must.Do(conn.Close())
		must.Do(os.RemoveAll(dir))
	})
	return "unix://" + listener.Addr().String()
}

func (p *proxy) Range(ctx context.Context, r *pb.RangeRequest) (*pb.RangeResponse, error) {
	filtered := r.MinModRevision|r.MaxModRevision|r.MinCreateRevision|r.MaxCreateRevision != 0
	plain := r.SortOrder == 0 && r.SortTarget == 0 && !r.Serializable && !filtered
	if p.kine && (!plain || len(r.RangeEnd) > 0 && !bytes.HasSuffix(r.Key, []byte("/"))) {
		return nil, p.refuse(r.String())
	}
	return p.etcd.Range(ctx, r)
}

func (p *proxy) Txn(ctx context.Context, r *pb.TxnRequest) (response *pb.TxnResponse, err error) {
	if p.kine && !kineSupports(r) {
		return nil, p.refuse(r.String())
	}
	write := Write{Apply: func() bool {
		response, err = p.etcd.Txn(context.WithoutCancel(ctx), r)
		return response.GetSucceeded()
	}}
	for _, op := range r.Success {
		if put := op.GetRequestPut(); put != nil {
			write.Keys = append(write.Keys, string(put.Key))
			write.Lock = len(put.Value) == 0
		} else if remove := op.GetRequestDeleteRange(); remove != nil {
			write.Keys = append(write.Keys, string(remove.Key))
		}
	}
	if err := p.gate(write); err != nil {
		return nil, err
	}
	return response, err
}

func (p *proxy) refuse(request string) error {
	p.t.Errorf("kine would not accept %s", request)
	return status.Error(codes.InvalidArgument, "not a request of the API server's")
}

// kineSupports reports whether a transaction creates, updates or deletes one key in the way that the API server does.
func kineSupports(r *pb.TxnRequest) bool {
	if len(r.Compare) != 1 || len(r.Success) != 1 {
		return false
	}
	condition, put, remove := r.Compare[0], r.Success[0].GetRequestPut(), r.Success[0].GetRequestDeleteRange()
	same := func(key, end []byte) bool { return bytes.Equal(key, condition.Key) && len(end) == 0 }
	if condition.Target != pb.Compare_MOD || condition.Result != pb.Compare_EQUAL || len(condition.RangeEnd) > 0 {
		return false
	}

	puts := same(put.GetKey(), nil) && !put.PrevKv && !put.IgnoreValue && !put.IgnoreLease
	if condition.GetModRevision() == 0 {
		return puts && len(r.Failure) == 0
	}
	if !puts && !same(remove.GetKey(), remove.GetRangeEnd()) || len(r.Failure) != 1 {
		return false
	}
	// If the condition of an update or a delete fails, the API server reads the key.
	read := r.Failure[0].GetRequestRange()
	return same(read.GetKey(), read.GetRangeEnd())
}
