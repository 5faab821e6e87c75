package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"sync"
	"syscall"

	"github.com/mountfs/mountfs/backend"
)

// Stream is the upload of a file that is still being written, in the parts that PartAt gives.
// It ends with a Finish that succeeds, or with Abort.
type Stream struct {
	mover  *Mover
	to     backend.Store
	caps   backend.Caps
	target backend.Target // as at the start
	upload backend.Upload

	mu        sync.Mutex // guards the fields below
	sent      map[int]Range
	writing   map[int]*writing
	ruin      error // why it can never be committed; wraps backend.ErrUploadGone
	doubt     bool  // a commit may have landed
	committed bool
}

// writing is a part in flight.
type writing struct {
	done      chan struct{}
	forgotten bool
}

// Stream begins an upload to t. It calls begun, unless nil, before it returns.
func (m *Mover) Stream(ctx context.Context, to backend.Store, t backend.Target, begun func(backend.UploadID) error) (*Stream, error) {
	upload, err := to.Begin(ctx, t)
	if err != nil {
		return nil, err
	}
	s := &Stream{
		mover: m, to: to, caps: to.Caps(t.Path), target: t, upload: upload,
		sent: map[int]Range{}, writing: map[int]*writing{},
	}
	if begun != nil {
		if err := begun(upload.ID()); err != nil {
			s.discard(ctx)
			return nil, err
		}
	}
	return s, nil
}

// ID names the upload.
func (s *Stream) ID() backend.UploadID { return s.upload.ID() }

// SendPart sends all of part n, which local holds at the file's own offsets. Calls may be concurrent, unless the
// store has OrderedParts: then they come in order, and one that fails ruins the stream.
func (s *Stream) SendPart(ctx context.Context, n int, local io.ReaderAt) error {
	if int64(n) >= limitsOf(s.caps).count {
		return fmt.Errorf("part %d of %q: %w", n, s.target.Path, syscall.EFBIG)
	}
	p, watched := part{Range: partNumbered(s.caps, n), n: n}, &watchedReader{ReaderAt: local}
	release, err := s.slot(ctx, p)
	if err != nil {
		return err
	}
	defer release()
	return watched.cause(s.write(ctx, p, nil, func() error {
		return s.upload.WritePart(ctx, n, io.NewSectionReader(watched, p.Off, p.Len))
	}))
}

// Forget says that part n, which may be in flight, was rewritten and must be sent again.
// If the store has OrderedParts and the part has left, that ruins the stream.
func (s *Stream) Forget(n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forgetLocked(n)
}

func (s *Stream) forgetLocked(n int) {
	_, sent := s.sent[n]
	delete(s.sent, n)
	w := s.writing[n]
	if w != nil {
		w.forgotten = true
	}
	if s.caps.OrderedParts && (sent || w != nil) {
		s.ruin = fmt.Errorf("part %d of %q changed after it was sent: %w", n, s.target.Path, backend.ErrUploadGone)
	}
}

// Finish stores job.Source, whose target is the stream's, without reading the parts that were sent and not
// forgotten or cut off. The file keeps the token that the stream began with.
//
// A failure leaves the upload open, and Finish may be called again. But backend.ErrUploadGone means that the
// stream is ruined and did not land: only Abort and a Send of the whole file can help.
func (s *Stream) Finish(ctx context.Context, job Job) (backend.Entry, error) {
	if job.Target.Path != s.target.Path {
		return backend.Entry{}, fmt.Errorf("a stream to %q cannot end at %q: %w", s.target.Path, job.Target.Path, fs.ErrInvalid)
	}
	s.mu.Lock()
	job.To, job.Target.Token, job.Unsure = s.to, s.target.Token, job.Unsure || s.doubt
	s.mu.Unlock()
	run, err := s.mover.start(job)
	if err != nil {
		return backend.Entry{}, err
	}
	run.stream, run.streamed, run.noAppend = s, true, true
	parts := func() []part {
		return cut(job.Source.Size, run.copyable(), func(off int64) Range { _, r := PartAt(s.caps, off); return r })
	}
	e, err := run.settled(ctx, func(ctx context.Context) (backend.Entry, error) {
		e, err := run.complete(ctx, parts())
		if errors.Is(err, errors.ErrUnsupported) && !run.noPartCopy {
			run.noPartCopy = true
			e, err = run.complete(ctx, parts())
		}
		if err == nil && !job.Target.Attrs.Equal(s.target.Attrs) {
			return s.mover.applyAttrs(ctx, s.to, e, job.Target.Attrs)
		}
		return e, err
	})
	if err == nil {
		s.discard(ctx)
	}
	return e, err
}

