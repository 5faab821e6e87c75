package vfs

import (
	"context"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/meta"
	"github.com/mountfs/mountfs/cache/writeback"
)

const (
	nameMax = 255
	setGID  = 0o2000
)

// admit gets the queue's permit for a change at p.
func (fs *FS) admit(ctx context.Context, who Caller, p place, access backend.Access) (writeback.Permit, error) {
	if fs.cfg.ReadOnly {
		return writeback.Permit{}, syscall.EROFS
	}
	fs.mu.Lock()
	in := writeback.Intent{Path: p.pathLocked(), Access: access, UID: who.UID, DirMode: 0o777 &^ fs.cfg.Umask}
	fs.mu.Unlock()
	return fs.queue.Admit(ctx, in)
}

// maker makes the file of a new entry.
type maker func(p writeback.Permit, path string, attrs *backend.Attrs) (*writeback.File, error)

// make adds an entry. Unless it fails, it returns with fs.mu held, and counts as a lookup.
func (fs *FS) make(ctx context.Context, who Caller, dir NodeID, name string, e backend.Entry, mode uint32, newFile maker) (*node, error) {
	p, path, err := fs.place(dir, name)
	if err != nil {
		return nil, err
	}
	if len(name) > nameMax {
		return nil, syscall.ENAMETOOLONG
	}
	if e.Path = path; !fs.cfg.ReadOnly {
		if e.Attrs, err = fs.newAttrs(who, p.node, e, mode); err != nil {
			return nil, err
		}
	}
	permit, err := fs.admit(ctx, who, p, backend.Write)
	if err != nil {
		return nil, err
	}
	n, _, err := fs.resolve(ctx, p)
	if err != nil {
		return nil, err
	}
	var file *writeback.File
	switch path = p.pathLocked(); {
	case n != nil:
		fs.dropIfUnusedLocked(n)
		fs.forgetLaterLocked(path, 0)
		err = syscall.EEXIST
	case p.node.detached:
		err = syscall.ENOENT
	default:
		file, err = newFile(permit, path, e.Attrs)
	}
	if err != nil {
		fs.mu.Unlock()
		return nil, err
	}
	n = fs.addLocked(path, file)
	n.lookups++
	p.node.touch()
	return n, nil
}

// newAttrs returns the attributes for e, which who makes in dir, or the reason why it cannot be stored.
func (fs *FS) newAttrs(who Caller, dir *node, e backend.Entry, mode uint32) (*backend.Attrs, error) {
	caps := fs.cfg.Store.Caps(e.Path)
	a := &backend.Attrs{
		Has: backend.AllFields, Mode: mode, UID: who.UID, GID: who.GID, Mtime: time.Now().Truncate(caps.TimeGrain),
		Xattrs: noXattrs,
	}
	if parent := fs.shown(dir.file.Info()); parent.Mode&setGID != 0 {
		if a.GID = parent.GID; e.Kind == backend.Dir {
			a.Mode |= setGID
		}
	}
	e.Attrs = a
	// A store with owners of its own gives a new entry to the user that the mount acts as.
	if !caps.Flat && (a.UID == fs.cfg.UID && a.GID == fs.cfg.GID || fs.cfg.Store.Validate(e) != nil) {
		a.Has, a.UID, a.GID = a.Has&^(backend.FieldUID|backend.FieldGID), 0, 0
	}
	return a, fs.cfg.Store.Validate(e)
}

var noXattrs = map[string][]byte{}

// Mkdir makes a directory, and counts as a lookup of it.
func (fs *FS) Mkdir(ctx context.Context, who Caller, dir NodeID, name string, mode uint32) (Attr, error) {
	n, err := fs.make(ctx, who, dir, name, backend.Entry{Kind: backend.Dir}, mode, fs.queue.Mkdir)
	if err != nil {
		return Attr{}, err
	}
	fs.joinJobLocked(n.path)
	return fs.madeUnlock(ctx, n)
}

