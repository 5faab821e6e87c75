package resilient

import (
	"context"
	"io"
	"io/fs"
	"iter"

	"github.com/mountfs/mountfs/backend"
)

// List implements backend.Store. A listing that fails goes on after the last key that it yielded.
func (s *Store) List(ctx context.Context, q backend.Query) iter.Seq2[backend.Page, error] {
	return func(yield func(backend.Page, error) bool) {
		l := lister{store: s, kind: listPage, policy: always, query: q, yield: yield}
		for {
			err := l.attempt(ctx)
			if err == nil {
				return
			}
			if err := l.backOff(ctx, err); err != nil {
				yield(backend.Page{}, err)
				return
			}
		}
	}
}

type lister struct {
	series
	query   backend.Query // for what is yet to be yielded
	started bool
	yield   func(backend.Page, error) bool
}

// attempt yields pages until the last, or the last one wanted. It holds no pass while the caller has a page.
func (l *lister) attempt(ctx context.Context) error {
	pass, err := l.enter(ctx)
	if err != nil {
		return err
	}
	for page, err := range l.store.inner.List(ctx, l.query) {
		l.leave(ctx, pass, err)
		if err != nil {
			return err
		}
		if !l.deliver(page) || !page.More {
			return nil
		}
		if pass, err = l.enter(ctx); err != nil {
			return err
		}
	}
	l.leave(ctx, pass, nil)
	return nil
}

func (l *lister) deliver(page backend.Page) bool {
	if l.started && len(page.Items) > 0 && page.Items[0].Key == "" {
		page.Items = page.Items[1:] // no After skips the directory's own object and nothing else
	}
	if n := len(page.Items); n > 0 {
		l.query.After, l.started = page.Items[n-1].Key, true
		l.progressed()
	} else if page.More {
		return true
	}
	return l.yield(page, nil)
}

// Read implements backend.Store. A body that is cut goes on from where it stopped, on the same version.
// Only the wait for its first byte counts against the limit on reads, since a caller may keep it open for long.
func (s *Store) Read(ctx context.Context, r backend.Ref, off, n int64) (io.ReadCloser, error) {
	b := &body{store: s, kind: read, policy: always, ctx: ctx, ref: r, off: off, left: n}
	if err := b.open(); err != nil {
		return nil, err
	}
	return b, nil
}

type body struct {
	series
	ctx       context.Context
	ref       backend.Ref
	off, left int64
	stream    io.ReadCloser // nil once err is set
	err       error
}

func (b *body) open() error {
	return b.run(b.ctx, func() error {
		stream, err := b.store.inner.Read(b.ctx, b.ref, b.off, b.left)
		if err == nil {
			b.stream = stream
		}
		return err
	})
}

func (b *body) Read(p []byte) (int, error) {
	for b.err == nil {
		n, err := b.stream.Read(p)
		if faulty(err) {
			b.err = b.resume(err) // bytes that come with a fault may be what it is about, so they are fetched again
			continue
		}
		if n > 0 {
			b.off, b.left = b.off+int64(n), b.left-int64(n)
			b.store.meter.bytes[down].Add(int64(n))
			b.progressed()
		}
		if err := b.store.bandwidth.pay(b.ctx, down, int64(n)); err != nil {
			return n, err
		}
		return n, err
	}
	return 0, b.err
}

func (b *body) resume(failure error) error {
	_ = b.Close() // it has failed already
	if b.ctx.Err() == nil {
		b.store.meter.failed(failure)
	}
	if b.left == 0 || b.ref.Version == "" {
		return failure // about bytes that the caller has, or with no way to ask for the rest of the same file
	}
	if err := b.backOff(b.ctx, failure); err != nil {
		return err
	}
	return b.open()
}

func (b *body) Close() error {
	stream := b.stream
	if stream == nil {
		return nil
	}
	b.stream, b.err = nil, fs.ErrClosed
	return stream.Close()
}
