// Package storetest is the conformance suite that every writable store passes.
//
// What it expects of a store follows from the store's Caps alone.
package storetest

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"math/rand/v2"
	"testing"

	"github.com/mountfs/mountfs/backend"
)

// Run tests the stores that open returns, each of which must be empty.
func Run(t *testing.T, open func(t *testing.T) backend.Store) {
	t.Helper()
	for _, test := range []struct {
		name string
		run  func(suite)
	}{
		{"PutAndRead", suite.putAndRead},
		{"Missing", suite.missing},
		{"Conditions", suite.conditions},
		{"ReadIsPinned", suite.readIsPinned},
		{"FailingBody", suite.failingBody},
		{"Cancelled", suite.cancelled},
		{"OddNames", suite.oddNames},
		{"Attrs", suite.attrs},
		{"Xattrs", suite.xattrs},
		{"Symlink", suite.symlink},
		{"Directories", suite.directories},
		{"Remove", suite.remove},
		{"List", suite.list},
		{"ListDeep", suite.listDeep},
		{"Upload", suite.upload},
		{"UploadCondition", suite.uploadCondition},
		{"Abort", suite.abort},
		{"Copy", suite.copy},
		{"CopyPart", suite.copyPart},
		{"Append", suite.append},
		{"Rename", suite.rename},
		{"CheckLeavesNothing", suite.checkLeavesNothing},
	} {
		t.Run(test.name, func(t *testing.T) {
			store := open(t)
			test.run(suite{T: t, store: store, caps: store.Caps("")})
		})
	}
}

// Body returns data as the body of a write.
func Body(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

// Random returns n bytes that depend on seed alone.
func Random(seed byte, n int64) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // it never fails
	return data
}

// Content returns the bytes of the file at path, or fails the test.
func Content(t testing.TB, s backend.Store, path string) []byte {
	t.Helper()
	e, err := s.Stat(t.Context(), path, backend.File)
	if err != nil {
		t.Fatalf("stat %q: %v", path, err)
	}
	data, err := readRange(t, s, e.Ref, 0, e.Size)
	if err != nil {
		t.Fatalf("read %q: %v", path, err)
	}
	return data
}

func readRange(t testing.TB, s backend.Store, r backend.Ref, off, n int64) ([]byte, error) {
	body, err := s.Read(t.Context(), r, off, n)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(body)
	return data, errors.Join(err, body.Close())
}

// suite is one test of one store.
type suite struct {
	*testing.T
	store backend.Store
	caps  backend.Caps
}

func (s suite) ok(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

// fails checks that err is one of those wanted.
func (s suite) fails(what string, err error, wanted ...error) {
	s.Helper()
	for _, want := range wanted {
		if errors.Is(err, want) {
			return
		}
	}
	s.Errorf("%s: got %v, want one of %v", what, err, wanted)
}

// stored checks that a change succeeded and that the entry it returned is what Stat now says.
func (s suite) stored(e backend.Entry, err error) backend.Entry {
	s.Helper()
	s.ok(err)
	now := s.stat(e.Path, e.Kind)
	if now.Kind != e.Kind || e.Kind != backend.Dir && (e.Version == "" || now.Version != e.Version || now.Size != e.Size) {
		s.Fatalf("a change returned %+v, but Stat says %+v", e, now)
	}
	return e
}

func (s suite) stat(path string, kind backend.Kind) backend.Entry {
	s.Helper()
	e, err := s.store.Stat(s.Context(), path, kind)
	s.ok(err)
	if e.Path != path {
		s.Fatalf("Stat(%q) describes %q", path, e.Path)
	}
	return e
}

func (s suite) write(t backend.Target, data string) (backend.Entry, error) {
	return s.store.Put(s.Context(), t, Body([]byte(data)))
}

func (s suite) put(path, data string) backend.Entry {
	s.Helper()
	return s.stored(s.write(backend.Target{Path: path, If: backend.Any()}, data))
}

func (s suite) mkdir(path string) {
	s.Helper()
	s.stored(s.store.Mkdir(s.Context(), path, nil))
}

func (s suite) holds(path, want string) {
	s.Helper()
	if got := string(Content(s, s.store, path)); got != want {
		s.Errorf("%q holds %d bytes, %.40q; want %d, %.40q", path, len(got), got, len(want), want)
	}
}

func (s suite) absent(path string, kind backend.Kind) {
	s.Helper()
	_, err := s.store.Stat(s.Context(), path, kind)
	s.fails("stat of "+path, err, fs.ErrNotExist)
}
