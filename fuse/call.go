package fuse

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"bazil.org/fuse"

	"github.com/mountfs/mountfs/fuse/vfs"
)

// call is the context of a request. Most requests never wait, so it costs nothing until someone asks for Done.
type call struct {
	vfs.Caller
	server *Server
	id     fuse.RequestID

	once    sync.Once
	started atomic.Bool
	ctx     context.Context
	cancel  context.CancelFunc
}

func (c *call) Deadline() (time.Time, bool) { return time.Time{}, false }

func (c *call) Done() <-chan struct{} {
	c.once.Do(func() {
		c.ctx, c.cancel = context.WithCancel(c.server.ctx)
		c.started.Store(true)
		c.server.waits.add(c)
		c.server.readers.relieve()
	})
	return c.ctx.Done()
}

func (c *call) Err() error {
	if c.started.Load() {
		return c.ctx.Err()
	}
	return c.server.ctx.Err()
}

func (c *call) Value(key any) any {
	if c.started.Load() {
		return c.ctx.Value(key)
	}
	return nil
}

func (c *call) end() {
	if c.started.Load() {
		c.server.waits.remove(c)
		c.cancel()
	}
}

// waits are the calls that can be interrupted.
type waits struct {
	mu    sync.Mutex
	calls map[fuse.RequestID]*call
	// early are the latest interrupts that found no such call, which may yet come to wait.
	early [256]fuse.RequestID
	next  int
}

func (w *waits) add(c *call) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.calls == nil {
		w.calls = map[fuse.RequestID]*call{}
	}
	if w.calls[c.id] = c; slices.Contains(w.early[:], c.id) {
		go c.watchSignals()
	}
}

func (w *waits) remove(c *call) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.calls, c.id)
}

func (w *waits) interrupt(id fuse.RequestID) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if c := w.calls[id]; c != nil {
		go c.watchSignals()
		return
	}
	w.early[w.next], w.next = id, (w.next+1)%len(w.early)
}

// stopSignals ask a program to stop. The kernel turns any signal that will kill it into SIGKILL.
const stopSignals = 1<<(syscall.SIGKILL-1) | 1<<(syscall.SIGINT-1) | 1<<(syscall.SIGTERM-1) | 1<<(syscall.SIGHUP-1) |
	1<<(syscall.SIGQUIT-1)

// watchSignals ends an interrupted call once its caller is to stop. Programs do not expect EINTR from a file for
// a timer or a child's exit, and the kernel sends one interrupt for each request, whatever signals follow.
func (c *call) watchSignals() {
	for {
		status := statusOf(c.Thread)
		mask := func(name string) uint64 {
			bits, _ := strconv.ParseUint(status.field(name), 16, 64)
			return bits
		}
		if len(status) == 0 || (mask("SigPnd")|mask("ShdPnd"))&^mask("SigBlk")&stopSignals != 0 {
			c.cancel()
		}
		select {
		case <-c.ctx.Done():
			return
		case <-time.After(50 * time.Millisecond):
		}
	}
}
