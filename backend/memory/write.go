package memory

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// readBody reads body without moving its offset, as a store that sends it twice would.
func readBody(body *io.SectionReader) ([]byte, error) {
	data := make([]byte, body.Size())
	if _, err := io.ReadFull(io.NewSectionReader(body, 0, body.Size()), data); err != nil {
		return nil, fmt.Errorf("read body: %w", err)
	}
	return data, nil
}

// Put implements backend.Store.
func (s *Store) Put(ctx context.Context, t backend.Target, body *io.SectionReader) (backend.Entry, error) {
	data, err := readBody(body)
	if err != nil {
		return backend.Entry{}, err
	}
	if !s.caps.Flat {
		t.Token = ""
	}
	return s.describe(ctx, Call{Op: Put, Path: t.Path, Len: body.Size()}, func() (backend.Entry, error) {
		if body.Size() > s.caps.MaxPart {
			return backend.Entry{}, syscall.EFBIG
		}
		return s.publishLocked(s.inheritLocked(t), data, 0)
	})
}

// inheritLocked gives t what it leaves to t.Like.
func (s *Store) inheritLocked(t backend.Target) backend.Target {
	if t.Attrs == nil && t.Like != nil {
		if like, err := s.originLocked(*t.Like); err == nil {
			t.Kind, t.Attrs = like.kind, &like.attrs
		}
	}
	return t
}

// publishLocked stores data, which came in that many parts, at t.
func (s *Store) publishLocked(t backend.Target, data []byte, parts int) (backend.Entry, error) {
	if err := s.admitLocked(t, t.Kind); err != nil {
		return backend.Entry{}, err
	}
	o := s.newObjectLocked(t.Kind, data, t.Attrs)
	o.token = t.Token
	if s.caps.Flat && parts > 0 {
		o.etag += backend.Version(fmt.Sprint("-", parts))
	}
	if old, ok := s.findLocked(t.Path, t.Kind); ok && !s.caps.Flat && o.attrs.Xattrs == nil {
		o.attrs.Xattrs = old.attrs.Xattrs
	}
	return s.saveLocked(t.Path, o), nil
}

// Append implements backend.Store.
func (s *Store) Append(ctx context.Context, base backend.Entry, body *io.SectionReader, attrs *backend.Attrs) (backend.Entry, error) {
	tail, err := readBody(body)
	if err != nil {
		return backend.Entry{}, err
	}
	return s.describe(ctx, Call{Op: Append, Path: base.Path, Off: base.Size, Len: body.Size()}, func() (backend.Entry, error) {
		if !s.caps.Append {
			return backend.Entry{}, errors.ErrUnsupported
		}
		o, ok := s.findLocked(base.Path, backend.File)
		sameFile := ok && strings.HasPrefix(string(base.Version), fmt.Sprint(o.id, "-"))
		if !sameFile || int64(len(o.data)) < base.Size || !strings.HasPrefix(string(tail), string(o.data[base.Size:])) {
			return backend.Entry{}, backend.ErrChanged
		}
		o.data = slices.Concat(o.data[:base.Size], tail)
		o = s.withAttrs(o, &backend.Attrs{Has: backend.FieldMtime, Mtime: time.Now()})
		return s.saveLocked(base.Path, s.withAttrs(o, attrs)), nil
	})
}

// originLocked finds the source of a copy.
func (s *Store) originLocked(src backend.Origin) (object, error) {
	if s.caps.MaxCopy == 0 || src.Site != s.Locate("").Site {
		return object{}, errors.ErrUnsupported
	}
	return s.pinLocked(backend.Ref{Path: src.Path, Version: src.Version})
}

// Copy implements backend.Store.
func (s *Store) Copy(ctx context.Context, src backend.Origin, t backend.Target) (backend.Entry, error) {
	return s.describe(ctx, Call{Op: Copy, Path: t.Path, From: src.Path, Len: src.Size}, func() (backend.Entry, error) {
		o, err := s.originLocked(src)
		switch {
		case err != nil:
			return backend.Entry{}, err
		case int64(len(o.data)) > s.caps.MaxCopy:
			return backend.Entry{}, errors.ErrUnsupported
		case t.Attrs == nil:
			t.Kind, t.Attrs, t.Token = o.kind, &o.attrs, o.token
		}
		return s.publishLocked(t, o.data, 0)
	})
}

