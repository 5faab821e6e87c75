package vfs

import (
	"context"
	"iter"
	"slices"
	"sync"
	"syscall"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/writeback"
)

// DirEntry is an entry of a listing.
type DirEntry struct {
	writeback.Child
	Node NodeID
	Next int64 // the offset of the entry that follows
}

// dirHandle streams a listing. An entry's offset is its number, so a seek backwards lists again.
type dirHandle struct {
	node *node

	mu      sync.Mutex // guards the rest
	path    string
	next    func() (writeback.Child, error, bool) // nil while no listing is in progress
	stop    func()
	cancel  context.CancelFunc
	batch   []DirEntry // the last that were offered, of which the kernel may have taken only some
	listed  int64
	ended   bool
	failure error
}

// children yields the entries of dir, with the new files that no seal has accepted yet.
func (fs *FS) children(ctx context.Context, dir string) iter.Seq2[writeback.Child, error] {
	return func(yield func(writeback.Child, error) bool) {
		var open []string
		fs.mu.Lock()
		for h := range fs.writers {
			if parent, name := backend.Split(h.node.path); parent == dir && !h.node.detached {
				open = append(open, name)
			}
		}
		fs.mu.Unlock()
		slices.Sort(open)
		open = slices.Compact(open)
		for _, name := range open {
			if !yield(writeback.Child{Name: name, KindKnown: true}, nil) {
				return
			}
		}
		for child, err := range fs.queue.List(ctx, dir) {
			if _, done := slices.BinarySearch(open, child.Name); !done && !yield(child, err) {
				return
			}
		}
	}
}

// OpenDir opens a directory for listing. Release ends the handle.
func (fs *FS) OpenDir(id NodeID) (HandleID, error) {
	p, _, err := fs.place(id, "")
	if err != nil {
		return 0, err
	}
	handle := HandleID(fs.lastHandle.Add(1))
	fs.handles.Store(handle, &dirHandle{node: p.node})
	return handle, nil
}

// ReadDir offers add the entries from offset on, until it declines one. A listing that fails never ends short.
func (fs *FS) ReadDir(ctx context.Context, id HandleID, offset int64, add func(DirEntry) bool) error {
	found, _ := fs.handles.Load(id)
	d, ok := found.(*dirHandle)
	if !ok {
		return syscall.EBADF
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.next == nil || offset == 0 || offset < d.listed-int64(len(d.batch)) {
		if err := fs.startListing(ctx, d); err != nil {
			return err
		}
	}
	defer context.AfterFunc(ctx, d.cancel)()

	d.batch = slices.DeleteFunc(d.batch, func(e DirEntry) bool { return e.Next <= offset })
	for i := 0; i < len(d.batch) || fs.listMore(d, offset); i++ {
		if !add(d.batch[i]) {
			return nil
		}
	}
	if !d.ended && d.failure == nil && fs.pathOf(d.node) != d.path {
		d.failure = syscall.ESTALE // what was listed after its rename was no longer this directory
	}
	d.ended = true
	if d.failure == nil || len(d.batch) > 0 {
		return nil
	}
	err := d.failure
	d.closeLocked()
	return err
}

func (fs *FS) pathOf(n *node) string {
	_ = fs.lock(context.Background(), place{node: n}) // it fails only with its context
	defer fs.mu.Unlock()
	return n.path
}

func (fs *FS) startListing(ctx context.Context, d *dirHandle) error {
	d.closeLocked()
	if err := fs.lock(ctx, place{node: d.node}); err != nil {
		return err
	}
	defer fs.mu.Unlock()
	if d.node.detached {
		return syscall.ENOENT
	}
	d.path, d.ended, d.failure, d.listed = d.node.path, false, nil, 2
	dir := writeback.Child{Name: ".", Kind: backend.Dir, KindKnown: true}
	d.batch = append(d.batch[:0], DirEntry{dir, d.node.id, 1})
	dir.Name = ".."
	d.batch = append(d.batch, DirEntry{dir, fs.inodeLocked(backend.Parent(d.path)), 2})
	listing, cancel := context.WithCancel(fs.ctx) // it outlives the call
	d.next, d.stop = iter.Pull2(fs.children(listing, d.path))
	d.cancel = cancel
	return nil
}

// listMore adds the next entry that lies past offset to the batch, if there is one.
func (fs *FS) listMore(d *dirHandle, offset int64) bool {
	for d.failure == nil {
		child, err, ok := d.next()
		if d.failure = err; !ok || err != nil {
			break
		}
		if d.listed++; d.listed > offset {
			fs.mu.Lock()
			d.batch = append(d.batch, DirEntry{child, fs.inodeLocked(backend.Join(d.path, child.Name)), d.listed})
			fs.mu.Unlock()
			return true
		}
	}
	return false
}

func (fs *FS) inodeLocked(path string) NodeID {
	if n := fs.atLocked(path); n != nil {
		return n.id
	}
	return inodeOf(path)
}

func (d *dirHandle) close() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.closeLocked()
}

func (d *dirHandle) closeLocked() {
	if d.next != nil {
		d.cancel()
		d.stop()
		d.next = nil
	}
}
