package local

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mountfs/mountfs/backend"
)

// Put implements backend.Store.
func (s *Store) Put(ctx context.Context, t backend.Target, body *io.SectionReader) (backend.Entry, error) {
	return s.change(ctx, "write", t.Path, func(p place) error {
		d, err := s.newDraft(p, t)
		if err != nil {
			return err
		}
		defer d.discard()
		if err := write(ctx, d.file, body); err != nil {
			return err
		}
		return d.publish(p, t.If)
	})
}

// Append implements backend.Store.
func (s *Store) Append(ctx context.Context, base backend.Entry, body *io.SectionReader, attrs *backend.Attrs) (backend.Entry, error) {
	return s.change(ctx, "append to", base.Path, func(p place) error {
		f, err := p.open(unix.O_RDWR|unix.O_APPEND, 0)
		if absent(err) {
			return backend.ErrChanged
		}
		if err != nil {
			return err
		}
		defer f.Close()
		done, err := appended(f, base, body)
		if err == nil {
			err = write(ctx, f, io.NewSectionReader(body, done, body.Size()-done))
		}
		if err == nil {
			err = p.apply(backend.File, attrs)
		}
		if err != nil {
			return err
		}
		return s.disk.sync(f)
	})
}

// appended returns how much of body an earlier attempt has added to f, or ErrChanged if f is anything else.
func appended(f *os.File, base backend.Entry, body *io.SectionReader) (int64, error) {
	var st unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &st); err != nil || versionOf(&st) == base.Version {
		return 0, err
	}
	done := st.Size - base.Size
	if !strings.HasPrefix(string(base.Version), identity(&st)) || done <= 0 || done > body.Size() {
		return 0, backend.ErrChanged
	}
	ours, theirs := make([]byte, copyStep), make([]byte, copyStep)
	for off := int64(0); off < done; off += copyStep {
		n := min(done-off, copyStep)
		if got, err := body.ReadAt(ours[:n], off); int64(got) < n {
			return 0, err
		}
		if _, err := f.ReadAt(theirs[:n], base.Size+off); err != nil {
			return 0, err
		}
		if !bytes.Equal(ours[:n], theirs[:n]) {
			return 0, backend.ErrChanged
		}
	}
	return done, nil
}

// Copy implements backend.Store. There is no server to do it.
func (s *Store) Copy(context.Context, backend.Origin, backend.Target) (backend.Entry, error) {
	return backend.Entry{}, errors.ErrUnsupported
}

// Rename implements backend.Store.
func (s *Store) Rename(ctx context.Context, src backend.Ref, t backend.Target) (backend.Entry, error) {
	from, err := s.open(ctx, src.Path)
	if err != nil {
		return backend.Entry{}, s.describe("rename", src.Path, err)
	}
	defer from.dir.Close()
	return s.change(ctx, "rename to", t.Path, func(to place) error {
		e, err := from.stat()
		if err != nil {
			return err
		}
		if e.Kind != backend.Dir && src.Version != "" && e.Version != src.Version {
			return backend.ErrChanged
		}
		if err := move(from, to, t.If); errors.Is(err, unix.EXDEV) {
			return errors.ErrUnsupported // another file system is mounted inside the root
		} else if err != nil {
			return err
		}
		return s.disk.sync(from.dir)
	})
}

// Mkdir implements backend.Store.
func (s *Store) Mkdir(ctx context.Context, path string, attrs *backend.Attrs) (backend.Entry, error) {
	return s.change(ctx, "make directory", path, func(p place) error {
		mode := uint32(0o777)
		if attrs != nil && attrs.Has&backend.FieldMode != 0 {
			mode = 0o700 // until it has its own, which may be as strict
		}
		if err := unix.Mkdirat(p.fd, p.name, mode); err == nil {
			s.swept.Add(path, struct{}{})
		} else if e, missing := p.stat(); missing != nil || e.Kind != backend.Dir {
			return err
		}
		return s.settle(p, backend.Dir, attrs)
	})
}

// Remove implements backend.Store.
func (s *Store) Remove(ctx context.Context, r backend.Ref, kind backend.Kind) error {
	err := s.at(ctx, "remove", r.Path, func(p place) error {
		e, err := p.stat()
		switch {
		case err != nil:
		case kind == backend.Dir:
			s.sweep(p)
			err = unix.Unlinkat(p.fd, p.name, unix.AT_REMOVEDIR)
		case r.Version != "" && r.Version != e.Version:
			err = backend.ErrChanged
		default:
			err = unix.Unlinkat(p.fd, p.name, 0)
		}
		if err != nil {
			return err
		}
		return s.disk.sync(p.dir)
	})
	if absent(err) {
		return nil
	}
	return err
}