// Rename implements backend.Store.
func (s *Store) Rename(ctx context.Context, src backend.Ref, t backend.Target) (backend.Entry, error) {
	return s.describe(ctx, Call{Op: Rename, Path: t.Path, From: src.Path}, func() (backend.Entry, error) {
		o, ok := s.findLocked(src.Path, backend.File)
		switch {
		case !s.caps.Rename:
			return backend.Entry{}, errors.ErrUnsupported
		case !ok:
			return backend.Entry{}, fs.ErrNotExist
		case o.kind != backend.Dir && src.Version != "" && src.Version != o.version():
			return backend.Entry{}, backend.ErrChanged
		case backend.Within(t.Path, src.Path):
			return backend.Entry{}, syscall.EINVAL
		}
		if err := s.admitLocked(t, o.kind); err != nil {
			return backend.Entry{}, err
		}
		for _, key := range append(s.keysLocked(src.Path+childSeparator), s.keysLocked(src.Path+"/")...) {
			child, _ := s.objects.Delete(key)
			s.saveLocked(backend.Rebase(s.pathOf(key), src.Path, t.Path), child)
		}
		s.objects.Delete(s.key(src.Path, o.kind))
		return s.saveLocked(t.Path, o), nil
	})
}

// SetAttrs implements backend.Store.
func (s *Store) SetAttrs(ctx context.Context, e backend.Entry, attrs *backend.Attrs) (backend.Entry, error) {
	return s.describe(ctx, Call{Op: SetAttrs, Path: e.Path}, func() (backend.Entry, error) {
		o, err := s.pinLocked(e.Ref)
		if err != nil {
			return backend.Entry{}, err
		}
		if s.caps.Flat && int64(len(o.data)) > s.caps.MaxCopy {
			return backend.Entry{}, errors.ErrUnsupported
		}
		return s.saveLocked(e.Path, s.withAttrs(o, attrs)), nil
	})
}

// Mkdir implements backend.Store.
func (s *Store) Mkdir(ctx context.Context, path string, attrs *backend.Attrs) (backend.Entry, error) {
	return s.describe(ctx, Call{Op: Mkdir, Path: path}, func() (backend.Entry, error) {
		if err := s.needDirLocked(backend.Parent(path)); err != nil {
			return backend.Entry{}, err
		}
		o, ok := s.findLocked(path, backend.Dir)
		if !ok {
			o = s.newObjectLocked(backend.Dir, nil, nil)
		} else if o.kind != backend.Dir {
			return backend.Entry{}, syscall.EEXIST
		}
		return s.saveLocked(path, s.withAttrs(o, attrs)), nil
	})
}

// Remove implements backend.Store.
func (s *Store) Remove(ctx context.Context, r backend.Ref, kind backend.Kind) error {
	return s.do(ctx, Call{Op: Remove, Path: r.Path}, func() error {
		if s.caps.Flat && kind == backend.Dir {
			s.objects.Delete(s.key(r.Path, backend.File) + folderSuffix)
		}
		switch o, ok := s.findLocked(r.Path, kind); {
		case !ok:
			return nil
		case kind != backend.Dir && r.Version != "" && r.Version != o.version():
			return backend.ErrChanged
		case kind != backend.Dir && o.kind == backend.Dir:
			return syscall.EISDIR
		case kind == backend.Dir && o.kind != backend.Dir:
			return syscall.ENOTDIR
		case !s.caps.Flat && r.Path == "":
			return syscall.EPERM
		case !s.caps.Flat && s.hasChildrenLocked(r.Path):
			return syscall.ENOTEMPTY
		}
		s.objects.Delete(s.key(r.Path, kind))
		return nil
	})
}