// Symlink makes a symlink, and counts as a lookup of it.
func (fs *FS) Symlink(ctx context.Context, who Caller, dir NodeID, name, target string) (Attr, error) {
	e := backend.Entry{Kind: backend.Symlink, Size: int64(len(target))}
	n, err := fs.make(ctx, who, dir, name, e, 0o777, func(p writeback.Permit, path string, a *backend.Attrs) (*writeback.File, error) {
		return fs.queue.Symlink(p, path, target, a)
	})
	if err != nil {
		return Attr{}, err
	}
	return fs.madeUnlock(ctx, n)
}

func (fs *FS) madeUnlock(ctx context.Context, n *node) (Attr, error) {
	attr := fs.attrLocked(n, fs.validity(n.path, time.Time{}))
	// While it is queued a directory shows nothing of what other hosts put there.
	waits := fs.cfg.WriteThrough || meta.IsShared(n.path)
	fs.mu.Unlock()
	if !waits {
		return attr, nil
	}
	if err := fs.awaitChange(n, n.file.Wait(ctx)); err != nil {
		fs.Forget(n.id, 1)
		return Attr{}, err
	}
	return attr, nil
}

func (fs *FS) writeThrough(ctx context.Context, n *node) error {
	if !fs.cfg.WriteThrough {
		return nil
	}
	return fs.awaitChange(n, n.file.Wait(ctx))
}

// awaitChange passes on the failure to store a change of n that was accepted, and that the kernel will now take
// for not made.
func (fs *FS) awaitChange(n *node, err error) error {
	if err != nil {
		fs.mu.Lock()
		defer fs.mu.Unlock()
		fs.forgetLaterLocked(n.path, n.id)
	}
	return err
}

// find returns the node that p holds, and keeps it until the caller forgets it once.
func (fs *FS) find(ctx context.Context, p place) (*node, error) {
	n, _, err := fs.resolve(ctx, p)
	if err != nil {
		return nil, err
	}
	defer fs.mu.Unlock()
	if n != nil {
		n.lookups++
	}
	return n, nil
}

func (fs *FS) putBack(n *node) {
	if n != nil {
		fs.Forget(n.id, 1)
	}
}

// Remove is unlink, or with isDir set rmdir.
func (fs *FS) Remove(ctx context.Context, who Caller, dir NodeID, name string, isDir bool) error {
	p, path, err := fs.place(dir, name)
	if err != nil {
		return err
	}
	permit, err := fs.admit(ctx, who, p, backend.Delete)
	if err != nil {
		return err
	}
	n, err := fs.find(ctx, p)
	if err != nil {
		return err
	}
	defer fs.putBack(n)
	if n == nil {
		return syscall.ENOENT
	}
	if err := fs.checkReplaceable(ctx, n, path, isDir); err != nil {
		return err
	}
	if err := fs.unlink(ctx, n, permit); err != nil {
		return err
	}
	p.node.touch()
	return fs.writeThrough(ctx, n)
}

func (fs *FS) unlink(ctx context.Context, n *node, permit writeback.Permit) error {
	if err := fs.lock(ctx, place{node: n}); err != nil {
		return err
	}
	defer fs.mu.Unlock()
	if n.detached {
		return syscall.ESTALE
	}
	if err := n.file.Remove(permit); err != nil {
		return err
	}
	fs.detachLocked(n)
	n.change()
	return nil
}

// checkReplaceable says whether n may be removed by a call that is meant for a directory, or not for one.
func (fs *FS) checkReplaceable(ctx context.Context, n *node, path string, asDir bool) error {
	switch isDir := n.file.Info().Kind == backend.Dir; {
	case isDir && !asDir:
		return syscall.EISDIR
	case !isDir && asDir:
		return syscall.ENOTDIR
	case !isDir:
		return nil
	}
	for _, err := range fs.children(ctx, path) {
		if err == nil {
			err = syscall.ENOTEMPTY
		}
		return err
	}
	return nil
}
