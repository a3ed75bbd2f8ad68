// Package kvproxy stands between a client and etcd, so that a test decides
// what becomes of each write.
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

// Write is a transaction on its way.
type Write struct {
	// Lock is true if it stores an empty value.
	Lock bool
	// Keys are those that it sets or deletes.
	Keys []string
	// Apply passes it to etcd, even if the client has gone, and reports whether its condition held.
	Apply func() bool
}

// Gate is given each write. Unless it returns an error, which the client then
// gets, it must have applied it.
type Gate func(Write) error

// Open is the gate that hinders nothing.
func Open(w Write) error {
	w.Apply()
	return nil
}

type proxy struct {
	pb.UnimplementedKVServer
	t    testing.TB
	etcd pb.KVClient
	gate Gate
	kine bool
}

// Start returns the unix URL of a new proxy to the etcd at an http URL. Like
// kine, it takes only the requests that the API server sends, and it fails the
// test at any other.
func Start(t testing.TB, etcd string, gate Gate) string { return start(t, etcd, gate, true) }

// StartForStore is [Start] for a server's store: it takes any transaction, and watches.
func StartForStore(t testing.TB, etcd string, gate Gate) string { return start(t, etcd, gate, false) }

func start(t testing.TB, etcd string, gate Gate, kine bool) string {
	conn := must.Get(grpc.NewClient(strings.TrimPrefix(etcd, "http://"), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy()))
	dir := must.Get(os.MkdirTemp("", "kv")) // t.TempDir can be too long for a socket
	listener := must.Get(net.Listen("unix", filepath.Join(dir, "sock")))
	server := grpc.NewServer(grpc.WaitForHandlers(true))
	pb.RegisterKVServer(server, &proxy{t: t, etcd: pb.NewKVClient(conn), gate: gate, kine: kine})
	if !kine {
		pb.RegisterWatchServer(server, watches{etcd: pb.NewWatchClient(conn)})
	}
	go func() { _ = server.Serve(listener) }() // it ends at Stop
	t.Cleanup(func() {
		server.Stop()
		must.Do(conn.Close())
		must.Do(os.RemoveAll(dir))
	})
	return "unix://" + listener.Addr().String()
}

func (p *proxy) Range(ctx context.Context, r *pb.RangeRequest) (*pb.RangeResponse, error) {
	plain := r.SortOrder == 0 && r.SortTarget == 0 && !r.Serializable && r.MinModRevision|r.MaxModRevision|r.MinCreateRevision|r.MaxCreateRevision == 0
	if p.kine && (!plain || len(r.RangeEnd) > 0 && !bytes.HasSuffix(r.Key, []byte("/"))) {
		return nil, p.refuse(r.String())
	}
	return p.etcd.Range(ctx, r)
}

func (p *proxy) Txn(ctx context.Context, r *pb.TxnRequest) (response *pb.TxnResponse, err error) {
	if p.kine && !simple(r) {
		return nil, p.refuse(r.String())
	}
	write := Write{Apply: func() bool {
		response, err = p.etcd.Txn(context.WithoutCancel(ctx), r)
		return response.GetSucceeded()
	}}
	for _, op := range r.Success {
		if put := op.GetRequestPut(); put != nil {
			write.Keys, write.Lock = append(write.Keys, string(put.Key)), len(put.Value) == 0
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
	p.t.Errorf("kine would not take %s", request)
	return status.Error(codes.InvalidArgument, "not a request of the API server's")
}

// simple knows a create, an update and a delete of one key.
func simple(r *pb.TxnRequest) bool {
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
	return (puts || same(remove.GetKey(), remove.GetRangeEnd())) &&
		len(r.Failure) == 1 && same(r.Failure[0].GetRequestRange().GetKey(), r.Failure[0].GetRequestRange().GetRangeEnd())
}
