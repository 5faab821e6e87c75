package s3block

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"syscall"
	"testing"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/s3"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/internal/demo"
)

// A fixture is a bucket on the demo server: versitygw keeps objects as files, so no key of its can start with a slash.
type fixture struct {
	*testing.T
	config s3.Config
	plain  *s3.Store
	lastID int64
}

func newFixture(t *testing.T) *fixture {
	server, err := demo.Start()
	f := &fixture{T: t}
	f.ok(err)
	t.Cleanup(func() { server.Close() })
	f.config = s3.Config{Bucket: server.Bucket, Endpoint: server.Endpoint, AccessKey: server.AccessKey, SecretKey: server.SecretKey}
	f.plain, err = s3.Open(t.Context(), f.config)
	f.ok(err)
	t.Cleanup(func() { f.plain.Close() })
	return f
}

func (f *fixture) ok(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) put(path string, data []byte) {
	_, err := f.plain.Put(f.Context(), backend.Target{Path: path, If: backend.Any()}, storetest.Body(data))
	f.ok(err)
}

func (f *fixture) dir(path string) { f.put(slash+path, []byte{0}) }

func (f *fixture) file(path string, blocks ...string) {
	data := binary.BigEndian.AppendUint32([]byte{1}, uint32(len(blocks)))
	for _, text := range blocks {
		f.lastID--
		f.put(fmt.Sprint("block_", f.lastID), []byte(text))
		data = binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(data, uint64(f.lastID)), uint64(len(text)))
	}
	f.put(slash+path, data)
}

func (f *fixture) open(dir string) (*Store, error) {
	c := f.config
	c.Prefix = dir
	s, err := Open(f.Context(), c)
	if err == nil {
		f.Cleanup(func() { s.Close() })
	}
	return s, err
}

func (f *fixture) tree() *Store {
	f.dir("/user")
	f.dir("/user/d")
	f.file("/user/d/inner", "x")
	f.file("/user/d.txt", "abc", "", "defg", "hi")
	f.file("/user/empty", "")
	s, err := f.open("user")
	f.ok(err)
	return s
}

func read(t *testing.T, s *Store, r backend.Ref, off, n int64) (string, error) {
	body, err := s.Read(t.Context(), r, off, n)
	if err != nil {
		return "", err
	}
	defer body.Close()
	data, err := io.ReadAll(body)
	return string(data), err
}

func TestListsInodes(t *testing.T) {
	f := newFixture(t)
	s := f.tree()
	for _, limit := range []int{0, 1} {
		var got []string
		for page, err := range s.List(t.Context(), backend.Query{Limit: limit}) {
			f.ok(err)
			for _, item := range page.Items {
				got = append(got, fmt.Sprint(item.Path, " ", item.Kind == backend.Dir, " ", item.Size))
			}
		}
		if want := []string{"d true 0", "d.txt false 9", "empty false 0"}; !slices.Equal(got, want) {
			t.Errorf("listed %q, want %q", got, want)
		}
	}
	for dir, want := range map[string]error{"missing": fs.ErrNotExist, "empty": syscall.ENOTDIR} {
		for _, err := range s.List(t.Context(), backend.Query{Dir: dir}) {
			if !errors.Is(err, want) {
				t.Errorf("listing %s: %v, want %v", dir, err, want)
			}
		}
	}
}

func TestReadsEveryRange(t *testing.T) {
	f := newFixture(t)
	s := f.tree()
	e, err := s.Stat(t.Context(), "d.txt", backend.File)
	f.ok(err)
	const text = "abcdefghi"
	for off := range e.Size + 1 {
		for end := off; end <= e.Size; end++ {
			if got, err := read(t, s, e.Ref, off, end-off); err != nil || got != text[off:end] {
				t.Errorf("bytes %d to %d: %q, %v", off, end, got, err)
			}
		}
	}
}

func TestTellsDamageFromChange(t *testing.T) {
	f := newFixture(t)
	s := f.tree()
	e, err := s.Stat(t.Context(), "d.txt", backend.File)
	f.ok(err)
	f.ok(f.plain.Remove(t.Context(), backend.Ref{Path: "block_-4"}, backend.File))
	if _, err := read(t, s, e.Ref, 0, e.Size); !errors.Is(err, syscall.EIO) {
		t.Errorf("read with a block missing: %v", err)
	}
	f.file("/user/d.txt", "new")
	for range 2 {
		if _, err := read(t, s, e.Ref, 0, e.Size); !errors.Is(err, backend.ErrChanged) {
			t.Errorf("read of a replaced file: %v", err)
		}
		s.inodes.Purge()
	}
}

func TestTellsTheFormats(t *testing.T) {
	f := newFixture(t)
	f.put(slash+"/odd", []byte("a plain object"))
	if _, err := f.open(""); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("a plain bucket passes for blocks: %v", err)
	}
	f = newFixture(t)
	f.tree()
	for dir, want := range map[string]error{"": nil, "nobody": fs.ErrNotExist, "user/empty": syscall.ENOTDIR} {
		if _, err := f.open(dir); !errors.Is(err, want) {
			t.Errorf("Open of %q: %v, want %v", dir, err, want)
		}
	}
}

func FuzzParseInode(f *testing.F) {
	f.Add([]byte{0})
	f.Add(slices.Concat([]byte{1, 0, 0, 0, 2}, bytes.Repeat([]byte{0x7f}, 32)))
	f.Add(slices.Concat([]byte{1, 0, 0, 0, 1}, make([]byte, 16)))
	f.Fuzz(func(t *testing.T, data []byte) {
		n, err := parseInode(data)
		var end int64
		for _, b := range n.blocks {
			if err != nil || b.start != end || b.end < b.start {
				t.Fatalf("%x gives %+v, %v", data, n, err)
			}
			end = b.end
		}
	})
}
