package tools

import (
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime/debug"
	"testing"

	"golang.org/x/sys/unix"
)

// twins are a file in the mount and one on the local disk, to which the same calls are made.
type twins struct {
	*mount
	random  *rand.Rand
	noise   *rand.ChaCha8
	largest int64
	name    string
	files   [2]*os.File
	step    int
}

func TestRandomCallsMatchALocalFile(t *testing.T) {
	// A small file is edited whole. A large one is patched, and stored in parts.
	for seed, run := range []struct{ largest, calls int }{{256 << 10, scaled(3000, 100_000)}, {24 * mib, scaled(500, 20_000)}} {
		t.Run(fmt.Sprint(run.largest), func(t *testing.T) {
			onBoth(t, func(t *testing.T, m *mount) {
				m.watch()
				defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
				noise := rand.NewChaCha8([32]byte{byte(seed)})
				w := &twins{mount: m, random: rand.New(noise), noise: noise, largest: int64(run.largest), name: "twin"}
				for w.reopen(); w.step < run.calls; w.step++ {
					w.call()
				}
				w.close()
				m.stores(w.name)
				want, err := os.ReadFile(m.local("twin"))
				ok(t, err)
				w.compare("the stored file", 0, m.store.read(w.name), want)
			})
		})
	}
}

func (w *twins) both(call func(f *os.File) error) {
	w.t.Helper()
	for _, f := range w.files {
		if err := call(f); err != nil {
			w.t.Fatalf("step %d: %s: %v", w.step, f.Name(), err)
		}
	}
}

func (w *twins) close() { w.both((*os.File).Close) }

func (w *twins) reopen() {
	local, err := os.OpenFile(w.local("twin"), os.O_RDWR|os.O_CREATE, 0o644)
	ok(w.t, err)
	w.files = [2]*os.File{w.open(w.name, os.O_RDWR|os.O_CREATE), local}
}

func (w *twins) size() int64 {
	var sizes []int64
	w.both(func(f *os.File) error {
		size, err := f.Seek(0, io.SeekEnd)
		sizes = append(sizes, size)
		return err
	})
	if sizes[0] != sizes[1] {
		w.t.Fatalf("step %d: the size is %d, want %d", w.step, sizes[0], sizes[1])
	}
	return sizes[0]
}

func (w *twins) call() {
	off, data := w.random.Int64N(w.largest), make([]byte, 1+w.random.IntN(1<<w.random.IntN(18)))
	_, _ = w.noise.Read(data) // it cannot fail
	switch draw := w.random.IntN(1000); {
	case draw < 300:
		w.both(func(f *os.File) error { _, err := f.WriteAt(data, off); return err })
	case draw < 600:
		w.read(off, len(data))
	case draw < 700:
		w.mapped(off, data, true)
	case draw < 800:
		w.mapped(off, data, false)
	case draw < 860:
		w.both(func(f *os.File) error { return f.Truncate(off) })
	case draw < 880:
		w.both(func(f *os.File) error { return unix.Fallocate(int(f.Fd()), 0, off, int64(len(data))) })
	case draw < 960: // or the kernel would answer most reads itself
		w.both(func(f *os.File) error { return unix.Fadvise(int(f.Fd()), 0, 0, unix.FADV_DONTNEED) })
	case draw < 985:
		w.close()
		w.reopen()
	case draw < 990:
		name := fmt.Sprint("twin", w.step)
		ok(w.t, os.Rename(w.path(w.name), w.path(name)))
		w.name = name
	case draw < 999:
		ok(w.t, w.files[0].Sync())
	default:
		w.close()
		w.afresh()
		w.reopen()
	}
}

func (w *twins) read(off int64, n int) {
	var got [][]byte
	w.both(func(f *os.File) error {
		data, err := io.ReadAll(io.NewSectionReader(f, off, int64(n)))
		got = append(got, data)
		return err
	})
	w.compare("a read", off, got[0], got[1])
}

// mapped reads or writes through a shared mapping, as far as the files reach.
func (w *twins) mapped(off int64, data []byte, write bool) {
	size := w.size()
	if size == 0 {
		return
	}
	off %= size
	skip, n := off%int64(os.Getpagesize()), min(int64(len(data)), size-off)
	var got [][]byte
	w.both(func(f *os.File) error {
		pages, err := unix.Mmap(int(f.Fd()), off-skip, int(skip+n), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
		if err != nil {
			return err
		}
		if write {
			copy(pages[skip:], data)
		}
		got = append(got, bytes.Clone(pages))
		return unix.Munmap(pages)
	})
	w.compare("a mapping", off-skip, got[0], got[1])
}

func (w *twins) compare(what string, off int64, got, want []byte) {
	if bytes.Equal(got, want) {
		return
	}
	i := 0
	for i < min(len(got), len(want)) && got[i] == want[i] {
		i++
	}
	w.t.Fatalf("step %d: %s of %d bytes, want %d, differs at offset %d", w.step, what, len(got), len(want), off+int64(i))
}
