package stage

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"sync/atomic"
)

// Chunk is a run of staged bytes. It is a value: growing a chunk gives a new one, and the old stays valid.
type Chunk struct {
	segment *segment
	slot    *slot // nil if the chunk cannot grow
	off     int64
	size    uint32
	sum     uint32
}

// slot is the room that the versions of a growing chunk share. Only the longest may grow.
type slot struct {
	room uint32
	used atomic.Uint32
}

// Place is what the journal records of a chunk.
type Place struct {
	Segment   uint64
	Off       int64
	Size, Sum uint32
}

// Place returns where c lies.
func (c Chunk) Place() Place { return Place{c.segment.id, c.off, c.size, c.sum} }

// Chunk returns the chunk at p, not yet held. If its segment is missing, reading it fails.
func (a *Area) Chunk(p Place) Chunk {
	a.mu.Lock()
	defer a.mu.Unlock()
	s := a.segments[p.Segment]
	if s == nil {
		s = &segment{area: a, id: p.Segment}
		a.lastID = max(a.lastID, p.Segment)
	}
	return Chunk{segment: s, off: p.Off, size: p.Size, sum: p.Sum}
}

// Size returns the number of bytes in c.
func (c Chunk) Size() int { return int(c.size) }

// Retain adds a hold on c. The caller must know of another.
func (c Chunk) Retain() { c.segment.holds.Add(1) }

// Release drops a hold on c.
func (c Chunk) Release() { c.segment.holds.Add(-1) }

// Grow returns c with as much of p added as it has room for, and how much that was. The hold on c covers the result.
func (c Chunk) Grow(p []byte) (Chunk, int, error) {
	if c.slot == nil || c.slot.used.Load() != c.size || c.size == c.slot.room {
		return c, 0, nil
	}
	p = p[:min(len(p), int(c.slot.room-c.size))]
	grown, err := c.extend(p)
	if err != nil {
		return c, 0, err
	}
	return grown, len(p), nil
}

func (c Chunk) extend(p []byte) (Chunk, error) {
	if _, err := c.segment.file.WriteAt(p, c.off+int64(c.size)); err != nil {
		return Chunk{}, fmt.Errorf("stage data: %w", err)
	}
	c.segment.dirty.Store(true)
	c.size += uint32(len(p))
	c.sum = crc32.Update(c.sum, castagnoli, p)
	if c.slot != nil {
		c.slot.used.Store(c.size)
	}
	return c, nil
}

// Read fills p with the bytes of c from off, having checked all of c.
func (c Chunk) Read(p []byte, off int) error {
	if c.size > MaxChunk || off+len(p) > int(c.size) || c.segment.file == nil {
		return c.damaged()
	}
	whole := p
	if len(p) < int(c.size) {
		scratch, _ := c.segment.area.scratch.Get().(*[MaxChunk]byte)
		defer c.segment.area.scratch.Put(scratch)
		whole = scratch[:c.size]
	}
	if n, err := c.segment.file.ReadAt(whole, c.off); n < len(whole) {
		if errors.Is(err, io.EOF) {
			return c.damaged()
		}
		return fmt.Errorf("read staged data: %w", err)
	}
	if crc32.Checksum(whole, castagnoli) != c.sum {
		return c.damaged()
	}
	if len(p) < len(whole) {
		copy(p, whole[off:])
	}
	return nil
}

// Verify checks the bytes of c.
func (c Chunk) Verify() error { return c.Read(nil, 0) }

func (c Chunk) damaged() error {
	return fmt.Errorf("%w: %s at byte %d", ErrDamaged, segmentName(c.segment.id), c.off)
}
