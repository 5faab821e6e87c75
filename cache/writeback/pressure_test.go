package writeback

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/memory"
	"github.com/mountfs/mountfs/cache/writeback/disk/disktest"
)

const testSegment = 100

// cramped is a queue whose state folder may hold only a few small segments.
type cramped struct {
	*Queue
	t     *testing.T
	store *memory.Store
}

func withSegments(t *testing.T, segments int64, test func(*testing.T, cramped)) {
	synctest.Test(t, func(t *testing.T) {
		store := memory.New(memory.Options{Flat: true, MinPart: testSegment, MaxPart: testSegment})
		c := configFor(t, store, disktest.New())
		c.Sizes, c.Memory = Sizes{Segment: testSegment, Stream: 2 * testSegment}, segments*segmentCost
		q, err := Open(c)
		must(t, err)
		defer func() { must(t, q.Close()) }()
		test(t, cramped{q, t, store})
	})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func segmentOf(b byte) []byte { return bytes.Repeat([]byte{b}, testSegment) }

// fill returns a new file, still open, that takes one segment.
func (q cramped) fill(path string, b byte) *File {
	f := q.Create(Permit{}, path, nil)
	must(q.t, f.Write(q.t.Context(), segmentOf(b), 0))
	return f
}

func (q cramped) close(f *File) {
	_, err := f.CloseWrite()
	must(q.t, err)
}

func (q cramped) outage() {
	q.store.SetHooks(memory.Hooks{Before: func(context.Context, memory.Call) error { return backend.ErrUnavailable }})
}

func (q cramped) wantStored(path, want string) {
	q.t.Helper()
	must(q.t, q.WaitBeneath(q.t.Context(), ""))
	if got := string(q.store.Snapshot().Files[path].Data); got != want {
		q.t.Errorf("%s holds %d bytes, %.40q; want %d, %.40q", path, len(got), got, len(want), want)
	}
}

func TestAFileMayOutgrowTheMemoryThatIndexesItsChunks(t *testing.T) {
	withSegments(t, 4, func(t *testing.T, q cramped) {
		f := q.Create(Permit{}, "f", nil)
		var want []byte
		for b := byte('a'); b <= 'z'; b++ {
			must(t, f.Write(t.Context(), segmentOf(b), int64(len(want))))
			want = append(want, segmentOf(b)...)
			if names, _ := q.folder.Names(); len(names) > 5 { // with the journal
				t.Fatalf("the state folder has %q", names)
			}
		}
		q.close(f)
		q.wantStored("f", string(want))
	})
}

func TestAWriterThatIsKilledOnAFullDiskLeavesNoHole(t *testing.T) {
	withSegments(t, 2, func(t *testing.T, q cramped) {
		q.outage()
		q.close(q.fill("queued", 'q'))
		f := q.fill("f", 'a')
		killed, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := f.Write(killed, []byte("never written"), 10); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("the write did not wait for room: %v", err)
		}
		q.close(f)
		q.store.SetHooks(memory.Hooks{})
		q.wantStored("f", string(segmentOf('a')))
	})
}

func TestASpoiledDraftIsNotReadAsZeros(t *testing.T) {
	withSegments(t, 1, func(t *testing.T, q cramped) {
		f := q.fill("f", 'a')
		if err := f.Write(t.Context(), []byte("more"), testSegment); !errors.Is(err, syscall.ENOSPC) || !strings.Contains(err.Error(), "--memory") {
			t.Fatalf("the write gave %v", err)
		}
		err := f.Read(t.Context(), q.readDirect, 0, 4, func(p []byte) { t.Errorf("read %q", p) })
		if !errors.Is(err, backend.ErrChanged) {
			t.Errorf("the read gave %v", err)
		}
	})
}

func TestASymlinkIsAcceptedWhileWritersWaitForRoom(t *testing.T) {
	withSegments(t, 1, func(t *testing.T, q cramped) {
		q.close(q.fill("f", 'a'))
		_, err := q.Symlink(Permit{}, "link", "f", &backend.Attrs{})
		must(t, err)
		q.wantStored("link", "f")
	})
}

