package ibsim

import (
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

// A socket is busy after busyStreak packets that came less than busyGap apart.
const (
	busyStreak = 16
	busyGap    = 10 * time.Millisecond
)

// pace tells a stream of packets from the odd heartbeat.
type pace struct {
	last    time.Time
	yielded time.Time
	streak  int
}

func (p *pace) note(now time.Time) {
	if p.streak++; now.Sub(p.last) > busyGap {
		p.streak = 0
	}
	// A goroutine that never yields is preempted every 10 ms, and each time the runtime's
	// monitor goes back to waking every 20 us.
	if p.last = now; p.busy() && now.Sub(p.yielded) > busyGap/2 {
		p.yielded = now
		runtime.Gosched()
	}
}

func (p *pace) busy() bool { return p.streak >= busyStreak }

// awaitInput waits in Go's poller until a read of fd will not block. Each time a goroutine
// blocks in a system call instead, the runtime wakes some sixty times before it lets go.
// The poller gets an epoll file that holds fd, so fd itself stays blocking and unwatched.
// On any failure it returns at once, and the read does the waiting.
func awaitInput(fd int) {
	ready := func(uintptr) bool {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
		return n != 0
	}
	if ready(0) {
		return
	}
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return
	}
	unix.SetNonblock(epoll, true) // or package os would not poll it
	file := os.NewFile(uintptr(epoll), "epoll")
	defer file.Close()
	conn, err := file.SyscallConn()
	if err == nil && unix.EpollCtl(epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: unix.EPOLLIN}) == nil {
		conn.Read(ready)
	}
}
