package vfs

import (
	"context"
	"maps"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/writeback"
)

// Change is a call of the setattr family.
type Change struct {
	backend.Attrs          // those that it has
	Size          *int64   // unless nil
	Handle        HandleID // through which the size is set, or 0
	DropSetID     bool     // the caller may not keep the setuid and setgid bits
}

// SetAttr applies c to a node.
func (fs *FS) SetAttr(ctx context.Context, who Caller, id NodeID, c Change) (Attr, error) {
	p, _, err := fs.place(id, "")
	if err != nil {
		return Attr{}, err
	}
	n := p.node
	if c.Size != nil {
		if err := fs.truncate(ctx, who, n, *c.Size, c.Handle); err != nil {
			return Attr{}, err
		}
	}
	shown := fs.shown(n.file.Info())
	if mode := withoutSetID(shown.Mode); c.DropSetID && c.Has&backend.FieldMode == 0 && mode != shown.Mode {
		c.Has, c.Mode = c.Has|backend.FieldMode, mode
	}
	// An owner that an entry merely shows is one that its store might refuse to be told.
	if c.Has&backend.FieldUID != 0 && c.UID == shown.UID && !fs.isFlat(n) {
		c.Has &^= backend.FieldUID
	}
	if c.Has&backend.FieldGID != 0 && c.GID == shown.GID && !fs.isFlat(n) {
		c.Has &^= backend.FieldGID
	}
	if c.Has != 0 {
		if err := fs.setAttrs(ctx, who, n, c.Attrs); err != nil {
			return Attr{}, err
		}
	}
	if n.change(); c.Has&backend.FieldMtime != 0 {
		n.touched.Store(0)
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.attrLocked(n, fs.validity(n.path, time.Time{})), nil
}

func withoutSetID(mode uint32) uint32 {
	if mode&0o010 != 0 { // without group execute, the setgid bit grants nothing
		mode &^= setGID
	}
	return mode &^ syscall.S_ISUID
}

func (fs *FS) isFlat(n *node) bool {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	return fs.cfg.Store.Caps(n.path).Flat
}

func (fs *FS) setAttrs(ctx context.Context, who Caller, n *node, change backend.Attrs) error {
	fs.mu.Lock()
	inUse := n.writers > 0 || n.detached
	fs.mu.Unlock()
	var permit writeback.Permit
	var err error
	if !inUse {
		if permit, err = fs.admit(ctx, who, place{node: n}, backend.Write); err != nil {
			return err
		}
	}
	if _, err := fs.refresh(ctx, n); err != nil {
		return err
	}
	if n.detached && !n.file.Unlinked() {
		err = syscall.ESTALE
	} else {
		err = n.file.SetAttrs(permit, change)
	}
	fs.mu.Unlock()
	if err != nil || n.file.Unsaved() {
		return err
	}
	return fs.writeThrough(ctx, n)
}

func (fs *FS) truncate(ctx context.Context, who Caller, n *node, size int64, through HandleID) error {
	if n.file.Info().Kind == backend.Dir {
		return syscall.EISDIR
	}
	if h, err := fs.handle(through); err == nil && h.writes {
		return n.file.Truncate(ctx, size, true)
	}
	// With O_TRUNC the opener is a writer by now, and its draft outlasts this one's handle.
	id, err := fs.Open(ctx, who, n.id, syscall.O_WRONLY)
	if err != nil {
		return err
	}
	if err = n.file.Truncate(ctx, size, false); err != nil {
		_ = fs.Release(id) // it says the same
		return err
	}
	if err := fs.Release(id); err != nil || n.file.Unsaved() {
		return err
	}
	return fs.writeThrough(ctx, n)
}

// Only user attributes are kept. Refusing the others makes cp -a use chmod, and not an ACL that nothing honours.
const userPrefix = "user."

// GetXattr returns the value of an extended attribute.
func (fs *FS) GetXattr(ctx context.Context, id NodeID, name string) ([]byte, error) {
	if !strings.HasPrefix(name, userPrefix) {
		return nil, syscall.ENOTSUP
	}
	xattrs, err := fs.xattrs(ctx, id)
	value, found := xattrs[name]
	if err == nil && !found {
		err = syscall.ENODATA
	}
	return value, err
}

// ListXattr returns the names of the extended attributes.
func (fs *FS) ListXattr(ctx context.Context, id NodeID) ([]string, error) {
	xattrs, err := fs.xattrs(ctx, id)
	return slices.Sorted(maps.Keys(xattrs)), err
}

func (fs *FS) xattrs(ctx context.Context, id NodeID) (map[string][]byte, error) {
	p, _, err := fs.place(id, "")
	if err != nil {
		return nil, err
	}
	return p.node.file.Xattrs(ctx)
}

// XattrRule says what SetXattr requires of the attribute beforehand.
type XattrRule uint8

// The rules.
const (
	AnyXattr XattrRule = iota
	NewXattr
	ExistingXattr
)

// SetXattr sets an extended attribute, or with a nil value removes it.
func (fs *FS) SetXattr(ctx context.Context, who Caller, id NodeID, name string, value []byte, rule XattrRule) error {
	if !strings.HasPrefix(name, userPrefix) {
		return syscall.ENOTSUP
	}
	p, _, err := fs.place(id, "")
	if err != nil {
		return err
	}
	old, err := p.node.file.Xattrs(ctx)
	switch _, found := old[name]; {
	case err != nil:
		return err
	case found && rule == NewXattr:
		return syscall.EEXIST
	case !found && rule == ExistingXattr:
		return syscall.ENODATA
	}
	xattrs := map[string][]byte{}
	maps.Copy(xattrs, old)
	if xattrs[name] = slices.Clone(value); value == nil {
		delete(xattrs, name)
	} else if err := p.node.file.CheckXattrs(ctx, xattrs); err != nil {
		return err
	}
	p.node.change()
	return fs.setAttrs(ctx, who, p.node, backend.Attrs{Xattrs: xattrs})
}
