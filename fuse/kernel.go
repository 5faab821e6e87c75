package fuse

import (
	"bytes"
	"os"
	"strconv"
	"sync"
	"sync/atomic"

	"bazil.org/fuse"
	"golang.org/x/sys/unix"

	"github.com/mountfs/mountfs/fuse/vfs"
)

// kernel implements vfs.Kernel. A notice fails only if the kernel has nothing to forget.
type kernel struct{ *Server }

func (k kernel) ForgetEntry(dir vfs.NodeID, name string) {
	_ = k.conn.InvalidateEntry(fuse.NodeID(dir), name)
}

func (k kernel) ForgetNode(id vfs.NodeID) { _ = k.conn.InvalidateNode(fuse.NodeID(id), 0, 0) }
func (k kernel) Flushed()                 { k.unpinIfIdle() }

func (kernel) Process(thread uint32) uint32 {
	process, _ := strconv.ParseUint(statusOf(thread).field("Tgid"), 10, 32)
	return uint32(process)
}

// status is the /proc status file of a thread. It is empty for one that is gone, or in another PID namespace.
type status []byte

func statusOf(thread uint32) status {
	text, _ := os.ReadFile("/proc/" + strconv.FormatUint(uint64(thread), 10) + "/status")
	return text
}

func (s status) field(name string) string {
	for line := range bytes.Lines(s) {
		if value, ok := bytes.CutPrefix(line, []byte(name+":")); ok {
			return string(bytes.TrimSpace(value))
		}
	}
	return ""
}

// pin is a descriptor on the mount, held while anything is not stored. The kernel does not tell a file system that
// it is being unmounted, but while it is pinned every umount but the lazy one fails.
type pin struct {
	held atomic.Bool
	mu   sync.Mutex // guards fd, and changes of held
	fd   int
}

// keepPinned pins the mount unless it is idle. It comes before the answer to a call that may end that.
func (s *Server) keepPinned() {
	if s.pin.held.Load() || s.fs.Idle() {
		return
	}
	s.pin.mu.Lock()
	defer s.pin.mu.Unlock()
	if s.pin.held.Load() {
		return
	}
	// O_PATH sends no request, and so is the one way in which a server may open its own mount.
	fd, err := unix.Open(s.dir, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return // it has been detached
	}
	s.pin.fd = fd
	s.pin.held.Store(true)
	go func() {
		for s.pin.held.Load() && s.fs.WaitIdle(s.ctx) == nil && !s.unpinIfIdle() {
			continue
		}
	}()
}

func (s *Server) unpinIfIdle() bool {
	s.pin.mu.Lock()
	defer s.pin.mu.Unlock()
	// A call that ends the idleness after this store finds the mount unpinned, and one before it is seen here.
	if !s.pin.held.Swap(false) {
		return true
	}
	if !s.fs.Idle() {
		s.pin.held.Store(true)
		return false
	}
	_ = unix.Close(s.pin.fd)
	return true
}

func (p *pin) drop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.held.Swap(false) {
		_ = unix.Close(p.fd)
	}
}

// holdUmount makes umount wait for the queue, where the pin would only make it fail. It asks for statfs first.
func (s *Server) holdUmount(c *call) (isUmount bool) {
	if statusOf(c.Thread).field("Name") != "umount" {
		return false
	}
	if err := s.fs.Fsync(c, vfs.RootID); err != nil {
		s.log.Warn("umount finds changes that are not stored as they were made", "error", err)
	}
	return true
}
