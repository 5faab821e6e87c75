package vfs

import (
	"context"
	"errors"
	"syscall"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/block"
)

// Read calls use once with the n bytes at off, or as many as there are, unless it fails. They are valid only
// during the call.
func (fs *FS) Read(ctx context.Context, id HandleID, off int64, n int, use func([]byte)) error {
	h, err := fs.handle(id)
	if err != nil {
		return err
	}
	return fs.read(ctx, h, off, n, use)
}

func (fs *FS) read(ctx context.Context, h *handle, off int64, n int, use func([]byte)) error {
	stored := func(ctx context.Context, e *backend.Entry, off int64, n int, use func([]byte)) error {
		return fs.readerFor(h, e).Read(ctx, off, n, use)
	}
	for {
		before := h.node.file.Stored()
		err := h.node.file.Read(ctx, stored, off, n, use)
		if !errors.Is(err, backend.ErrChanged) {
			return err
		}
		// The store may have been renaming its directory.
		if err := fs.lock(ctx, place{node: h.node}); err != nil {
			return err
		}
		moved := before != nil && h.node.file.Stored() != nil && h.node.file.Stored().Ref != before.Ref
		if !moved && !h.node.detached {
			fs.cfg.Meta.Forget(h.node.path)
			fs.forgetLaterLocked(h.node.path, 0)
		}
		fs.mu.Unlock()
		if !moved {
			return err
		}
	}
}

// readerFor returns h's reader of e, which is another each time that the file is stored again.
func (fs *FS) readerFor(h *handle, e *backend.Entry) *block.Reader {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.reader != nil && h.reading == e.Ref {
		return h.reader
	}
	if h.reader != nil {
		h.reader.Close()
	} else if !h.writes && e.Kind == backend.File {
		fs.prefetch.Reading(*e)
	}
	h.reading, h.reader = e.Ref, fs.cfg.Blocks.Open(*e)
	return h.reader
}

func (h *handle) closeReader() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.reader != nil {
		h.reader.Close()
	}
}

// Readlink returns the target of a symlink.
func (fs *FS) Readlink(ctx context.Context, id NodeID) (target string, err error) {
	p, _, err := fs.place(id, "")
	if err != nil {
		return "", err
	}
	info := p.node.file.Info()
	if info.Kind != backend.Symlink {
		return "", syscall.EINVAL
	}
	if info.Size >= syscall.PathMax {
		return "", syscall.ENAMETOOLONG
	}
	h := &handle{node: p.node}
	defer h.closeReader()
	err = fs.read(ctx, h, 0, int(info.Size), func(data []byte) { target = string(data) })
	return target, err
}

// Write writes p at off. With dropSetID the caller may not keep the setuid and setgid bits.
func (fs *FS) Write(ctx context.Context, who Caller, id HandleID, p []byte, off int64, dropSetID bool) error {
	h, err := fs.handle(id)
	if err != nil {
		return err
	}
	if !h.writes {
		return syscall.EBADF
	}
	if h.maybeSide.Swap(false) && off == 0 {
		fs.dropIfSide(ctx, who, h, p)
	}
	if err := h.node.file.Write(ctx, p, off); err != nil {
		return err
	}
	if h.node.change(); dropSetID {
		_, err = fs.SetAttr(ctx, who, h.node.id, Change{DropSetID: true})
	}
	return err
}

// Allocate makes a file at least size bytes long. No store reserves space, so neither does it.
func (fs *FS) Allocate(ctx context.Context, id HandleID, size int64) error {
	h, err := fs.handle(id)
	if err != nil || size <= h.node.file.Info().Size {
		return err
	}
	h.node.change()
	return h.node.file.Truncate(ctx, size, true)
}
