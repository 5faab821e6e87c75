// Package stage holds written bytes in the state folder until they are stored.
//
// Bytes go into chunks, which many files pack into shared segments, so a small file costs one write and no
// inode. A chunk's bytes never change and are checked on every read. A segment is deleted once nothing holds
// a chunk of it, and is never used again: a reader that comes too late gets an error, not other bytes.
package stage

import (
	"errors"
	"fmt"
	"hash/crc32"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/mountfs/mountfs/cache/writeback/disk"
)

// MaxChunk is the most that a chunk holds, and so the most that is read to check one byte.
const MaxChunk = 128 << 10

const (
	segmentPrefix = "data."
	segmentMagic  = "mountfs data 1\n"
	dataStart     = 4096 // chunks start on a page of their own
	reservedShare = 20   // the last twentieth of the disk is left alone
)

var (
	errFull    = fmt.Errorf("the state folder's disk is nearly full: %w", syscall.ENOSPC)
	errTooMany = fmt.Errorf("the state folder holds all that --memory and the limit on open files allow: %w", syscall.ENOSPC)

	// ErrDamaged means that a chunk's bytes are not those that were written.
	ErrDamaged = errors.New("staged data is damaged")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// Area is the staged data of one state folder.
type Area struct {
	folder      disk.Folder
	segmentSize int64
	maxSegments int
	scratch     sync.Pool

	mu       sync.Mutex // guards the rest
	segments map[uint64]*segment
	current  *segment // takes new chunks, and is held meanwhile
	used     int64    // of current
	lastID   uint64
}

type segment struct {
	area  *Area
	id    uint64
	file  disk.File
	holds atomic.Int64
	dirty atomic.Bool // written since its last sync
	named atomic.Bool // its name is durable
}

func segmentName(id uint64) string { return fmt.Sprintf("%s%016x", segmentPrefix, id) }

// Open opens the segments in folder. Nothing holds them yet: the caller retains what it needs before it sweeps.
func Open(folder disk.Folder, segmentSize int64, maxSegments int) (*Area, error) {
	a := &Area{folder: folder, segmentSize: segmentSize, maxSegments: maxSegments, segments: map[uint64]*segment{}}
	a.scratch.New = func() any { return new([MaxChunk]byte) }
	names, err := folder.Names()
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		id, err := strconv.ParseUint(strings.TrimPrefix(name, segmentPrefix), 16, 64)
		if err != nil || name != segmentName(id) {
			continue
		}
		s := &segment{area: a, id: id}
		if s.file, err = folder.Open(name); err != nil {
			return nil, errors.Join(err, a.Close())
		}
		s.dirty.Store(true) // a killed process leaves its writes unsynced
		a.segments[id], a.lastID = s, max(a.lastID, id)
	}
	return a, nil
}

// Empty reports whether the area has no segment.
func (a *Area) Empty() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.segments) == 0
}

// Write stages p, of at most MaxChunk bytes, in a chunk that the caller holds and that can grow to room bytes.
// A full area gives ENOSPC.
func (a *Area) Write(p []byte, room int) (Chunk, error) {
	return a.write(p, min(max(room, len(p)), MaxChunk), false)
}

// Squeeze is Write for a few bytes, which a full area adds to its last segment.
func (a *Area) Squeeze(p []byte) (Chunk, error) { return a.write(p, len(p), true) }

func (a *Area) write(p []byte, room int, squeeze bool) (Chunk, error) {
	s, off, err := a.reserve(int64(room), squeeze)
	if err != nil {
		return Chunk{}, err
	}
	c := Chunk{segment: s, off: off}
	if room > len(p) {
		c.slot = &slot{room: uint32(room)}
	}
	if c, err = c.extend(p); err != nil {
		s.holds.Add(-1)
	}
	return c, err
}

func (a *Area) reserve(n int64, squeeze bool) (*segment, int64, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.current == nil || a.used+n > dataStart+a.segmentSize {
		if err := a.startSegmentLocked(); err != nil && (!squeeze || a.current == nil) {
			return nil, 0, err
		}
	}
	a.current.holds.Add(1)
	a.used += n
	return a.current, a.used - n, nil
}

func (a *Area) startSegmentLocked() error {
	if len(a.segments) >= a.maxSegments {
		return errTooMany
	}
	free, total, err := a.folder.Space()
	if err != nil {
		return err
	}
	if free-a.segmentSize < total/reservedShare {
		return errFull
	}
	a.lastID++
	s := &segment{area: a, id: a.lastID}
	if s.file, err = a.folder.Create(segmentName(s.id)); err != nil {
		return err
	}
	a.segments[s.id] = s
	if _, err := s.file.WriteAt([]byte(segmentMagic), 0); err != nil {
		return err
	}
	a.retireLocked()
	s.holds.Store(1)
	a.current, a.used = s, dataStart
	return nil
}

func (a *Area) retireLocked() {
	if a.current != nil {
		a.current.holds.Add(-1)
		a.current = nil
	}
}

// Garbage is segments that nothing holds. They stay so.
type Garbage struct{ segments []*segment }

// Empty reports whether there is nothing to delete.
func (g Garbage) Empty() bool { return len(g.segments) == 0 }

// Unheld returns the segments that can be deleted.
func (a *Area) Unheld() Garbage {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.current != nil && a.current.holds.Load() == 1 {
		a.retireLocked()
	}
	var g Garbage
	for _, id := range slices.Sorted(maps.Keys(a.segments)) {
		if s := a.segments[id]; s.holds.Load() == 0 {
			g.segments = append(g.segments, s)
		}
	}
	return g
}

// Sync makes chunks durable, which were all written before the call. It must not overlap another Sync or a Delete.
func (a *Area) Sync(chunks iter.Seq[Chunk]) error {
	unnamed, seen := false, map[*segment]bool{}
	for c := range chunks {
		s := c.segment
		if !seen[s] && s.dirty.Swap(false) {
			if err := s.file.Sync(); err != nil {
				return fmt.Errorf("sync staged data: %w", err)
			}
		}
		seen[s] = true
		unnamed = !s.named.Swap(true) || unnamed
	}
	if unnamed {
		return a.folder.Sync()
	}
	return nil
}

// Delete deletes what Unheld returned.
func (a *Area) Delete(g Garbage) error {
	var errs []error
	for _, s := range g.segments {
		errs = append(errs, a.folder.Remove(segmentName(s.id)), s.file.Close())
		a.mu.Lock()
		delete(a.segments, s.id)
		a.mu.Unlock()
	}
	return errors.Join(errs...)
}

// Close closes the segments and leaves them on disk.
func (a *Area) Close() error {
	a.mu.Lock()
	defer a.mu.Unlock()
	var errs []error
	for _, s := range a.segments {
		errs = append(errs, s.file.Close())
	}
	return errors.Join(errs...)
}