func TestOnlyAFileThatHasShedDependsOnItsUpload(t *testing.T) {
	for segments, survives := range map[int64]bool{100: true, 4: false} {
		withSegments(t, segments, func(t *testing.T, q cramped) {
			f := q.Create(Permit{}, "f", nil)
			for i := range int64(30) {
				must(t, f.Write(t.Context(), segmentOf('a'), i*testSegment))
			}
			synctest.Wait()
			uploads := q.store.Snapshot().Uploads
			if len(uploads) != 1 {
				t.Fatalf("the uploads are %v", uploads)
			}
			must(t, q.store.Abort(t.Context(), uploads[0])) // as a lifecycle rule would
			mustWait, err := f.Seal(IfWritten)
			must(t, err)
			q.close(f)
			if err := f.Wait(t.Context()); mustWait == survives || errors.Is(err, errUploadLost) == survives {
				t.Errorf("with %d segments the close waits: %v, and gives %v", segments, mustWait, err)
			}
			q.wantStored("f", map[bool]string{true: strings.Repeat("a", 30*testSegment)}[survives])
		})
	}
}

func TestAFullQueueHoldsBackNewChanges(t *testing.T) {
	withSegments(t, 1, func(t *testing.T, q cramped) {
		intent := Intent{Path: "new", Access: backend.Write}
		_, err := q.Admit(t.Context(), intent)
		must(t, err)
		q.outage()
		for i := range q.maxOps {
			q.close(q.Create(Permit{}, fmt.Sprint(i), nil))
		}
		impatient, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := q.Admit(impatient, intent); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("one more change gave %v", err)
		}
		q.store.SetHooks(memory.Hooks{})
		_, err = q.Admit(t.Context(), intent)
		must(t, err)
	})
}

func TestATreeThatWouldNotFitTheQueueIsLeftToMv(t *testing.T) {
	withSegments(t, 1, func(t *testing.T, q cramped) {
		for i := range q.maxOps {
			q.store.Seed(fmt.Sprint("a/", i), nil, nil)
		}
		if _, err := q.PlanMove(t.Context(), "a", "b", nil); !errors.Is(err, syscall.EXDEV) || !q.Idle() {
			t.Errorf("the rename gave %v", err)
		}
	})
}

func TestAFileThatIsNeverLeftAloneIsStillStored(t *testing.T) {
	withSegments(t, 1000, func(t *testing.T, q cramped) {
		f := q.fill("f", 'a')
		q.close(f)
		for start := time.Now(); q.store.Snapshot().Files["f"].Data == nil; time.Sleep(quiet / 2) {
			if time.Since(start) > longestDelay+time.Second {
				t.Fatal("each change puts it off again")
			}
			f.OpenWrite(Permit{})
			must(t, f.Write(t.Context(), []byte("b"), 0))
			q.close(f)
		}
	})
}

func TestSmallFilesAreFetchedForEditingAFewAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size, fit = 100_000, 3
		store := memory.New(memory.Options{Flat: true})
		c := configFor(t, store, disktest.New())
		c.Sizes, c.Memory = Sizes{Small: size}, 2*fit*size
		q, err := Open(c)
		must(t, err)
		var reads atomic.Int32
		answer := make(chan struct{})
		store.SetHooks(memory.Hooks{Before: func(context.Context, memory.Call) error {
			reads.Add(1)
			<-answer
			return nil
		}})
		var writers sync.WaitGroup
		for i := range 10 {
			e := store.Seed(fmt.Sprint(i), make([]byte, size), nil)
			f := q.File(View{Path: e.Path, Info: infoOf(e), rev: storedRev(e)})
			f.OpenWrite(Permit{})
			writers.Go(func() {
				if err := f.Write(t.Context(), []byte("tail"), size); err != nil {
					t.Error(err)
				}
			})
		}
		if synctest.Wait(); reads.Load() != fit {
			t.Errorf("%d files are fetched at once", reads.Load())
		}
		close(answer)
		writers.Wait()
		must(t, q.Close())
	})
}
