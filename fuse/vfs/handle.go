package vfs

import (
	"context"
	"errors"
	iofs "io/fs"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/block"
	"github.com/mountfs/mountfs/cache/writeback"
)

// HandleID names an open file or directory. It is never 0.
type HandleID uint64

type handle struct {
	node   *node
	opener Caller
	writes bool
	isLog  bool // opened with O_APPEND

	maybeSide atomic.Bool   // see hadoop.go
	commits   atomic.Bool   // a close by committer waits for the store
	committer atomic.Uint32 // a process, whose children inherit the descriptor and close it too
	closed    atomic.Int64  // when a descriptor of it last was, in Unix nanoseconds

	mu      sync.Mutex // guards the rest
	reading backend.Ref
	reader  *block.Reader
}

func (fs *FS) handle(id HandleID) (*handle, error) {
	found, _ := fs.handles.Load(id)
	if h, ok := found.(*handle); ok {
		return h, nil
	}
	return nil, syscall.EBADF
}

func (fs *FS) openLocked(who Caller, n *node, flags int) (HandleID, *handle) {
	h := &handle{node: n, opener: who, writes: flags&syscall.O_ACCMODE != syscall.O_RDONLY}
	if n.opens++; h.writes {
		n.writers++
		fs.writers[h] = struct{}{}
		h.maybeSide.Store(isSideName(n.path))
		if h.isLog = flags&syscall.O_APPEND != 0; h.isLog && !fs.sealing {
			fs.sealing = true
			fs.workers.Go(fs.sealLogs)
		}
	}
	id := HandleID(fs.lastHandle.Add(1))
	fs.handles.Store(id, h)
	return id, h
}

// Create makes a file and opens it, and counts as a lookup of it.
func (fs *FS) Create(ctx context.Context, who Caller, dir NodeID, name string, mode uint32, flags int) (Attr, HandleID, error) {
	n, err := fs.make(ctx, who, dir, name, backend.Entry{}, mode, func(p writeback.Permit, path string, a *backend.Attrs) (*writeback.File, error) {
		return fs.queue.Create(p, path, a), nil
	})
	if errors.Is(err, syscall.EEXIST) && flags&syscall.O_EXCL == 0 {
		err = syscall.ESTALE // the kernel looks again, and opens what is there
	}
	if err != nil {
		return Attr{}, 0, err
	}
	id, _ := fs.openLocked(who, n, flags&^syscall.O_ACCMODE|syscall.O_RDWR)
	attr := fs.attrLocked(n, fs.validity(n.path, time.Time{}))
	claims := fs.cfg.WriteThrough && flags&syscall.O_EXCL != 0
	if claims {
		_, err = n.file.Seal(writeback.Exclusively)
	}
	fs.mu.Unlock()
	if claims && err == nil {
		err = n.file.Wait(ctx)
	}
	if err != nil {
		err = errors.Join(err, fs.Release(id))
		fs.Forget(n.id, 1)
	}
	if errors.Is(err, iofs.ErrExist) {
		err = syscall.EEXIST
	}
	return attr, id, err
}

// Open opens a file. It fails with ESTALE if another writer is known to have replaced it.
func (fs *FS) Open(ctx context.Context, who Caller, id NodeID, flags int) (HandleID, error) {
	p, _, err := fs.place(id, "")
	if err != nil {
		return 0, err
	}
	if flags&syscall.O_ACCMODE == syscall.O_RDONLY {
		return fs.openToRead(ctx, who, p.node)
	}
	fs.mu.Lock()
	joins := p.node.writers > 0
	fs.mu.Unlock()
	var permit writeback.Permit
	if !joins {
		if permit, err = fs.admit(ctx, who, p, backend.Write); err != nil {
			return 0, err
		}
	}
	if _, err := fs.refresh(ctx, p.node); err != nil {
		return 0, err
	}
	defer fs.mu.Unlock()
	if p.node.detached && p.node.writers == 0 {
		return 0, syscall.ESTALE
	}
	p.node.file.OpenWrite(permit)
	handle, _ := fs.openLocked(who, p.node, flags)
	return handle, nil
}

// probeSize is the size up to which a file is read as it is first opened. That costs a reader nothing, and if
// another writer has just replaced the file the kernel opens the new one, where a read could only fail.
const probeSize = 1 << 20

func (fs *FS) openToRead(ctx context.Context, who Caller, n *node) (HandleID, error) {
	fs.mu.Lock()
	if n.detached && (n.opens == 0 || !n.file.Unlinked()) {
		fs.mu.Unlock()
		return 0, syscall.ESTALE
	}
	n.file.OpenRead()
	id, h := fs.openLocked(who, n, syscall.O_RDONLY)
	first, path := !n.opened, n.path
	n.opened = true
	fs.mu.Unlock()

	var err error
	if e := n.file.Stored(); first && e != nil && e.Size <= probeSize && e.Tier == backend.Hot {
		if err = fs.read(ctx, h, 0, int(e.Size), func([]byte) {}); !errors.Is(err, backend.ErrChanged) && ctx.Err() == nil && !backend.Transient(err) {
			err = nil // a read says the rest
		}
	}
	if err == nil && isSideName(path) && fs.isSideProbe(ctx, h, path) {
		err = syscall.ENOENT
	}
	if err != nil {
		return 0, errors.Join(err, fs.Release(id))
	}
	return id, nil
}

// CloseDescriptor is the close of one descriptor of a handle. It seals what has been written.
func (fs *FS) CloseDescriptor(ctx context.Context, who Caller, id HandleID) error {
	h, err := fs.handle(id)
	if err != nil || !h.writes {
		return err
	}
	h.closed.Store(time.Now().UnixNano())
	waits, when := fs.cfg.WriteThrough, writeback.IfWritten
	if h.commits.Load() && fs.kernel.Process(who.Thread) == h.committer.Load() {
		waits, when = true, writeback.IfChanged
	}
	mustWait, err := fs.seal(h.node, when)
	if err != nil || !mustWait && (!waits || h.node.file.Unsaved()) {
		return err
	}
	h.node.file.Firm()
	return h.node.file.Wait(ctx)
}

// seal ignores signals: an interrupted close must not lose the file.
func (fs *FS) seal(n *node, when writeback.Sealing) (mustWait bool, err error) {
	_ = fs.lock(context.Background(), place{node: n}) // it fails only with its context
	defer fs.mu.Unlock()
	return n.file.Seal(when)
}

// Release ends a handle.
func (fs *FS) Release(id HandleID) error {
	found, _ := fs.handles.LoadAndDelete(id)
	if d, ok := found.(*dirHandle); ok {
		d.close()
		return nil
	}
	h, ok := found.(*handle)
	if !ok {
		return syscall.EBADF
	}
	h.closeReader()
	n := h.node
	var err error
	if h.writes {
		_ = fs.lock(context.Background(), place{node: n}) // it fails only with its context
		delete(fs.writers, h)
		n.writers--
		var dropped bool
		if dropped, err = n.file.CloseWrite(); dropped {
			fs.log.Error("dropped the writes to a file that could not be accepted", "path", n.path, "error", err)
			fs.forgetLaterLocked(n.path, n.id)
			fs.detachLocked(n) // the kernel has pages of it that are not the file's
		}
	} else {
		n.file.CloseRead()
		fs.mu.Lock()
	}
	defer fs.mu.Unlock()
	n.opens--
	fs.dropIfUnusedLocked(n)
	return err
}
