// Package local is a directory of this machine as a store.
//
// No path leads outside the directory, whatever symlinks it holds. A file is written under a hidden name and then
// renamed, and every change is on the disk when its call returns. Sockets, pipes and devices are not shown.
// An owner that the process may not give is left out: the entry that a call returns says what was kept.
package local

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/sys/unix"

	"github.com/mountfs/mountfs/backend"
)

// Site is the backend.Address.Site of every local store.
const Site = "file"

// Store is a backend.Store on a local directory.
type Store struct {
	root   *os.Root
	disk   *flusher
	path   string                       // absolute, and free of symlinks
	prefix string                       // of the names of this store's drafts
	swept  *lru.Cache[string, struct{}] // directories that hold no abandoned drafts

	special func(path string)

	mu      sync.Mutex // guards uploads
	uploads map[backend.UploadID]*openDraft
}

var _ backend.Store = (*Store)(nil)

// Open returns the store whose root is that directory, which must exist.
func Open(root string) (*Store, error) {
	path, err := filepath.Abs(root)
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	if err != nil {
		return nil, err
	}
	s := &Store{path: path, disk: newFlusher(path), prefix: draftPrefix + rand.Text()[:10] + "-", uploads: map[backend.UploadID]*openDraft{}}
	if s.swept, err = lru.New[string, struct{}](4096); err != nil {
		return nil, err
	}
	if s.root, err = os.OpenRoot(path + "/."); err != nil { // with the dot, anything but a directory is ENOTDIR
		return nil, s.describe("open", "", err)
	}
	return s, nil
}

// OnSpecial has report told of each socket, pipe and device that a listing leaves out. It must precede all calls.
func (s *Store) OnSpecial(report func(path string)) { s.special = report }

// Caps implements backend.Store.
func (s *Store) Caps(string) backend.Caps {
	return backend.Caps{
		Rename: true, Append: true, OrderedParts: true, WeakConditions: true,
		MaxPart: math.MaxInt64, MaxParts: math.MaxInt32, MaxSize: math.MaxInt64,
		Concurrency: 256, // so many calls wait for the disk together, and share its flushes
		TimeGrain:   time.Nanosecond,
	}
}

// Locate implements backend.Store.
func (s *Store) Locate(path string) backend.Address {
	return backend.Address{Site: Site, Path: filepath.Join(s.path, path)}
}

// Validate implements backend.Store.
func (s *Store) Validate(e backend.Entry) error {
	err := checkPath(e.Path)
	switch _, name := backend.Split(e.Path); {
	case err != nil:
	case len(name) > unix.NAME_MAX, e.Kind == backend.Symlink && e.Size >= unix.PathMax:
		err = unix.ENAMETOOLONG
	case isDraft(name):
		err = unix.EINVAL
	}
	return s.describe("store", e.Path, err)
}

// Check implements backend.Store. Both a write and a removal change the directory, not the file.
func (s *Store) Check(ctx context.Context, path string, _ backend.Access) error {
	return s.at(ctx, "check", path, func(p place) error {
		return unix.Faccessat(p.fd, ".", unix.W_OK|unix.X_OK, unix.AT_EACCESS)
	})
}

// Space implements backend.Store.
func (s *Store) Space(ctx context.Context, _ string) (backend.Space, error) {
	var st unix.Statfs_t
	err := s.at(ctx, "measure", "", func(p place) error { return unix.Fstatfs(p.fd, &st) })
	unit := int64(st.Frsize) //nolint:unconvert // 32 bits on some machines
	return backend.Space{Total: int64(st.Blocks) * unit, Free: int64(st.Bavail) * unit}, err
}

// Close implements backend.Store.
func (s *Store) Close() error { return s.root.Close() }

// A place is a name in an open directory. System calls are made on the two, and never follow the name.
type place struct {
	dir  *os.File
	fd   int // dir's
	name string
	path string // in the store
}

func checkPath(path string) error {
	for name := range strings.SplitSeq(path, "/") {
		if name == "" && path != "" || name == "." || name == ".." || strings.Contains(name, "\x00") {
			return unix.EINVAL
		}
	}
	return nil
}

// openDir opens a directory, for the places in it.
func (s *Store) openDir(ctx context.Context, path string) (place, error) {
	if err := errors.Join(ctx.Err(), checkPath(path)); err != nil {
		return place{}, err
	}
	dir, err := s.root.OpenFile(backend.Join(".", path), unix.O_DIRECTORY|unix.O_NONBLOCK, 0)
	if err != nil {
		return place{}, err
	}
	return place{dir: dir, fd: int(dir.Fd()), name: ".", path: path}, nil
}

// child returns the place of name in p, which openDir returned.
func (p place) child(name string) place {
	p.name, p.path = name, backend.Join(p.path, name)
	return p
}

// sibling returns another place in p's directory.
func (p place) sibling(name string) place {
	p.name = name
	return p
}

// open opens the directory of path. The caller closes it.
func (s *Store) open(ctx context.Context, path string) (place, error) {
	if err := checkPath(path); err != nil {
		return place{}, err
	}
	dir, name := backend.Split(path)
	p, err := s.openDir(ctx, dir)
	if err != nil || path == "" {
		return p, err
	}
	return p.child(name), nil
}

// at calls use with the place of path.
func (s *Store) at(ctx context.Context, op, path string, use func(place) error) error {
	p, err := s.open(ctx, path)
	if err == nil {
		defer p.dir.Close()
		err = use(p)
	}
	return s.describe(op, path, err)
}

// change is at for a call that makes an entry. It returns once the directory is on the disk.
func (s *Store) change(ctx context.Context, op, path string, apply func(place) error) (e backend.Entry, err error) {
	err = s.at(ctx, op, path, func(p place) error {
		if err := apply(p); err != nil {
			return err
		}
		if e, err = p.stat(); err != nil {
			return err
		}
		return s.disk.sync(p.dir)
	})
	return e, err
}

// describe puts the operation and the whole path in front of err.
func (s *Store) describe(op, path string, err error) error {
	if err == nil {
		return nil
	}
	if inner, ok := errors.AsType[*fs.PathError](err); ok {
		err = inner.Err
	}
	return fmt.Errorf("%s %q: %w", op, s.Locate(path).Path, err)
}

func (p place) open(flags int, mode uint32) (*os.File, error) {
	// O_NONBLOCK keeps a pipe that took a file's place from blocking the call.
	fd, err := unix.Openat(p.fd, p.name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC|unix.O_NONBLOCK, mode)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), p.name), nil
}
