package kvproxy

import (
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
)

// watches forwards watch streams to etcd unchanged.
type watches struct {
	pb.UnimplementedWatchServer
	etcd pb.WatchClient
}

func (w watches) Watch(client pb.Watch_WatchServer) error {
	etcd, err := w.etcd.Watch(client.Context())
	if err != nil {
		return err
	}
	go func() { _ = relay(client.Recv, etcd.Send) }() // This returns when the client's context ends.
	return relay(etcd.Recv, client.Send)
}

func relay[T any](receive func() (T, error), send func(T) error) error {
	for {
		message, err := receive()
		if err == nil {
			err = send(message)
		}
		if err != nil {
			return err
		}
	}
}
