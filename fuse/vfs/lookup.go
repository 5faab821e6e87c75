package vfs

import (
	"context"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/meta"
	"github.com/mountfs/mountfs/cache/writeback"
)

// Attr is what stat shows.
type Attr struct {
	Node         NodeID // 0 if a lookup found nothing
	Kind         backend.Kind
	Size         int64
	Mode         uint32 // the low twelve bits
	UID, GID     uint32
	Links        uint32
	Mtime, Ctime time.Time
	Valid        time.Duration // for which the answer may be kept
}

// rootPatience is how long a stat of the root waits for the store. Unmounting starts with one.
const rootPatience = 2 * time.Second

// Lookup finds name in dir. Unless Attr.Node is 0, the caller must Forget the node in the end.
func (fs *FS) Lookup(ctx context.Context, dir NodeID, name string) (Attr, error) {
	p, path, err := fs.place(dir, name)
	if err != nil {
		return Attr{}, err
	}
	n, valid, err := fs.resolve(ctx, p)
	if err == nil && n == nil && fs.doubtsLocked(path) {
		fs.mu.Unlock()
		fs.cfg.Meta.Forget(path)
		n, valid, err = fs.resolve(ctx, p)
	}
	if err != nil {
		return Attr{}, err
	}
	defer fs.mu.Unlock()
	if n == nil && len(name) > nameMax {
		return Attr{}, syscall.ENAMETOOLONG
	}
	if n == nil {
		return Attr{Valid: valid}, nil
	}
	n.lookups++
	return fs.attrLocked(n, valid), nil
}

// resolve returns the node that a place holds now, or nil, and for how long that may be believed. Unless it
// fails, it returns with fs.mu held, and a node that may be new and unused.
func (fs *FS) resolve(ctx context.Context, p place) (*node, time.Duration, error) {
	var v writeback.View
	for viewed := false; ; viewed = true {
		if err := fs.lock(ctx, p); err != nil {
			return nil, 0, err
		}
		path := p.pathLocked()
		n := fs.atLocked(path)
		switch {
		case p.node.detached:
			return nil, 0, nil
		case n != nil && n.writers > 0:
			return n, fs.validity(path, time.Time{}), nil
		case viewed && v.Path == path && fs.queue.Current(v):
			return fs.installLocked(n, v), fs.validity(path, v.Until), nil
		}
		fs.mu.Unlock()
		var err error
		if v, err = fs.queue.Lookup(ctx, path); err != nil {
			return nil, 0, err
		}
	}
}

// installLocked returns the node for v, which is n unless another writer has replaced or removed its file.
func (fs *FS) installLocked(n *node, v writeback.View) *node {
	if n != nil {
		before := n.file.Info().Attrs
		if n.file.Adopt(v) {
			if v.Kind != backend.Dir && before != nil && v.Attrs != nil && before.Mode != v.Attrs.Mode {
				n.change()
			}
			return n
		}
		if fs.detachLocked(n); n.id == RootID {
			return n
		}
	}
	if !v.Exists() {
		return nil
	}
	return fs.addLocked(v.Path, fs.queue.File(v))
}

func (fs *FS) validity(path string, until time.Time) time.Duration {
	switch {
	case meta.IsShared(path) || isSideName(path):
		return 0
	case until.IsZero():
		return fs.cfg.TTL
	}
	return max(time.Until(until), 0)
}

// GetAttr describes a node. One that has lost its path stays as it was.
func (fs *FS) GetAttr(ctx context.Context, id NodeID) (Attr, error) {
	p, _, err := fs.place(id, "")
	if err != nil {
		return Attr{}, err
	}
	if id == RootID {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, rootPatience)
		defer cancel()
	}
	valid, err := fs.refresh(ctx, p.node)
	if err != nil && id != RootID {
		return Attr{}, err
	}
	if err != nil {
		fs.mu.Lock()
	}
	defer fs.mu.Unlock()
	return fs.attrLocked(p.node, valid), nil
}

// refresh is resolve for a node, which it detaches if its path holds another file.
func (fs *FS) refresh(ctx context.Context, n *node) (time.Duration, error) {
	now, valid, err := fs.resolve(ctx, place{node: n})
	if now != nil && now != n {
		fs.dropIfUnusedLocked(now)
	}
	return valid, err
}

func (fs *FS) attrLocked(n *node, valid time.Duration) Attr {
	info := n.file.Info()
	a := fs.shown(info)
	attr := Attr{
		Node: n.id, Kind: info.Kind, Size: info.Size, Mode: a.Mode, UID: a.UID, GID: a.GID, Links: 1,
		Mtime: a.Mtime, Ctime: a.Mtime, Valid: valid,
	}
	if touched := n.touched.Load(); touched != 0 {
		attr.Mtime = time.Unix(0, touched)
	}
	if changed := n.changed.Load(); changed != 0 {
		attr.Ctime = time.Unix(0, changed)
	}
	if info.Kind == backend.Dir {
		attr.Size = 4096
	}
	if n.detached {
		attr.Links = 0
	}
	return attr
}

// shown returns the attributes of info, with the mount's defaults for those that it lacks.
func (fs *FS) shown(info writeback.Info) backend.Attrs {
	defaults := backend.Attrs{Has: backend.AllFields, Mode: 0o666 &^ fs.cfg.Umask, UID: fs.cfg.UID, GID: fs.cfg.GID, Mtime: info.Modified}
	if info.Kind != backend.File {
		defaults.Mode = 0o777 &^ fs.cfg.Umask
	}
	if info.Modified.IsZero() {
		defaults.Mtime = fs.began
	}
	return info.Attrs.Over(defaults)
}

// Space returns the capacity of the store that holds a node.
func (fs *FS) Space(ctx context.Context, id NodeID) (backend.Space, error) {
	_, path, err := fs.place(id, "")
	if err != nil {
		return backend.Space{}, err
	}
	return fs.cfg.Store.Space(ctx, path)
}
