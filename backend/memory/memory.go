// Package memory is a store held in memory, for tests that inject faults or count calls.
//
// A flat one behaves like S3: it holds keys, its listings carry no attributes, it copies on the server, and a
// version depends on the bytes alone. The other kind behaves like HDFS: it has real directories, rename and
// append, takes parts in order, keeps a token only for an upload, and changes a version with the mtime.
//
// Every change is atomic. Stored bytes are never modified, so snapshots and readers share them.
package memory

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/tidwall/btree"

	"github.com/mountfs/mountfs/backend"
)

// Options shape a store. A limit left at zero is S3's, or on a store that is not flat as good as none.
type Options struct {
	Flat       bool
	EqualParts bool
	PageSize   int
	MinPart    int64
	MaxPart    int64
	MaxParts   int
	MaxSize    int64
	MaxCopy    int64
	// Latency is added to each call, half before it takes effect and half after.
	Latency time.Duration
}

// Store is a backend.Store in memory.
type Store struct {
	caps     backend.Caps
	pageSize int
	latency  time.Duration

	mu      sync.Mutex // guards the fields below, and every upload's parts
	objects btree.Map[string, object]
	uploads map[backend.UploadID]*upload
	serial  int
	hooks   Hooks
	calls   map[Op]int
}

var _ backend.Store = (*Store)(nil)

// New returns an empty store.
func New(o Options) *Store {
	s := &Store{
		caps: backend.Caps{
			Flat: o.Flat, Rename: !o.Flat, Append: !o.Flat, OrderedParts: !o.Flat, EqualParts: o.EqualParts,
			MinPart: o.MinPart, MaxPart: cmp.Or(o.MaxPart, 5<<30), MaxParts: cmp.Or(o.MaxParts, 10000),
			Concurrency: 256, TimeGrain: time.Nanosecond,
		},
		pageSize: cmp.Or(o.PageSize, 1000),
		latency:  o.Latency,
		uploads:  map[backend.UploadID]*upload{},
		calls:    map[Op]int{},
	}
	s.caps.MaxSize = cmp.Or(o.MaxSize, min(5<<40, s.caps.MaxPart*int64(s.caps.MaxParts)))
	if o.Flat {
		s.caps.MinPart = cmp.Or(o.MinPart, min(5<<20, s.caps.MaxPart))
		s.caps.MaxCopy = cmp.Or(o.MaxCopy, 5<<30)
	} else {
		s.saveLocked("", s.newObjectLocked(backend.Dir, nil, nil))
	}
	return s
}

// Caps implements backend.Store.
func (s *Store) Caps(string) backend.Caps { return s.caps }

// Locate implements backend.Store. Each store is a site of its own.
func (s *Store) Locate(path string) backend.Address {
	return backend.Address{Site: fmt.Sprintf("memory %p", s), Path: path}
}

// Validate implements backend.Store.
func (s *Store) Validate(e backend.Entry) error {
	const maxKey = 1024
	switch {
	case len(e.Path) > maxKey:
		return fmt.Errorf("%q: %w", e.Path, syscall.ENAMETOOLONG)
	case e.Size > s.caps.MaxSize:
		return fmt.Errorf("%q: %w", e.Path, syscall.EFBIG)
	}
	return nil
}

// Check implements backend.Store. It allows whatever the hooks allow.
func (s *Store) Check(ctx context.Context, path string, access backend.Access) error {
	return s.do(ctx, Call{Op: Check, Path: path, Access: access}, func() error { return nil })
}

// Space implements backend.Store.
func (s *Store) Space(context.Context, string) (backend.Space, error) {
	return backend.Space{Total: 1 << 50, Free: 1 << 50}, nil
}

// Close implements backend.Store. The store stays usable, as a server outlives its clients.
func (s *Store) Close() error { return nil }

// Object is an entry, with all its attributes, and its bytes. The bytes must not be modified.
type Object struct {
	backend.Entry
	Data []byte
}

// Snapshot is what a store held at one moment.
type Snapshot struct {
	Files   map[string]Object // files and symlinks, by path
	Dirs    map[string]Object // by path: neither the root nor directories that keys merely imply
	Uploads []backend.UploadID
}

// Snapshot returns what the store holds. It is not a call: hooks may use it.
func (s *Store) Snapshot() Snapshot {
	s.mu.Lock()
	defer s.mu.Unlock()
	snap := Snapshot{Files: map[string]Object{}, Dirs: map[string]Object{}}
	for key, o := range s.objects.Scan {
		switch path := s.pathOf(key); {
		case o.kind != backend.Dir:
			snap.Files[path] = Object{o.whole(path), o.data}
		case path != "":
			snap.Dirs[path] = Object{Entry: o.whole(path)}
		}
	}
	snap.Uploads = slices.SortedFunc(maps.Keys(s.uploads), func(a, b backend.UploadID) int {
		return cmp.Compare(a.Handle, b.Handle)
	})
	return snap
}

// Seed stores a file as another tool would: with no call, condition or token, making the parents that it needs.
// On a flat store key is taken as it stands, so it may end in a slash or hold names that a path cannot.
func (s *Store) Seed(key string, data []byte, attrs *backend.Attrs) backend.Entry {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.caps.Flat {
		path, kind := parseKey(key)
		o := s.newObjectLocked(kind, slices.Clone(data), attrs)
		s.objects.Set(key, o)
		return s.entry(path, o)
	}
	for dir := backend.Parent(key); dir != ""; dir = backend.Parent(dir) {
		if _, ok := s.findLocked(dir, backend.Dir); !ok {
			s.saveLocked(dir, s.newObjectLocked(backend.Dir, nil, nil))
		}
	}
	return s.saveLocked(key, s.newObjectLocked(backend.File, slices.Clone(data), attrs))
}
