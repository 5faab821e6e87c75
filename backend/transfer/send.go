package transfer

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"sync/atomic"
	"time"

	"github.com/mountfs/mountfs/backend"
)

const (
	// abortTimeout bounds the cleaning up after a job, which goes on when the job's context has ended.
	abortTimeout = 10 * time.Second
	// Past this many times the size of a single request, a flat store rewrites attributes faster in parts.
	largeRewrite = 4
)

// sending is a job in progress.
type sending struct {
	Job
	mover   *Mover
	caps    backend.Caps
	content *content
	stream  *Stream // the upload, if one is open
	// streamed says that the upload is the caller's, and that the parts it has can no longer be read from the source.
	streamed bool
	// What the store has turned out not to do for this job.
	noAppend, noSetAttrs, noCopy, noPartCopy bool

	reported atomic.Int64
}

func (m *Mover) start(job Job) (*sending, error) {
	c, err := newContent(job.Source)
	if err != nil {
		return nil, fmt.Errorf("send %q: %w", job.Target.Path, err)
	}
	s := &sending{Job: job, mover: m, caps: job.To.Caps(job.Target.Path), content: c}
	if !s.sameSite() || s.caps.MaxCopy == 0 {
		s.noCopy, s.noPartCopy = true, true
	} else if s.Target.Like == nil {
		s.Target.Like = new(c.origin())
	}
	return s, nil
}

// Send stores job.Source at job.Target. It leaves no upload behind, unless the store cannot be reached.
func (m *Mover) Send(ctx context.Context, job Job) (backend.Entry, error) {
	s, err := m.start(job)
	if err != nil {
		return backend.Entry{}, err
	}
	defer s.discard(ctx)
	return s.settled(ctx, s.attempt)
}

func (s *sending) sameSite() bool {
	return s.content.From != nil && s.content.origin().Site == s.To.Locate(s.Target.Path).Site
}

// inPlace reports whether the job replaces its own base.
func (s *sending) inPlace() bool {
	return s.content.From != nil && s.content.origin().Address == s.To.Locate(s.Target.Path) &&
		s.Target.If.Holds(s.content.Base.Version)
}

func (s *sending) appends() bool {
	return s.caps.Append && !s.noAppend && s.inPlace() && s.content.keepsBase() && !s.content.unpatched() &&
		s.Target.Kind == backend.File && s.content.Base.Kind == backend.File
}

// attempt tries the cheapest way that the store has not refused.
func (s *sending) attempt(ctx context.Context) (backend.Entry, error) {
	for {
		e, refused, err := s.cheapest(ctx)
		// One site can hold buckets that these credentials cannot read, but the source's can.
		foreign := errors.Is(err, fs.ErrPermission) && s.content.From != s.To && s.Target.Like != nil
		switch {
		case foreign:
			s.noCopy, s.noPartCopy, s.Target.Like = true, true, nil
		case refused != nil && errors.Is(err, errors.ErrUnsupported):
			*refused = true
		default:
			return e, err
		}
		s.discard(ctx)
	}
}

// cheapest sends the file, and returns the flag that rules out the way it took, if there is another.
func (s *sending) cheapest(ctx context.Context) (e backend.Entry, refused *bool, err error) {
	c, rules := s.content, limitsOf(s.caps)
	parts := rules.plan(c.Size, s.copyable())
	copiesParts := slices.ContainsFunc(parts, func(p part) bool { return p.copied })
	small := c.Size <= rules.single()
	switch {
	case c.unpatched() && s.inPlace() && !s.noSetAttrs && (!copiesParts || c.Size <= largeRewrite*rules.single()):
		e, err = s.setAttrs(ctx)
		return e, &s.noSetAttrs, err
	case s.appends():
		tail := between(c.Base.Size, c.Size)
		e, err = s.To.Append(ctx, s.base(), io.NewSectionReader(c.local, tail.Off, tail.Len), s.Target.Attrs)
		return e, &s.noAppend, err
	case c.unpatched() && !s.noCopy && c.Size <= s.caps.MaxCopy && (small || !copiesParts):
		e, err = s.To.Copy(ctx, c.origin(), s.Target)
		return e, &s.noCopy, err
	case copiesParts:
		e, err = s.upload(ctx, parts)
		return e, &s.noPartCopy, err
	case small:
		e, err = s.put(ctx)
	default:
		e, err = s.upload(ctx, parts)
	}
	return e, nil, err
}

func (s *sending) copyable() []Range {
	if s.noPartCopy {
		return nil
	}
	return s.content.kept
}

// base returns Base as the target's store names it, for a job that is in place.
func (s *sending) base() backend.Entry {
	base := s.content.Base
	base.Path = s.Target.Path
	return base
}

func (s *sending) setAttrs(ctx context.Context) (backend.Entry, error) {
	if s.Target.Attrs == nil {
		return s.base(), nil
	}
	e, err := s.To.SetAttrs(ctx, s.base(), s.Target.Attrs)
	return e, blameSource(err)
}

func (s *sending) put(ctx context.Context) (e backend.Entry, err error) {
	whole := Range{0, s.content.Size}
	release, err := s.mover.reserve(ctx, s.content.buffered(whole))
	if err != nil {
		return e, err
	}
	defer release()
	err = s.withBody(ctx, whole, func(body *io.SectionReader) (err error) {
		e, err = s.To.Put(ctx, s.Target, body)
		return err
	})
	return e, err
}

// withBody lends use the bytes of r, for which the caller has reserved memory.
func (s *sending) withBody(ctx context.Context, r Range, use func(*io.SectionReader) error) error {
	if s.content.buffered(r) == 0 {
		return use(io.NewSectionReader(s.content.local, r.Off, r.Len))
	}
	return s.mover.withBuffer(r.Len, func(p []byte) error {
		if err := s.content.fill(ctx, p, r.Off); err != nil {
			return err
		}
		return use(io.NewSectionReader(bytes.NewReader(p), 0, r.Len))
	})
}

// upload sends the file in parts. It goes on with the upload of an earlier attempt if that is still open.
func (s *sending) upload(ctx context.Context, parts []part) (e backend.Entry, err error) {
	if s.stream != nil && s.stream.failure() != nil {
		s.discard(ctx)
	}
	if s.stream == nil {
		if s.stream, err = s.mover.Stream(ctx, s.To, s.Target, s.Begun); err != nil {
			return e, err
		}
	}
	return s.complete(ctx, parts)
}

// discard aborts the open upload, if any.
func (s *sending) discard(ctx context.Context) {
	if s.stream != nil {
		s.stream.discard(ctx)
		s.stream = nil
	}
}

// report tells of n more bytes, but never of more than the size: an upload that starts again repeats them.
func (s *sending) report(n int64) {
	before := s.reported.Add(n) - n
	if n = min(n, s.content.Size-before); n > 0 && s.Progress != nil {
		s.Progress(n)
	}
}
