// Package vfs is the file system as programs see it: nodes, handles and the POSIX rules, with no kernel in sight.
//
// It keeps no state about uploads: each node has a writeback.File, and asks that. These invariants hold:
//
//   - A path has at most one node. A node that loses its path, to an unlink or to another writer's version,
//     never gets one again, so pages that the kernel keeps for a node are all of one file.
//   - Every change of a name, and every seal, happens under FS.mu, after all the waiting that it needs.
//   - FS.mu is taken before any lock of package writeback, and is never held across a request or a sync.
//
// Like the kernel, a caller must not run two calls at once that change the entries of one directory.
package vfs

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/tidwall/btree"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/block"
	"github.com/mountfs/mountfs/cache/meta"
	"github.com/mountfs/mountfs/cache/prefetch"
	"github.com/mountfs/mountfs/cache/writeback"
)

// Config is what an FS is made of. Its owner closes the parts, after the FS.
type Config struct {
	Store  backend.Store
	Meta   *meta.Cache
	Blocks *block.Cache
	Queue  *writeback.Queue

	TTL          time.Duration // for which the kernel may keep an answer
	Memory       int64         // bounds the number of nodes
	ReadOnly     bool
	WriteThrough bool // a call returns once its change is stored
	// What an entry shows that has no owner or mode of its own.
	UID, GID, Umask uint32
	Log             *slog.Logger
}

// Kernel is what keeps copies of an FS's answers. Its methods are never called from within a call to the FS
// that the kernel is waiting for, since they may wait for that call.
type Kernel interface {
	// ForgetEntry drops what the name leads to.
	ForgetEntry(dir NodeID, name string)
	// ForgetNode drops the attributes and pages of a node.
	ForgetNode(NodeID)
	// Flushed says that the FS may have become idle.
	Flushed()
	// Process returns the process of a thread.
	Process(thread uint32) uint32
}

// Caller is who makes a call.
type Caller struct{ UID, GID, Thread uint32 }

// FS is a mounted tree. It is safe for concurrent use.
type FS struct {
	cfg      Config
	queue    *writeback.Queue
	prefetch *prefetch.Prefetcher
	log      *slog.Logger
	kernel   Kernel
	began    time.Time
	maxNodes int

	ctx        context.Context // ends at Close
	cancel     context.CancelFunc
	workers    sync.WaitGroup
	handles    sync.Map // HandleID to *handle or *dirHandle
	lastHandle atomic.Uint64

	mu       sync.Mutex // guards the rest, and the fields of nodes that say so
	byID     map[NodeID]*node
	byPath   btree.Map[string, *node]
	writers  map[*handle]struct{}
	frozen   []*freeze
	tasks    tasks
	trimming bool
	sealing  bool // a goroutine seals the logs
}

// New returns the file system of c.Store. It sends no request.
func New(c Config) *FS {
	fs := &FS{
		cfg: c, queue: c.Queue, prefetch: prefetch.New(c.Blocks, c.Meta), kernel: noKernel{}, began: time.Now(),
		log:      cmp.Or(c.Log, slog.New(slog.DiscardHandler)),
		maxNodes: int(max(cmp.Or(c.Memory, 75<<20)/nodeCost, 1000)),
		byID:     map[NodeID]*node{}, writers: map[*handle]struct{}{},
	}
	fs.ctx, fs.cancel = context.WithCancel(context.Background())
	fs.attachLocked(&node{id: RootID, file: c.Queue.Root(), lookups: 1})
	return fs
}

// Attach names the kernel. It must come before any other call.
func (fs *FS) Attach(k Kernel) { fs.kernel = k }

// Abandon says that programs are being cut off from files which they have not closed. Close then publishes none of
// those half written, but for logs, which are whole after any write. No call may be in progress.
func (fs *FS) Abandon() {
	writers := fs.writersBeneath("")
	for _, h := range writers {
		if h.isLog {
			fs.sealLog(h)
		}
	}
	for _, h := range writers {
		h.node.file.Abandon()
	}
}

// Close releases every handle, as the kernel does not when it lets go of a mount. No call may be in progress.
func (fs *FS) Close() error {
	fs.cancel()
	var errs []error
	fs.handles.Range(func(id, _ any) bool {
		handle, _ := id.(HandleID)
		errs = append(errs, fs.Release(handle))
		return true
	})
	fs.workers.Wait()
	fs.prefetch.Close()
	return errors.Join(errs...)
}

type noKernel struct{}

func (noKernel) ForgetEntry(NodeID, string)   {}
func (noKernel) ForgetNode(NodeID)            {}
func (noKernel) Flushed()                     {}
func (noKernel) Process(thread uint32) uint32 { return thread }
