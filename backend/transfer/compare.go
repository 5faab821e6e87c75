package transfer

import (
	"bytes"
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/mountfs/mountfs/backend"
)

var errDiffers = errors.New("the bytes differ")

// Equal reports whether e, a file in s, holds the bytes of source. It reads both until they differ.
func (m *Mover) Equal(ctx context.Context, source Source, s backend.Store, e backend.Entry) (bool, error) {
	c, err := newContent(source)
	if err != nil || e.Size != source.Size {
		return false, err
	}
	return m.compare(ctx, c, without(c.Size, nil), s, e)
}

// compare reports whether e holds c's bytes in those ranges.
func (m *Mover) compare(ctx context.Context, c *content, ranges []Range, s backend.Store, e backend.Entry) (bool, error) {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(partsInFlight)
	for _, r := range ranges {
		for off := r.Off; off < r.End(); off += usualPart {
			n := min(r.End()-off, usualPart)
			release, err := m.reserve(ctx, 2*n)
			if err != nil {
				group.Go(func() error { return err })
				break
			}
			group.Go(func() error {
				defer release()
				return m.withBuffer(n, func(ours []byte) error {
					return m.withBuffer(n, func(theirs []byte) error {
						var both errgroup.Group
						both.Go(func() error { return c.fill(ctx, ours, off) })
						both.Go(func() error { return readStored(ctx, s, e.Ref, theirs, off) })
						if err := both.Wait(); err != nil || bytes.Equal(ours, theirs) {
							return err
						}
						return errDiffers
					})
				})
			})
		}
	}
	err := group.Wait()
	if errors.Is(err, errDiffers) {
		return false, nil
	}
	return err == nil, err
}
