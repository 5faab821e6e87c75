package disk

import (
	"bytes"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

func open(t testing.TB, dir string, limit int64) *Cache {
	c, err := Open(dir, limit)
	must(t, err)
	return c
}

func must(t testing.TB, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

func content(key Key, n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8(key).Read(data)
	return data
}

// held returns how much of the n bytes written under key can be read, and fails if any of that is wrong.
func held(t testing.TB, c *Cache, key Key, n int) int {
	buf := make([]byte, n)
	got := c.Read(key, 0, buf)
	if !bytes.Equal(buf[:got], content(key, n)[:got]) {
		t.Errorf("wrong bytes for key %x", key[:2])
	}
	return got
}

// measure returns the space that the cache's files take, and fails if others could read any.
func measure(t *testing.T, c *Cache) (size int64) {
	must(t, filepath.WalkDir(c.dir, func(path string, entry fs.DirEntry, err error) error {
		var st unix.Stat_t
		if err := errors.Join(err, unix.Lstat(path, &st)); err != nil {
			return err
		}
		if st.Mode&0o077 != 0 {
			t.Errorf("%s has mode %o", path, st.Mode)
		}
		if !entry.IsDir() {
			size += st.Blocks * 512
		}
		return nil
	}))
	return size
}

func TestTwoMountsShareOnePrivateBoundedFolder(t *testing.T) {
	const limit, size = 4 << 20, 100_000
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, folderName), 0o755))
	var mounts sync.WaitGroup
	for range 2 {
		c := open(t, dir, limit)
		mounts.Go(func() {
			for i := range 200 {
				key := Key{byte(i)}
				if err := c.Write(key, 0, content(key, size)); err != nil {
					t.Error(err)
				}
				held(t, c, Key{byte(i / 2)}, size)
			}
		})
	}
	mounts.Wait()
	c := open(t, dir, limit)
	if used := measure(t, c); used > limit || used < limit/4 || held(t, c, Key{199}, size) != size {
		t.Errorf("%d bytes of %d are used, or the last file is gone", used, limit)
	}
}

func TestWhatWasReadLatelyStays(t *testing.T) {
	const size = 100_000
	c := open(t, t.TempDir(), 1<<20)
	for i := range 12 {
		key := Key{byte(i)}
		must(t, c.Write(key, 0, content(key, size)))
		must(t, os.Chtimes(c.path(key, 0), time.Time{}, time.Unix(int64(i), 0)))
		held(t, c, Key{0}, size)
	}
	if held(t, c, Key{0}, size) != size || held(t, c, Key{1}, size) != 0 {
		t.Error("the file that was read must outlast the one that was not")
	}
}

func TestLostLedgerIsCountedAgain(t *testing.T) {
	const limit = 1 << 20
	c := open(t, t.TempDir(), limit)
	for i := range 30 {
		must(t, os.WriteFile(filepath.Join(c.dir, ledgerName), formatLedger(0)[1:], 0o600))
		must(t, c.Write(Key{byte(i)}, 0, make([]byte, 100_000)))
	}
	if used := measure(t, c); used > limit {
		t.Errorf("%d bytes are used", used)
	}
	if err := c.Write(Key{}, 0, make([]byte, limit)); !errors.Is(err, ErrFull) {
		t.Errorf("a write past the limit gave %v", err)
	}
}

func TestFolderMayBeDeletedInUse(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "cache")
	c := open(t, dir, 0)
	must(t, os.RemoveAll(dir))
	must(t, c.Write(Key{}, 0, content(Key{}, 10)))
	if held(t, c, Key{}, 10) != 10 {
		t.Error("the bytes were not kept")
	}
}

func TestPagesOfAnotherKeyOrPlaceAreRefused(t *testing.T) {
	c := open(t, t.TempDir(), 0)
	must(t, c.Write(Key{0, 1}, 0, content(Key{0, 1}, PageSize)))
	must(t, os.Link(c.path(Key{0, 1}, 0), c.path(Key{0, 2}, 0)))
	must(t, os.Link(c.path(Key{0, 1}, 0), c.path(Key{0, 1}, SpanSize)))
	if buf := make([]byte, PageSize); c.Read(Key{0, 2}, 0, buf)+c.Read(Key{0, 1}, SpanSize, buf) > 0 {
		t.Error("they were served")
	}
}

// FuzzSpan writes any bytes over a span's file, and cuts it.
func FuzzSpan(f *testing.F) {
	const size = 2*PageSize + 5
	f.Add([]byte{}, uint32(0), uint32(headerSize+size))
	f.Add([]byte{1, 2, 3, 4}, uint32(sumsAt+sumSize), uint32(headerSize+PageSize))
	f.Add([]byte("mountfs blocks 2\n"), uint32(0), uint32(1<<17))
	c := open(f, f.TempDir(), 1<<20)
	f.Fuzz(func(t *testing.T, damage []byte, at, length uint32) {
		must(t, c.Write(Key{}, 0, content(Key{}, size)))
		file, err := os.OpenFile(c.path(Key{}, 0), os.O_WRONLY, 0)
		must(t, err)
		_, err = file.WriteAt(damage, int64(at%(headerSize+size)))
		must(t, errors.Join(err, file.Truncate(int64(length%(1<<18))), file.Close()))
		held(t, c, Key{}, size)
	})
}

func FuzzLedger(f *testing.F) {
	f.Add(formatLedger(1 << 40))
	f.Add(formatLedger(-1))
	f.Fuzz(func(t *testing.T, record []byte) {
		if used, ok := parseLedger(record); ok && (used < 0 || !bytes.HasPrefix(record, formatLedger(used))) {
			t.Errorf("%q was read as %d", record, used)
		}
	})
}
