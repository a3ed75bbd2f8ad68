package disk

import (
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// thread is an OS thread of this process that has the seccomp filter. Programs that it starts inherit the filter.
//
// A thread is reused and never exits. Before it got the filter, it may have started programs for other goroutines,
// and Linux would send those programs their Pdeathsig if it exited.
type thread struct {
	work chan func()
	user atomic.Pointer[Disk]
}

var idle struct {
	sync.Mutex
	threads []*thread
}

func takeThread() (th *thread, err error) {
	idle.Lock()
	defer idle.Unlock()
	if len(idle.threads) > 0 {
		th, idle.threads = idle.threads[0], idle.threads[1:]
		return th, nil
	}

	th = &thread{work: make(chan func())}
	go func() {
		runtime.LockOSThread()
		for work := range th.work {
			work()
		}
	}()

	var calls listener
	th.do(func() { calls, err = listen() })
	if err != nil {
		return nil, err
	}
	go calls.serve(func(n *notification) unix.Errno { return th.user.Load().answer(n) })
	return th, nil
}

func (th *thread) release() {
	idle.Lock()
	defer idle.Unlock()
	idle.threads = append(idle.threads, th)
}

func (th *thread) do(work func()) {
	done := make(chan struct{})
	th.work <- func() {
		defer close(done)
		work()
	}
	<-done
}
