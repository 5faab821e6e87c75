// Package disktest is a state folder in memory that can be seen as a crash would leave it.
package disktest

import (
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/mountfs/mountfs/cache/writeback/disk"
)

// Folder is a disk.Folder.
type Folder struct {
	// Capacity is the size of the disk. Holes in files take none of it.
	Capacity int64
	// Before, unless nil, is called ahead of each change or sync, which its error prevents.
	Before func() error

	mu       sync.Mutex // guards the rest, and every file
	names    map[string]*file
	durable  map[string]*file
	unsynced []naming
}

// naming gives a file the name to, and takes away the name from. Either may be empty.
type naming struct {
	from, to string
	file     *file
}

func (n naming) apply(names map[string]*file) {
	delete(names, n.from)
	if n.to != "" {
		names[n.to] = n.file
	}
}

// file is the writes that it has had, of which the first few are synced.
type file struct {
	folder *Folder
	writes []write
	synced int
	size   int64
	used   int64
}

type write struct {
	off  int64
	data []byte
}

// New returns an empty folder on a large disk.
func New() *Folder {
	return &Folder{Capacity: 1 << 40, names: map[string]*file{}, durable: map[string]*file{}}
}

// AfterKill returns the folder as the next process finds it. What was not synced still is not.
func (d *Folder) AfterKill() *Folder {
	d.mu.Lock()
	defer d.mu.Unlock()
	next, twins := New(), map[*file]*file{nil: nil}
	twin := func(f *file) *file {
		if _, made := twins[f]; !made {
			twins[f] = &file{folder: next, writes: slices.Clip(f.writes), synced: f.synced, size: f.size, used: f.used}
		}
		return twins[f]
	}
	next.Capacity = d.Capacity
	for name, f := range d.names {
		next.names[name] = twin(f)
	}
	for name, f := range d.durable {
		next.durable[name] = twin(f)
	}
	for _, n := range d.unsynced {
		next.unsynced = append(next.unsynced, naming{n.from, n.to, twin(n.file)})
	}
	return next
}

// AfterPowerCut returns the folder with a random choice of what was not synced: some lost, some torn, some whole.
func (d *Folder) AfterPowerCut(random *rand.Rand) *Folder {
	d.mu.Lock()
	defer d.mu.Unlock()
	next, names, keep := New(), maps.Clone(d.durable), random.Float64()*1.2
	next.Capacity = d.Capacity
	for _, n := range d.unsynced {
		if random.Float64() < keep {
			n.apply(names)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		f, kept := names[name], &file{folder: next}
		for i, w := range f.writes {
			if i >= f.synced && random.Float64() >= keep {
				w.data = w.data[:random.IntN(2)*random.IntN(len(w.data)+1)]
			}
			kept.add(w)
		}
		kept.synced = len(kept.writes)
		next.names[name], next.durable[name] = kept, kept
	}
	return next
}

func (d *Folder) change(apply func() error) error {
	if d.Before != nil {
		if err := d.Before(); err != nil {
			return err
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return apply()
}

func (d *Folder) rename(from, to string, f *file) error {
	return d.change(func() error {
		if f == nil {
			if f = d.names[from]; f == nil {
				return fs.ErrNotExist
			}
		}
		n := naming{from, to, f}
		n.apply(d.names)
		d.unsynced = append(d.unsynced, n)
		return nil
	})
}

// Create implements disk.Folder.
func (d *Folder) Create(name string) (disk.File, error) {
	f := &file{folder: d}
	return f, d.rename("", name, f)
}

// Rename implements disk.Folder.
func (d *Folder) Rename(from, to string) error { return d.rename(from, to, nil) }

// Remove implements disk.Folder.
func (d *Folder) Remove(name string) error { return d.rename(name, "", nil) }

// Open implements disk.Folder.
func (d *Folder) Open(name string) (disk.File, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if f := d.names[name]; f != nil {
		return f, nil
	}
	return nil, fs.ErrNotExist
}

// Names implements disk.Folder.
func (d *Folder) Names() ([]string, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Sorted(maps.Keys(d.names)), nil
}

// Sync implements disk.Folder.
func (d *Folder) Sync() error {
	return d.change(func() error {
		d.durable, d.unsynced = maps.Clone(d.names), nil
		return nil
	})
}

// Space implements disk.Folder. Like the reserve of a real disk, what is left is room enough for the journal.
func (d *Folder) Space() (free, total int64, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	free = d.Capacity
	for name, f := range d.names {
		if name != "journal" {
			free -= f.used
		}
	}
	return free, d.Capacity, nil
}

// Close implements disk.Folder.
func (d *Folder) Close() error { return nil }

func (f *file) add(w write) {
	if len(w.data) > 0 {
		f.writes = append(f.writes, w)
		f.size, f.used = max(f.size, w.off+int64(len(w.data))), f.used+int64(len(w.data))
	}
}

func (f *file) WriteAt(p []byte, off int64) (int, error) {
	return len(p), f.folder.change(func() error {
		f.add(write{off, slices.Clone(p)})
		return nil
	})
}

func (f *file) ReadAt(p []byte, off int64) (n int, err error) {
	f.folder.mu.Lock()
	defer f.folder.mu.Unlock()
	if n = int(min(int64(len(p)), max(f.size-off, 0))); n < len(p) {
		err = io.EOF
	}
	clear(p)
	for _, w := range f.writes {
		if lo, hi := max(off, w.off), min(off+int64(n), w.off+int64(len(w.data))); lo < hi {
			copy(p[lo-off:hi-off], w.data[lo-w.off:])
		}
	}
	return n, err
}

func (f *file) Size() (int64, error) {
	f.folder.mu.Lock()
	defer f.folder.mu.Unlock()
	return f.size, nil
}

func (f *file) Sync() error {
	return f.folder.change(func() error {
		f.synced = len(f.writes)
		return nil
	})
}

func (f *file) Close() error { return nil }
