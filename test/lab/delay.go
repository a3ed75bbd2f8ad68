package lab

import (
	"bytes"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// maxDelayedPackets is how many packets may be on their way in one direction of a link. Further packets are lost.
const maxDelayedPackets = 8192

// connectWithDelay connects a node's eth0 to its port on upstream. The two interfaces are TUN devices, and this process
// carries the IP packets between them. That stands in for netem, which the kernel may lack.
func connectWithDelay(t T, upstream, node *Node, delay time.Duration) {
	t.Helper()
	outer, inner := openTUN(t, upstream, node.port), openTUN(t, node, "eth0")

	var carrying sync.WaitGroup
	carrying.Go(func() { carryPackets(outer, inner, delay) })
	carrying.Go(func() { carryPackets(inner, outer, delay) })
	t.Cleanup(func() {
		check(t, outer.Close())
		check(t, inner.Close())
		carrying.Wait()
	})
}

// openTUN creates a TUN device on a machine.
func openTUN(t T, on *Node, name string) *os.File {
	t.Helper()
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK, 0)
	check(t, err)

	request, err := unix.NewIfreq("delay%d") // The kernel fills in a number.
	check(t, err)
	request.SetUint16(unix.IFF_TUN | unix.IFF_NO_PI)
	check(t, unix.IoctlIfreq(fd, unix.TUNSETIFF, request))

	ipBatch(t, nil, "link set %s netns %s name %s", request.Name(), on.pid(), name)
	return os.NewFile(uintptr(fd), name)
}

// carryPackets delivers each packet after the delay, until from is closed.
func carryPackets(to, from *os.File, delay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	onTheWay := make(chan packet, maxDelayedPackets)
	defer close(onTheWay)
	go func() {
		for p := range onTheWay {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // An interface that is down loses the packet.
		}
	}()

	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		select {
		case onTheWay <- packet{data: bytes.Clone(buffer[:n]), due: time.Now().Add(delay)}:
		default:
		}
	}
}
