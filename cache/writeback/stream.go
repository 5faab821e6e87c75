package writeback

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/transfer"
)

// A part leaves once its writer is past it by this fraction of a part, as writes come slightly out of order.
const streamLag = 8

// partsAtOnce bounds the goroutines of one stream. The mover has its own limit across all.
const partsAtOnce = 32

// stream sends the parts of a large file while it is written. Their bytes stay staged, so if it fails the file is
// sent whole later. Only when the disk is full are they shed, and then the file depends on the stream.
type stream struct {
	q      *Queue
	caps   backend.Caps
	target backend.Target
	next   int64 // where the first part starts that has not been considered; guarded by File.mu

	ctx    context.Context
	cancel context.CancelFunc // gives the upload up, unless it was committed
	begun  chan struct{}      // closed once upload is set, or failure
	upload *transfer.Stream
	busy   sync.WaitGroup // counts the parts that have not ended

	mu        sync.Mutex // guards the rest, and is taken last
	parts     map[int]*part
	waiting   []*part
	senders   int
	failure   error
	hasShed   bool
	committed bool
}

type partState uint8

const (
	partQueued partState = iota
	partSent
	partShed
	partStale // rewritten or failed: finish sends it
)

type part struct {
	transfer.Range
	n       int
	extents extents // held until it has been sent
	state   partState
}

// streamLocked queues the parts that the writer has left behind. With a full disk it is less choosy.
func (f *File) streamLocked(diskFull bool) {
	d, q := f.draft, f.q
	if d.stream == nil {
		worthwhile := diskFull || d.unsaved+d.sealed.Size >= q.sizes.Stream && d.head >= q.sizes.Stream && !isTemporary(f.path)
		if !worthwhile || f.unlinked || d.failure != nil || !f.beginStreamLocked() {
			return
		}
	}
	for s := d.stream; ; {
		n, r := transfer.PartAt(s.caps, s.next)
		if r.End() >= d.head || !diskFull && r.End()+r.Len/streamLag > d.head {
			return
		}
		q.mu.Lock()
		c := flatten(d.extents.between(r.Off, r.End()), f.rev, d.limit, r.Off, r.End())
		whole := c.extents.bytes() == r.Len
		if whole {
			c.extents.retain()
			q.partsInFlight++
			q.backlog.Add(r.Len)
		}
		q.mu.Unlock()
		if whole {
			s.add(&part{Range: r, n: n, extents: c.extents})
		} else if s.caps.OrderedParts {
			return
		}
		s.next = r.End()
	}
}

// beginStreamLocked starts a stream, unless the store is not ready for one or it would have nothing to send.
func (f *File) beginStreamLocked() bool {
	d, q, caps := f.draft, f.q, f.q.store.Caps(f.path)
	q.mu.Lock()
	defer q.mu.Unlock()
	_, r := transfer.PartAt(caps, 0)
	if !caps.OrderedParts {
		_, r = transfer.PartAt(caps, max(d.head-1, 0))
		_, r = transfer.PartAt(caps, max(r.Off-1, 0))
	}
	if r.End() >= d.head || flatten(d.extents.between(r.Off, r.End()), f.rev, d.limit, r.Off, r.End()).extents.bytes() < r.Len {
		return false
	}
	// An upload to a store that is not flat is a hidden file, in a directory that must exist.
	var dirOp *op
	for dir := range ancestors(f.path) {
		if last := q.last(dir); !caps.Flat && dirOp == nil && q.isNew(dir) {
			dirOp = last
			q.hurryLocked(dirOp, true)
		}
	}
	s := &stream{q: q, caps: caps, begun: make(chan struct{}), parts: map[int]*part{}}
	s.target = backend.Target{
		Path: f.path, If: backend.Any(), Attrs: f.info.Attrs, Token: q.token(q.nextSeqLocked()),
	}
	if f.rev == nil && q.last(f.path) == nil {
		s.target.Attrs = withoutEmptyXattrs(s.target.Attrs)
	}
	s.ctx, s.cancel = context.WithCancel(q.ctx)
	d.stream = s
	q.workers.Go(func() { s.run(dirOp) })
	return true
}

// run begins the upload, and once the stream is cancelled sees to its end.
func (s *stream) run(dirOp *op) {
	err := s.q.waitUntil(s.ctx, func() (bool, error) {
		return dirOp == nil || dirOp.phase == finished || dirOp.head().refused(), nil
	})
	if err == nil {
		// Cancelling this call could leave an upload whose id is never learned.
		s.upload, err = s.q.mover.Stream(s.q.ctx, s.q.store, s.target, s.q.uploadBegun)
	}
	s.mu.Lock()
	s.failure = cmp.Or(err, s.failure)
	s.mu.Unlock()
	close(s.begun)
	<-s.ctx.Done()
	s.busy.Wait()
	if err == nil {
		s.mu.Lock()
		committed := s.committed
		s.mu.Unlock()
		s.q.uploadEnded(s.upload.ID(), committed)
	}
}

