package local

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountfs/mountfs/backend"
)

const pageSize = 1000

var errSpecial = fmt.Errorf("%w (it is a socket, pipe or device)", fs.ErrNotExist)

// identity starts every version of one file, however it is changed in place.
func identity(st *unix.Stat_t) string { return strconv.FormatUint(st.Ino, 36) + "-" }

// versionOf leaves out the ctime, which a rename or a chmod changes.
func versionOf(st *unix.Stat_t) backend.Version {
	return backend.Version(identity(st) + strconv.FormatInt(st.Mtim.Nano(), 36) + "-" + strconv.FormatInt(st.Size, 36))
}

func (p place) stat() (backend.Entry, error) {
	var st unix.Stat_t
	if err := unix.Fstatat(p.fd, p.name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return backend.Entry{}, err
	}
	e := backend.Entry{
		Path: p.path, Version: versionOf(&st),
		Size: st.Size, Modified: time.Unix(st.Ctim.Unix()),
		Attrs: &backend.Attrs{Has: backend.AllFields, Mode: st.Mode & 0o7777, UID: st.Uid, GID: st.Gid, Mtime: time.Unix(st.Mtim.Unix())},
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
	case unix.S_IFLNK:
		e.Kind = backend.Symlink
	case unix.S_IFDIR:
		e.Kind, e.Size = backend.Dir, 0
	default:
		return backend.Entry{}, errSpecial
	}
	return e, nil
}

// pin describes p, or returns ErrChanged unless it is at that version. An empty one matches any.
func (p place) pin(v backend.Version) (backend.Entry, error) {
	e, err := p.stat()
	if v != "" && (absent(err) || err == nil && e.Version != v) {
		return e, backend.ErrChanged
	}
	return e, err
}

func absent(err error) bool { return errors.Is(err, fs.ErrNotExist) }

// Stat implements backend.Store.
func (s *Store) Stat(ctx context.Context, path string, _ backend.Kind) (e backend.Entry, err error) {
	err = s.at(ctx, "stat", path, func(p place) (err error) { e, err = p.stat(); return err })
	return e, err
}

// List implements backend.Store. A directory has no order of its own, so all its names are read at the start.
func (s *Store) List(ctx context.Context, q backend.Query) iter.Seq2[backend.Page, error] {
	return func(yield func(backend.Page, error) bool) {
		if err := s.list(ctx, q, yield); err != nil {
			yield(backend.Page{}, s.describe("list", q.Dir, err))
		}
	}
}

func (s *Store) list(ctx context.Context, q backend.Query, yield func(backend.Page, error) bool) error {
	p, err := s.openDir(ctx, q.Dir)
	if err != nil {
		return err
	}
	defer p.dir.Close()
	names, err := p.dir.Readdirnames(0)
	if err != nil {
		return err
	}
	names = slices.DeleteFunc(names, func(name string) bool { return name <= q.After || isDraft(name) })
	slices.Sort(names)

	limit := min(cmp.Or(q.Limit, pageSize), pageSize)
	items := make([]backend.Item, 0, min(limit, len(names)))
	for _, name := range names {
		e, err := p.child(name).stat()
		if errors.Is(err, errSpecial) && s.special != nil {
			s.special(backend.Join(q.Dir, name))
		}
		if absent(err) {
			continue
		}
		if err := cmp.Or(err, ctx.Err()); err != nil {
			return err
		}
		if len(items) == limit {
			if !yield(backend.Page{Items: items, More: true}, nil) {
				return nil
			}
			items = make([]backend.Item, 0, limit)
		}
		items = append(items, backend.Item{Key: name, Entry: e})
	}
	yield(backend.Page{Items: items}, nil)
	return nil
}

// Read implements backend.Store.
func (s *Store) Read(ctx context.Context, r backend.Ref, off, n int64) (body io.ReadCloser, err error) {
	err = s.at(ctx, "read", r.Path, func(p place) error {
		f, err := p.open(unix.O_RDONLY, 0)
		if errors.Is(err, unix.ELOOP) {
			body, err = p.readLink(r.Version, off, n)
		} else if err == nil {
			body = &pinnedBody{store: s, file: f, ref: r, rest: io.NewSectionReader(f, off, n)}
		}
		return err
	})
	if r.Version != "" && (absent(err) || errors.Is(err, unix.ENOTDIR)) {
		err = s.describe("read", r.Path, backend.ErrChanged)
	}
	return body, err
}

func (p place) readLink(v backend.Version, off, n int64) (io.ReadCloser, error) {
	target := make([]byte, unix.PathMax)
	size, err := unix.Readlinkat(p.fd, p.name, target)
	if _, changed := p.pin(v); changed != nil || err != nil {
		return nil, cmp.Or(changed, err)
	}
	return io.NopCloser(io.NewSectionReader(strings.NewReader(string(target[:size])), off, n)), nil
}

// pinnedBody looks at the version after each read, since a local file can change in place.
type pinnedBody struct {
	store *Store
	file  *os.File
	ref   backend.Ref
	rest  io.Reader
}

func (b *pinnedBody) Read(p []byte) (int, error) {
	n, err := b.rest.Read(p)
	var st unix.Stat_t
	switch failure := unix.Fstat(int(b.file.Fd()), &st); {
	case failure != nil:
		err = failure
	case b.ref.Version != "" && versionOf(&st) != b.ref.Version:
		err = backend.ErrChanged
	case err == nil, errors.Is(err, io.EOF):
		return n, err
	}
	return 0, b.store.describe("read", b.ref.Path, err)
}

func (b *pinnedBody) Close() error { return b.file.Close() }
