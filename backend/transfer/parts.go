package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/mountfs/mountfs/backend"
)

// complete sends the parts that the open upload lacks, and commits it.
func (s *sending) complete(ctx context.Context, parts []part) (backend.Entry, error) {
	if int64(len(parts)) > limitsOf(s.caps).count {
		return backend.Entry{}, fmt.Errorf("send %q in %d parts: %w", s.Target.Path, len(parts), syscall.EFBIG)
	}
	if err := s.stream.prepare(ctx, parts); err != nil {
		return backend.Entry{}, err
	}
	if err := s.sendParts(ctx, parts); err != nil {
		return backend.Entry{}, err
	}
	return s.stream.commit(ctx, len(parts), s.Target.If)
}

// sendParts admits parts in order, so the one that an ordered store is waiting for never waits for memory.
func (s *sending) sendParts(ctx context.Context, parts []part) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(partsInFlight + copiesInFlight)
	var previous chan struct{} // closed when the store has the part before, if it needs them in order
	for _, p := range parts {
		if s.stream.has(p) {
			continue
		}
		release, err := s.admit(ctx, p)
		if err != nil {
			group.Go(func() error { return err })
			break
		}
		turn, sent := previous, make(chan struct{})
		if s.caps.OrderedParts {
			previous = sent
		}
		group.Go(func() error {
			defer release()
			if err := s.sendPart(ctx, p, turn); err != nil {
				return err
			}
			close(sent)
			s.report(p.Len)
			return nil
		})
	}
	return group.Wait()
}

// admit waits until there is room for p.
func (s *sending) admit(ctx context.Context, p part) (release func(), err error) {
	var size int64
	if !p.copied {
		size = s.content.buffered(p.Range)
	}
	freeMemory, err := s.mover.reserve(ctx, size)
	if err != nil {
		return nil, err
	}
	freeSlot, err := s.stream.slot(ctx, p)
	if err != nil {
		freeMemory()
		return nil, err
	}
	return func() { freeSlot(); freeMemory() }, nil
}

// sendPart fetches p at once, and sends it when turn is closed or nil.
func (s *sending) sendPart(ctx context.Context, p part, turn <-chan struct{}) error {
	upload := s.stream.upload
	if p.copied {
		return s.stream.write(ctx, p, turn, func() error {
			return blameSource(upload.CopyPart(ctx, p.n, s.content.origin(), p.Off, p.Len))
		})
	}
	return s.withBody(ctx, p.Range, func(body *io.SectionReader) error {
		return s.stream.write(ctx, p, turn, func() error { return upload.WritePart(ctx, p.n, body) })
	})
}

// await waits until done is closed, unless it is nil.
func await(ctx context.Context, done <-chan struct{}) error {
	if done == nil {
		return nil
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// gone reports whether err says that an upload has ended.
func gone(err error) bool { return errors.Is(err, backend.ErrUploadGone) }
