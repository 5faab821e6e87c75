package vfs

import (
	"context"
	"hash/fnv"
	"iter"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/writeback"
)

// NodeID names a node, and is its inode number.
type NodeID uint64

// RootID is the root's.
const RootID NodeID = 1

// nodeCost is about how much memory a node takes, with its File and its places in the tables.
const nodeCost = 700

type node struct {
	id   NodeID
	file *writeback.File
	// The store keeps neither of these, so they last as long as the node. Both are Unix nanoseconds.
	changed atomic.Int64 // ctime
	touched atomic.Int64 // when an entry of this directory last came or went, unless its mtime was set since

	published atomic.Bool // Hadoop wrote it for other hosts to read: see hadoop.go

	// Guarded by FS.mu.
	path     string // its last, if detached
	lookups  uint64 // that the kernel has not forgotten
	opens    int32
	writers  int32
	detached bool
	opened   bool // ever
}

func (n *node) change() { n.changed.Store(time.Now().UnixNano()) }

func (n *node) touch() {
	n.change()
	n.touched.Store(n.changed.Load())
}

// inodeOf gives a path the same number in every mount.
func inodeOf(path string) NodeID {
	h := fnv.New64a()
	h.Write([]byte(path))
	return NodeID(h.Sum64()>>1 | 2)
}

// addLocked makes a node for file at path, in place of any that is there.
func (fs *FS) addLocked(path string, file *writeback.File) *node {
	n := &node{id: inodeOf(path), path: path, file: file}
	for fs.byID[n.id] != nil { // such as the file that was renamed away from path
		n.id = (n.id*6364136223846793005+1442695040888963407)>>1 | 2
	}
	if modified := file.Info().Modified; !modified.IsZero() {
		n.changed.Store(modified.UnixNano())
	}
	fs.attachLocked(n)
	if len(fs.byID) > fs.maxNodes && !fs.trimming {
		fs.trimming = true
		fs.workers.Go(fs.trim)
	}
	return n
}

func (fs *FS) attachLocked(n *node) {
	fs.byID[n.id] = n
	if old, replaced := fs.byPath.Set(n.path, n); replaced {
		old.detached = true
		fs.dropIfUnusedLocked(old)
	}
}

func (fs *FS) detachLocked(n *node) {
	if n != nil && !n.detached && n.id != RootID {
		fs.byPath.Delete(n.path)
		n.detached = true
		fs.dropIfUnusedLocked(n)
	}
}

func (fs *FS) moveLocked(n *node, path string) {
	fs.byPath.Delete(n.path)
	n.path = path
	fs.attachLocked(n)
}

func (fs *FS) dropIfUnusedLocked(n *node) {
	if n.lookups == 0 && n.opens == 0 && fs.byID[n.id] == n {
		delete(fs.byID, n.id)
		if !n.detached {
			fs.byPath.Delete(n.path)
			n.detached = true
		}
	}
}

// Forget takes back lookups that returned a node.
func (fs *FS) Forget(id NodeID, lookups uint64) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if n := fs.byID[id]; n != nil && id != RootID {
		n.lookups -= min(lookups, n.lookups)
		fs.dropIfUnusedLocked(n)
	}
}

func (fs *FS) atLocked(path string) *node {
	n, _ := fs.byPath.Get(path)
	return n
}

// withinLocked yields the nodes at and beneath path.
func (fs *FS) withinLocked(path string) iter.Seq[*node] {
	return func(yield func(*node) bool) {
		if n := fs.atLocked(path); n != nil && !yield(n) {
			return
		}
		prefix := strings.TrimPrefix(path+"/", "/")
		fs.byPath.Ascend(prefix, func(at string, n *node) bool {
			return at == path || strings.HasPrefix(at, prefix) && yield(n)
		})
	}
}

// A place is a node, or with a name an entry in it, whose path a rename may change at any time.
type place struct {
	node *node
	name string
}

func (p place) pathLocked() string { return backend.Join(p.node.path, p.name) }

func (fs *FS) place(id NodeID, name string) (p place, path string, err error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	n := fs.byID[id]
	switch {
	case n == nil:
		return p, "", syscall.ESTALE
	case n.detached && name != "":
		return p, "", syscall.ENOENT
	}
	p = place{n, name}
	return p, p.pathLocked(), nil
}

// A freeze holds off all calls in two trees while one is renamed to the other.
type freeze struct {
	from, to string
	thawed   chan struct{}
}

// lock takes fs.mu once none of the places is frozen. After an error it is not held.
func (fs *FS) lock(ctx context.Context, places ...place) error {
	for {
		fs.mu.Lock()
		i := slices.IndexFunc(fs.frozen, func(f *freeze) bool {
			return slices.ContainsFunc(places, func(p place) bool {
				return backend.Within(p.pathLocked(), f.from) || backend.Within(p.pathLocked(), f.to)
			})
		})
		if i < 0 {
			return nil
		}
		thawed := fs.frozen[i].thawed
		fs.mu.Unlock()
		select {
		case <-thawed:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// trimBatch is how many nodes are picked under one hold of the lock.
const trimBatch = 512

// trim asks the kernel to forget nodes, which it would otherwise keep until the whole machine is short of memory.
func (fs *FS) trim() {
	var after string
	for more := true; more && fs.ctx.Err() == nil; {
		var victims []staleEntry
		victims, after, more = fs.pickVictims(after)
		fs.forget(victims)
	}
	// Forgetting takes the kernel a moment, and some nodes are in use: do not start again at once.
	select {
	case <-time.After(100 * time.Millisecond):
	case <-fs.ctx.Done():
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.trimming = false
}

func (fs *FS) pickVictims(from string) (victims []staleEntry, next string, more bool) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if len(fs.byID) <= fs.maxNodes*3/4 {
		return nil, "", false
	}
	// A directory may be some shell's own, whose path is lost until it is looked up again.
	dirsToo := len(fs.byID) > 2*fs.maxNodes
	fs.byPath.Ascend(from, func(path string, n *node) bool {
		if next, more = path, len(victims) == trimBatch; !more && n.opens == 0 && (dirsToo || n.file.Info().Kind != backend.Dir) {
			victims = fs.staleLocked(victims, path, 0)
		}
		return !more
	})
	return victims, next, more
}

// staleEntry is something for the kernel to forget: a name, and unless it is 0 a node.
type staleEntry struct {
	dir  NodeID
	name string
	node NodeID
}

func (fs *FS) staleLocked(list []staleEntry, path string, id NodeID) []staleEntry {
	dir, name := backend.Split(path)
	if parent := fs.atLocked(dir); parent != nil && name != "" {
		return append(list, staleEntry{parent.id, name, id})
	}
	return append(list, staleEntry{node: id})
}

func (fs *FS) forget(list []staleEntry) {
	for _, e := range list {
		if e.name != "" {
			fs.kernel.ForgetEntry(e.dir, e.name)
		}
		if e.node != 0 {
			fs.kernel.ForgetNode(e.node)
		}
	}
}

// forgetLaterLocked tells the kernel that path, and unless it is 0 a node, are not what it was told.
func (fs *FS) forgetLaterLocked(path string, id NodeID) {
	list := fs.staleLocked(nil, path, id)
	fs.workers.Go(func() { fs.forget(list) })
}

// Path returns the path that a node has or last had.
func (fs *FS) Path(id NodeID) string {
	_, path, _ := fs.place(id, "") // an unknown node has none
	return path
}