// Abort discards the upload, unless it was committed.
func (s *Stream) Abort(ctx context.Context) error {
	s.mu.Lock()
	committed := s.committed
	s.ruin = fmt.Errorf("upload to %q was ended: %w", s.target.Path, backend.ErrUploadGone)
	s.mu.Unlock()
	if committed {
		return nil
	}
	return s.to.Abort(ctx, s.ID())
}

// discard is Abort for when the outcome of the job is known, and is all that the caller needs to hear.
func (s *Stream) discard(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), abortTimeout)
	defer cancel()
	_ = s.Abort(ctx) // whoever was told of the upload can try again
}

func (s *Stream) failure() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ruin
}

func (s *Stream) has(p part) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, ok := s.sent[p.n]
	return ok && r == p.Range
}

// sentRanges returns what the store has, in order.
func (s *Stream) sentRanges() []Range {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.SortedFunc(maps.Values(s.sent), func(a, b Range) int { return cmp.Compare(a.Off, b.Off) })
}

// slot waits until another part may be in flight. An ordered upload sends one at a time, and needs none.
func (s *Stream) slot(ctx context.Context, p part) (release func(), err error) {
	if s.caps.OrderedParts {
		return func() {}, ctx.Err()
	}
	slots := s.mover.slots
	if p.copied {
		slots = s.mover.copies
	}
	if err := slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	return func() { slots.Release(1) }, nil
}

// prepare waits for the parts in flight, and forgets those that are not among the final parts.
func (s *Stream) prepare(ctx context.Context, parts []part) error {
	s.mu.Lock()
	inFlight := slices.Collect(maps.Values(s.writing))
	s.mu.Unlock()
	for _, w := range inFlight {
		if err := await(ctx, w.done); err != nil {
			return err
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for n, r := range s.sent {
		if n >= len(parts) || parts[n].Range != r {
			s.forgetLocked(n)
		}
	}
	return s.ruin
}

// write calls send once turn has come and no earlier attempt at p is in flight, and records the outcome.
func (s *Stream) write(ctx context.Context, p part, turn <-chan struct{}, send func() error) error {
	w := &writing{done: make(chan struct{})}
	for claimed := false; !claimed; {
		if err := await(ctx, turn); err != nil {
			return err
		}
		s.mu.Lock()
		earlier, ruin := s.writing[p.n], s.ruin
		if claimed = earlier == nil && ruin == nil; claimed {
			s.writing[p.n] = w
			delete(s.sent, p.n)
		}
		s.mu.Unlock()
		if ruin != nil {
			return ruin
		}
		if earlier != nil {
			turn = earlier.done
		}
	}
	err := send()

	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.writing, p.n)
	close(w.done)
	switch {
	case err == nil && !w.forgotten:
		s.sent[p.n] = p.Range
	case gone(err), err != nil && s.caps.OrderedParts:
		s.ruin = fmt.Errorf("%w (%s)", backend.ErrUploadGone, err.Error())
		if backend.Transient(err) {
			return s.ruin
		}
	}
	return err
}

func (s *Stream) commit(ctx context.Context, parts int, cond backend.Cond) (backend.Entry, error) {
	e, err := s.upload.Commit(ctx, parts, cond)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.doubt, s.committed = true, err == nil
	if gone(err) {
		s.ruin = err
	}
	return e, err
}
