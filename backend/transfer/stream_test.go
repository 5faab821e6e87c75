package transfer_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/memory"
	"github.com/mountfs/mountfs/backend/storetest"
	"github.com/mountfs/mountfs/backend/transfer"
)

// spooled is a file whose first bytes were dropped once they had been sent.
type spooled struct {
	data    []byte
	dropped int64
}

func (s spooled) ReadAt(p []byte, off int64) (int, error) {
	if off < s.dropped {
		return 0, fmt.Errorf("read at %d of a file that has dropped %d bytes", off, s.dropped)
	}
	return bytes.NewReader(s.data).ReadAt(p, off)
}

// streaming starts a job of 110 bytes, and sends its first parts.
func streaming(t *testing.T, s *memory.Store, parts int) (*transfer.Stream, transfer.Job, []byte) {
	t.Helper()
	job, data := scenarios["create"](s, 110)
	stream, err := transfer.New(transfer.Options{}).Stream(t.Context(), s, job.Target, nil)
	for n := 0; n < parts && err == nil; n++ {
		err = stream.SendPart(t.Context(), n, job.Source.Local)
	}
	if err != nil {
		t.Fatal(err)
	}
	return stream, job, data
}

func TestFinishOutlastsFaultsWithoutTheSentBytes(t *testing.T) {
	for shape, options := range shapes {
		for _, attrs := range []*backend.Attrs{attrsAt(2), attrsAt(3)} {
			everyFault(func(what string, hooks memory.Hooks, _ *atomic.Int64) {
				s := memory.New(options)
				stream, job, data := streaming(t, s, 3)
				job.Source.Local, job.Target.Attrs = spooled{data, 96}, attrs
				s.SetHooks(hooks)
				e, err := stream.Finish(t.Context(), job)
				for backend.Transient(err) && !errors.Is(err, backend.ErrUploadGone) {
					e, err = stream.Finish(t.Context(), job)
				}
				if _, landed := s.Snapshot().Files["f"]; !errors.Is(err, backend.ErrUploadGone) || landed || options.Flat {
					holds(t, shape+", "+what, s, e, err, data, attrs)
				}
			})
		}
	}
}

func TestARewrittenPartIsSentAgainOrRuinsAnOrderedStream(t *testing.T) {
	for shape, options := range shapes {
		synctest.Test(t, func(t *testing.T) {
			s := memory.New(options)
			stream, job, data := streaming(t, s, 1)
			arrive := make(chan struct{})
			s.SetHooks(memory.Hooks{Before: func(context.Context, memory.Call) error { <-arrive; return nil }})
			go stream.SendPart(t.Context(), 1, job.Source.Local) //nolint:errcheck // Finish reports what became of it
			synctest.Wait()
			copy(data, storetest.Random(3, 64))
			stream.Forget(0)
			stream.Forget(1)
			close(arrive)
			e, err := stream.Finish(t.Context(), job)
			if options.Flat {
				holds(t, shape, s, e, err, data, job.Target.Attrs)
			} else if !errors.Is(err, backend.ErrUploadGone) || len(s.Snapshot().Files) > 0 {
				t.Errorf("%s: got %v", shape, err)
			}
		})
	}
}

func TestAStreamCanEndShort(t *testing.T) {
	for _, size := range []int64{0, 32, 40} {
		s := memory.New(shapes["flat"])
		stream, job, data := streaming(t, s, 3)
		job.Source = local(data[:size])
		e, err := stream.Finish(t.Context(), job)
		holds(t, fmt.Sprint(size, " bytes"), s, e, err, data[:size], job.Target.Attrs)
	}
}

func TestAConflictLeavesTheStreamOpen(t *testing.T) {
	for shape, options := range shapes {
		s := memory.New(options)
		stream, job, _ := streaming(t, s, 3)
		s.Seed("f", storetest.Random(7, 110), nil)
		if _, err := stream.Finish(t.Context(), job); !errors.Is(err, backend.ErrChanged) || len(s.Snapshot().Uploads) != 1 {
			t.Errorf("%s: got %v", shape, err)
		}
		if err := stream.Abort(t.Context()); err != nil || len(s.Snapshot().Uploads) != 0 {
			t.Errorf("%s: abort: %v", shape, err)
		}
	}
}

func TestStreamPartsReachTheLargestObject(t *testing.T) {
	caps := memory.New(memory.Options{Flat: true}).Caps("")
	for want, off := 0, int64(0); off < caps.MaxSize; want++ {
		n, r := transfer.PartAt(caps, off)
		last, _ := transfer.PartAt(caps, r.End()-1)
		if n != want || last != n || n >= caps.MaxParts || r.Off != off || r.Len < caps.MinPart || r.Len > caps.MaxPart {
			t.Fatalf("at %d is part %d, %+v", off, n, r)
		}
		off = r.End()
	}
}