func (s *stream) add(p *part) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busy.Add(1)
	s.parts[p.n], s.waiting = p, append(s.waiting, p)
	if s.senders == 0 || s.senders < partsAtOnce && !s.caps.OrderedParts {
		s.senders++
		s.q.workers.Go(s.sendParts)
	}
}

func (s *stream) sendParts() {
	<-s.begun
	for {
		s.mu.Lock()
		if len(s.waiting) == 0 {
			s.senders--
			s.mu.Unlock()
			return
		}
		p := s.waiting[0]
		s.waiting = s.waiting[1:]
		wanted := p.state == partQueued && s.failure == nil
		s.mu.Unlock()
		s.endPart(p, wanted && s.sendPart(p))
	}
}

func (s *stream) sendPart(p *part) bool {
	err := s.upload.SendPart(s.ctx, p.n, &stagedReader{extents: p.extents})
	if err != nil && s.ctx.Err() == nil {
		s.q.log.Warn("a part will be sent again when its file is closed", "path", s.target.Path, "part", p.n, "error", err)
	}
	if err != nil && (s.caps.OrderedParts || errors.Is(err, backend.ErrUploadGone)) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.failure = err
	}
	return err == nil
}

func (s *stream) endPart(p *part, sent bool) {
	s.mu.Lock()
	if sent && p.state == partQueued {
		p.state = partSent
	} else {
		p.state = partStale
		if sent {
			s.upload.Forget(p.n) // it was rewritten on its way
		}
	}
	s.mu.Unlock()
	q := s.q
	q.mu.Lock()
	p.extents.release()
	p.extents = nil
	q.partsInFlight--
	q.backlog.Add(-p.Len)
	if sent {
		q.meter.add(p.Len)
	}
	q.progressLocked()
	q.mu.Unlock()
	s.busy.Done()
}

// rewrite says that the bytes from lo to hi are about to change.
func (s *stream) rewrite(lo, hi int64) error {
	if s == nil {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for lo < min(hi, s.next) {
		n, r := transfer.PartAt(s.caps, lo)
		if p := s.parts[n]; p != nil {
			if p.state == partShed || s.caps.OrderedParts && s.hasShed {
				return errShed
			}
			if s.caps.OrderedParts {
				s.failure = backend.ErrUploadGone // no part can be sent twice
			}
			if p.state == partSent {
				s.upload.Forget(n)
			}
			p.state = partStale
		}
		lo = r.End()
	}
	return nil
}

// handOver returns how many bytes the op that takes over the stream need not send.
func (s *stream) handOver() (n int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.parts {
		if p.state != partStale {
			n += p.Len
		}
	}
	return n
}

// finish stores job through the stream, or returns backend.ErrUploadGone if it has to be sent whole.
func (s *stream) finish(ctx context.Context, job transfer.Job) (backend.Entry, error) {
	<-s.begun
	s.busy.Wait()
	s.mu.Lock()
	usable := s.failure == nil && s.ctx.Err() == nil && job.Target.Path == s.target.Path
	s.mu.Unlock()
	if !usable {
		s.cancel()
		return backend.Entry{}, backend.ErrUploadGone
	}
	e, err := s.upload.Finish(ctx, job)
	s.mu.Lock()
	s.committed = err == nil
	s.mu.Unlock()
	return e, err
}

func (d *draft) endStream() {
	if d.stream != nil {
		d.stream.cancel()
		d.stream = nil
	}
}

// shed frees the staged bytes that the store has, but for the first part's, which writers often come back to.
func (f *File) shed() {
	f.mu.Lock()
	defer f.mu.Unlock()
	d := f.draft
	if d == nil || f.unlinked {
		return
	}
	if !d.dirty { // all that it holds is a copy of its rev
		d.extents.cut(0, maxOffset)
		d.limit = f.info.Size
		return
	}
	if f.streamLocked(true); d.stream == nil {
		return
	}
	d.stream.mu.Lock()
	defer d.stream.mu.Unlock()
	for _, p := range d.stream.parts {
		if p.state == partSent && p.n > 0 && d.stream.failure == nil && d.extents.between(p.Off, p.End()).bytes() == p.Len {
			d.extents.cut(p.Off, p.End())
			d.extents.add(extent{off: p.Off, end: p.End()})
			p.state, d.hasShed, d.stream.hasShed = partShed, true, true
		}
	}
}
