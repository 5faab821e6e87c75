package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"sort"
	"sync/atomic"

	"github.com/mountfs/mountfs/backend"
)

// Range is Len bytes from Off.
type Range struct{ Off, Len int64 }

// End returns the offset that follows r.
func (r Range) End() int64 { return r.Off + r.Len }

func between(off, end int64) Range { return Range{off, end - off} }

// Source is a file's bytes: Local's inside Patches, and elsewhere Base's, both at the file's own offsets.
// Patches must cover whatever lies past the end of Base.
type Source struct {
	Size int64
	// Local is read concurrently, in order within a part, and more than once.
	Local   io.ReaderAt
	Patches []Range       // sorted and disjoint
	From    backend.Store // nil if there is no Base
	Base    backend.Entry // with its true size, also when the file is now shorter
}

// Local returns the source whose bytes are all r's.
func Local(r io.ReaderAt, size int64) Source {
	return Source{Size: size, Local: r, Patches: []Range{{0, size}}}
}

// Stored returns the source whose bytes are all those of e, a file in s.
func Stored(s backend.Store, e backend.Entry) Source {
	return Source{Size: e.Size, From: s, Base: e}
}

// content is a Source that was checked and indexed.
type content struct {
	Source
	kept  []Range // what Patches leave to Base
	local *watchedReader
}

func newContent(s Source) (*content, error) {
	if s.From == nil || s.Base.Path == "" && s.Base.Version == "" {
		s.From, s.Base = nil, backend.Entry{}
	}
	c := &content{Source: s, kept: without(s.Size, s.Patches), local: &watchedReader{ReaderAt: s.Local}}
	if n := len(c.kept); n > 0 && c.kept[n-1].End() > s.Base.Size {
		return nil, fmt.Errorf("the bytes before %d are neither patched nor in the base: %w", c.kept[n-1].End(), fs.ErrInvalid)
	}
	return c, nil
}

// without returns what remains of the first size bytes when the sorted ranges are taken out.
func without(size int64, ranges []Range) []Range {
	var rest []Range
	var pos int64
	for _, r := range ranges {
		if r.Len == 0 || r.Off >= size {
			continue
		}
		if r.Off > pos {
			rest = append(rest, between(pos, r.Off))
		}
		pos = max(pos, r.End())
	}
	if pos < size {
		rest = append(rest, between(pos, size))
	}
	return rest
}

// overlap returns the pieces of the sorted ranges that lie inside r.
func overlap(ranges []Range, r Range) []Range {
	var pieces []Range
	first := sort.Search(len(ranges), func(i int) bool { return ranges[i].End() > r.Off })
	for _, next := range ranges[first:] {
		if next.Off >= r.End() {
			break
		}
		if piece := between(max(next.Off, r.Off), min(next.End(), r.End())); piece.Len > 0 {
			pieces = append(pieces, piece)
		}
	}
	return pieces
}

func covers(ranges []Range, r Range) bool {
	pieces := overlap(ranges, r)
	return len(pieces) == 1 && pieces[0] == r
}

// keepsBase reports whether the file starts with all of Base, and holds nothing else of it.
func (c *content) keepsBase() bool {
	return c.From != nil && (c.Base.Size == 0 || covers(c.kept, Range{0, c.Base.Size}))
}

func (c *content) unpatched() bool { return c.keepsBase() && c.Size == c.Base.Size }

func (c *content) origin() backend.Origin { return backend.OriginOf(c.From, c.Base) }

// buffered returns how much memory it takes to send r.
func (c *content) buffered(r Range) int64 {
	if len(overlap(c.kept, r)) == 0 {
		return 0
	}
	return r.Len
}

// fill reads the bytes at off into p, with one request however many patches lie between.
func (c *content) fill(ctx context.Context, p []byte, off int64) error {
	r := Range{off, int64(len(p))}
	if kept := overlap(c.kept, r); len(kept) > 0 {
		first, end := kept[0].Off, kept[len(kept)-1].End()
		if err := readStored(ctx, c.From, c.Base.Ref, p[first-off:end-off], first); err != nil {
			return blameSource(err)
		}
	}
	for _, patch := range overlap(c.Patches, r) {
		if _, err := c.local.ReadAt(p[patch.Off-off:patch.End()-off], patch.Off); err != nil {
			return err
		}
	}
	return nil
}

func readStored(ctx context.Context, s backend.Store, r backend.Ref, p []byte, off int64) error {
	body, err := s.Read(ctx, r, off, int64(len(p)))
	if err != nil {
		return err
	}
	// Not io.ReadFull, which drops an error that comes with the last bytes, such as a failed checksum.
	for len(p) > 0 && err == nil {
		var n int
		n, err = body.Read(p)
		p = p[n:]
	}
	_ = body.Close() // it can say nothing about bytes that were read
	switch {
	case !errors.Is(err, io.EOF):
		return err
	case len(p) > 0:
		return fmt.Errorf("read %q: %w", r.Path, io.ErrUnexpectedEOF)
	}
	return nil
}

// blameSource turns an error that says "not that version" into ErrSourceChanged.
func blameSource(err error) error {
	if errors.Is(err, backend.ErrChanged) || errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w (%s)", ErrSourceChanged, err.Error())
	}
	return err
}

// watchedReader remembers its first failure, which a store would report as one of its own.
type watchedReader struct {
	io.ReaderAt
	failure atomic.Pointer[error]
}

func (w *watchedReader) ReadAt(p []byte, off int64) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	n, err := w.ReaderAt.ReadAt(p, off)
	if err == nil || errors.Is(err, io.EOF) && n == len(p) {
		return n, nil
	}
	if errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	w.failure.CompareAndSwap(nil, &err)
	return n, err
}

// cause returns the reader's own error in place of err, if it has failed.
func (w *watchedReader) cause(err error) error {
	if failure := w.failure.Load(); err != nil && failure != nil {
		return *failure
	}
	return err
}
