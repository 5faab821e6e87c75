package transfer

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/mountfs/mountfs/backend"
)

// attempts bounds how often a write is sent when the store keeps leaving its outcome open.
const attempts = 8

// verdict is what a look at the target says of a write.
type verdict uint8

const (
	notLanded verdict = iota // the target's condition still holds
	landed
	overtaken // by another writer
)

// doubtful reports whether err leaves open what became of a write.
func doubtful(err error) bool { return errors.Is(err, backend.ErrUnknownOutcome) || gone(err) }

// unsettled returns err as the reason why the fate of a write is not known.
func unsettled(err error) error {
	if backend.Transient(err) && !errors.Is(err, backend.ErrUnknownOutcome) {
		return fmt.Errorf("%w: %w", backend.ErrUnknownOutcome, err)
	}
	return err
}

// settled calls attempt until it is known what became of the job.
func (s *sending) settled(ctx context.Context, attempt func(context.Context) (backend.Entry, error)) (e backend.Entry, err error) {
	again := true
	if s.Unsure && !s.appends() {
		e, again, err = s.resolve(ctx, backend.ErrUnknownOutcome)
	}
	for left := attempts; again && left > 0; left-- {
		e, err = attempt(ctx)
		again = false
		if err != nil && s.content.local.failure.Load() == nil {
			e, again, err = s.resolve(ctx, err)
		}
	}
	if err != nil {
		return backend.Entry{}, s.content.local.cause(err)
	}
	s.report(s.content.Size)
	return e, nil
}

// resolve decides what an attempt's failure means, and whether another attempt may do better.
func (s *sending) resolve(ctx context.Context, failure error) (e backend.Entry, again bool, err error) {
	s.Unsure = s.Unsure || doubtful(failure)
	changed := errors.Is(failure, backend.ErrChanged)
	switch {
	case doubtful(failure) && s.appends():
		return e, true, failure // it may be half done, and goes on from there
	case s.Unsure && (doubtful(failure) || changed || errors.Is(failure, ErrSourceChanged)):
	case changed && s.Target.Like != nil && !s.streamed: // the store does not say which of the two changed
	case s.Unsure:
		return e, false, unsettled(failure)
	default:
		return e, false, failure
	}

	e, found, err := s.inspect(ctx)
	switch {
	case err != nil:
		return e, false, unsettled(err)
	case found == landed:
		e, err = s.mover.applyAttrs(ctx, s.To, e, s.Target.Attrs)
		return e, false, err
	case errors.Is(failure, ErrSourceChanged):
		return e, false, failure
	case found == overtaken:
		return e, false, fmt.Errorf("send %q: %w", s.Target.Path, backend.ErrChanged)
	case changed && s.Target.Like != nil && !s.streamed:
		// It was the base, or a writer who has since withdrawn. Reading the base, if it is needed, tells which.
		s.noCopy, s.noPartCopy = true, true
		s.Target.Like = nil
		s.discard(ctx)
		return e, true, failure
	case s.streamed && s.stream.failure() != nil:
		return e, false, s.stream.failure()
	}
	return e, !changed, failure
}

// inspect looks at the target.
func (s *sending) inspect(ctx context.Context) (backend.Entry, verdict, error) {
	t := s.Target
	e, err := s.To.Stat(ctx, t.Path, backend.File)
	if errors.Is(err, fs.ErrNotExist) {
		e, err = backend.Entry{}, nil
	}
	if err != nil {
		return e, notLanded, err
	}
	otherwise := overtaken
	if t.If.Holds(e.Version) {
		otherwise = notLanded
	}
	inherited := t.Attrs == nil && s.caps.Flat && s.sameSite() // the kind is an attribute there
	switch {
	case !s.Unsure, e.Version == "", e.Kind != t.Kind && !inherited, e.Size != s.content.Size:
		return e, otherwise, nil
	case t.Token != "" && e.Token == t.Token:
		return e, landed, nil
	case s.caps.Flat && t.Token != "" && !s.content.unpatched():
		return e, otherwise, nil // our write would carry our token
	case otherwise == notLanded && !s.cannotRepeat(e):
		return e, notLanded, nil
	}
	same, err := s.resembles(ctx, e)
	if same {
		return e, landed, nil
	}
	return e, otherwise, err
}

// cannotRepeat reports whether a write that is allowed over anything may have used up what it was made from.
func (s *sending) cannotRepeat(e backend.Entry) bool {
	return s.Target.If.Any && (s.streamed && s.stream.failure() != nil || s.inPlace() && e.Version != s.content.Base.Version)
}

// resembles reports whether e, which has the right size, has the job's bytes wherever those can still be read.
func (s *sending) resembles(ctx context.Context, e backend.Entry) (bool, error) {
	c := s.content
	readable := without(c.Size, nil)
	switch {
	case s.inPlace() && c.unpatched():
		return s.Target.Attrs != nil && carriesStamp(s.caps, e, s.Target.Attrs), nil
	case s.inPlace():
		// The kept bytes went with the base, so the mtime must vouch for them.
		if a := s.Target.Attrs; !s.streamed && len(c.kept) > 0 && a != nil && a.Has&backend.FieldMtime != 0 && !carriesStamp(s.caps, e, a) {
			return false, nil
		}
		readable = without(c.Size, c.kept)
	case c.unpatched() && s.caps.Flat && s.sameSite() && e.Version == c.Base.Version:
		return true, nil
	}
	if s.streamed {
		var unsent []Range
		for _, r := range without(c.Size, s.stream.sentRanges()) {
			unsent = append(unsent, overlap(readable, r)...)
		}
		readable = unsent
	}
	return s.mover.compare(ctx, c, readable, s.To, e)
}
