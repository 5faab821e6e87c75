package block

import (
	"math/bits"
	"slices"

	"github.com/mountfs/mountfs/backend"
)

const (
	// SmallFile is the size up to which a file is fetched whole: that takes less time than a second request.
	SmallFile = 1 << 20
	// largeRead is the most that the kernel asks for at once, so such a read is often the start of a longer one.
	largeRead = 128 << 10
	// firstRun is how long that one is taken to be, until the reader has shown.
	firstRun = 1 << 20
	keptRuns = 4
	// disorder is how far from a long stream's end one of its reads may land.
	disorder = 4 << 20

	maxStreams = 32
	minRequest = 1 << 20 // of read-ahead, unless memory is short or the stream is young
	maxWindow  = 1 << 30
	// diskWindow is enough to keep a local disk busy.
	diskWindow = 24 << 20
	// eagerRatio is the window, as a multiple of what has been read, of a file that is read from its start.
	eagerRatio = 4
)

// stream is a run of reads that follow each other, more or less. Cache.mu guards it.
type stream struct {
	extent         // what the reads span
	read     int64 // their sum
	expected int64 // where it is thought to end; there is no read-ahead until it goes further
	credit   int64 // bytes that it is trusted to read, because the last file was read whole
	eager    bool
	footer   bool  // its first read reached the end of the file
	ahead    int64 // where read-ahead has got to
	passed   int64 // where recycling has got to
	epoch    int   // of the crowd, in which it was last counted
}

func (s *stream) takes(x extent) bool {
	slack := min(max(8*x.len(), s.read/4), disorder)
	if s.footer && x.off < s.off {
		slack = 0 // what precedes a footer is another part of the file
	}
	return x.off <= s.end+slack && x.end >= max(s.end-2*disorder, s.off-slack)
}

// followLocked starts to fetch x, a read of a large file, and what its stream will want next.
func (r *Reader) followLocked(x extent, missed bool) {
	c, size := r.cache, r.file.Size
	first := r.visit == nil && r.joinLocked(x)
	r.visit.trace.add(x)
	s := r.streamLocked(x)
	s.expected = max(s.expected, r.visit.expectedEnd(x))
	s.off, s.end, s.read = min(s.off, x.off), max(s.end, x.end), s.read+x.len()
	window, request := r.windowLocked(s)

	pages := x.paged(size)
	if s.ahead < pages.end || missed && x.end == s.end {
		s.ahead = pages.end // it has only begun, or what it read ahead was evicted or failed
	}
	if missed || s.read == x.len() {
		reach := max(pages.end, min(s.expected, pages.off+c.memory/16))
		if window > 0 && s.ahead == pages.end {
			reach = max(reach, nextMultiple(pages.end-1, request))
		}
		if x.len() >= largeRead { // it may be the first in a gap that s has leapt over
			reach = max(reach, min(s.end, x.off+firstRun))
		}
		reach = c.loadLocked(r.file, r, extent{pages.off, reach}.paged(size), pages.end, readAhead)
		s.ahead = max(s.ahead, reach)
	}
	for window > 0 && s.ahead < min(size, s.end+window) {
		next := extent{s.ahead, nextMultiple(s.ahead, request)}.paged(size)
		if s.ahead = c.loadLocked(r.file, r, next, 0, readAhead); s.ahead < next.end {
			break
		}
	}
	if first {
		for _, x := range r.visit.expected {
			c.loadLocked(r.file, nil, x, 0, readAhead) // not r's to cancel: another reader may be the one to want it
		}
	}
	r.recycleLocked(s)
}

// streamLocked returns the stream that x continues or begins.
func (r *Reader) streamLocked(x extent) *stream {
	for i, s := range slices.Backward(r.streams) {
		if s.takes(x) {
			r.streams = append(slices.Delete(r.streams, i, i+1), s)
			return s
		}
	}
	s := r.newStreamLocked(x)
	if len(r.streams) == maxStreams {
		r.retireLocked(r.streams[0])
		r.streams = slices.Delete(r.streams, 0, 1)
	}
	r.streams = append(r.streams, s)
	return s
}

func (r *Reader) newStreamLocked(x extent) *stream {
	s := &stream{extent: x, expected: x.paged(r.file.Size).end, passed: x.off, footer: x.end == r.file.Size}
	// The kernel's first reads of a file can overtake each other.
	if len(r.streams) == 0 && x.off <= 2*x.len() && r.file.Tier == backend.Hot {
		if p, ok := r.cache.patterns.Get(backend.Parent(r.file.Path)); ok && p.whole && x.len() >= pageSize {
			s.credit = p.size
		}
		s.eager = len(r.visit.expected) == 0
	}
	if x.len() >= largeRead && !s.eager && r.visit.expectedEnd(x) == 0 {
		s.expected = max(s.expected, x.off+r.usualRunLocked())
		r.runs = append(r.runs[max(0, len(r.runs)+1-keptRuns):], s)
	}
	return s
}

// usualRunLocked returns the longest of the latest runs, since others may still be under way.
func (r *Reader) usualRunLocked() (run int64) {
	if len(r.runs) < keptRuns {
		run = firstRun
	}
	for _, s := range r.runs {
		run = max(run, min(s.read, maxRequest))
	}
	return run
}

// windowLocked returns how far s may fetch ahead, and in requests of what size.
// Unless it is eager, that is no more than it has read, so at most about half is wasted.
func (r *Reader) windowLocked(s *stream) (window, request int64) {
	c := r.cache
	switch {
	case s.eager && s.read+s.credit >= largeRead:
		window = max(2*minRequest, eagerRatio*s.read, s.credit)
	case s.end > s.expected && s.read > pageSize:
		window = s.read
	default:
		return 0, 0
	}
	share := min(maxWindow, c.memory/8*5/c.crowd.join(s))
	if r.local {
		share = min(share, diskWindow)
	}
	// While the window grows, small requests side by side bring the next bytes sooner than a large one.
	request = min(maxRequest, max(minRequest, window/16, s.credit/2), window/2, share/2)
	request = max(pageSize, int64(1)<<bits.Len64(uint64(request))/2)
	return max(1, min(window, share-request)), request
}

// recycleLocked offers the blocks that s has left behind for reuse, which is far cheaper than touching new memory.
// They stay if the file might fit in memory and there is no disk to have it from.
func (r *Reader) recycleLocked(s *stream) {
	c := r.cache
	behind := extent{s.passed, (s.end - 2*disorder) / maxBuffer * maxBuffer}
	if behind.len() <= 0 || c.disk == nil && r.file.Size <= c.memory/2 {
		return
	}
	for _, b := range c.table.within(r.file.key, behind) {
		c.table.pass(b)
	}
	s.passed = behind.end
}

func (r *Reader) retireLocked(s *stream) {
	r.cache.crowd.leave(s)
	r.settleLocked(extent{s.passed, s.ahead})
}

// nextMultiple returns the first multiple of step after off.
func nextMultiple(off, step int64) int64 { return off - off%step + step }
