package block

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mountfs/mountfs/backend"
)

const ms = time.Millisecond

func TestSmallFileIsOneRequest(t *testing.T) {
	run(t, Options{}, func(r *rig) {
		f := r.file("f", 700*kib)
		var readers sync.WaitGroup
		for range 10 {
			readers.Go(func() { r.visit(f) })
		}
		readers.Wait()
		r.expect(35*ms, 1, f.Size)
		r.visit(f)
		r.expect(0, 0, 0)
	})
}

func TestLargeFileIsReadInParallel(t *testing.T) {
	run(t, Options{Memory: 200 * mib}, func(r *rig) {
		f := r.file("f", 256*mib)
		r.visit(f)
		r.expect(400*ms, 100, f.Size) // one connection would take 3 s
	})
}

func TestStreamFromTheMiddle(t *testing.T) {
	run(t, Options{}, func(r *rig) {
		r.visit(r.file("f", 256*mib), [2]int{100 * mib, 64 * mib})
		r.expect(400*ms, 100, 2*66*mib)
	})
}

func TestReadsThatOvertakeEachOther(t *testing.T) {
	run(t, Options{}, func(r *rig) {
		var ranges [][2]int
		for i := range 512 {
			ranges = append(ranges, [2]int{(i ^ 1) * largeRead, largeRead})
		}
		r.visit(r.file("f", 64*mib), ranges...)
		r.expect(250*ms, 60, 64*mib)
	})
}

func TestHeadOfALargeFile(t *testing.T) {
	run(t, Options{}, func(r *rig) {
		r.visit(r.file("f", 256*mib), [2]int{0, 16 * kib})
		r.expect(30*ms, 1, pageSize)
	})
}

func TestRandomReadsMoveLittle(t *testing.T) {
	run(t, Options{}, func(r *rig) {
		const reads = 500
		random, ranges := rand.New(rand.NewPCG(1, 2)), [][2]int{}
		for range reads {
			ranges = append(ranges, [2]int{random.IntN(64<<10) * 4 * kib, 4 * kib})
		}
		r.visit(r.file("f", 256*mib), ranges...)
		r.expect(reads*26*ms, reads, reads*2*pageSize)
	})
}

func TestMeteredFileIsReadAheadOnlyAsFarAsItHasBeenRead(t *testing.T) {
	run(t, Options{}, func(r *rig) {
		f := r.file("f", 256*mib)
		f.Tier = backend.Metered
		r.visit(f, [2]int{0, 4 * mib})
		r.expect(200*ms, 12, 9*mib)
		if g, _ := r.cache.Predict(f.Entry, f.Entry); g.Requests > 0 {
			t.Errorf("guessed %+v", g.ranges)
		}
	})
}

func TestColumnsOfTheNextFileComeWithItsFooter(t *testing.T) {
	run(t, Options{}, func(r *rig) {
		query := func(i int) {
			size := 32*mib + i*10*kib
			r.visit(r.file(fmt.Sprint("table/", i), size),
				[2]int{size - 64*kib, 64 * kib}, [2]int{3 * mib, mib}, [2]int{14 * mib, mib}, [2]int{30 * mib, mib})
		}
		query(0)
		r.expect(150*ms, 4, 4*mib)
		for i := range 10 {
			query(1 + i)
		}
		r.expect(10*40*ms, 10*4, 10*4*mib)
	})
}

func TestColumnsThatEachHaveAHandle(t *testing.T) {
	run(t, Options{}, func(r *rig) {
		for i := range 5 {
			f := r.file(fmt.Sprint("table/", i), 32*mib)
			footer := r.cache.Open(f.Entry)
			r.must(r.read(r.Context(), footer, f, 32*mib-64*kib, 64*kib))
			for _, off := range []int{3 * mib, 5*mib + 100*kib, 20 * mib} {
				r.visit(f, [2]int{off, 900 * kib})
			}
			footer.Close()
		}
		r.expect(140*ms+4*40*ms, 5*4, 5*3200*kib)
	})
}

func TestManyStreamsShareTheMemory(t *testing.T) {
	run(t, Options{Memory: 64 * mib}, func(r *rig) {
		var readers sync.WaitGroup
		for i := range 32 {
			f := r.file(fmt.Sprint(i, "/f"), 16*mib)
			readers.Go(func() { r.visit(f) })
		}
		readers.Wait()
		r.expect(600*ms, 32*36, 32*16*mib)
	})
}

func TestTwoHundredReadersInASmallBudget(t *testing.T) {
	run(t, Options{Memory: 8 * mib}, func(r *rig) {
		var readers sync.WaitGroup
		for i := range 200 {
			f := r.file(fmt.Sprint("d/", i), 500*kib+i*10*kib)
			readers.Go(func() { r.visit(f) })
		}
		readers.Wait()
		r.expect(4*time.Second, 4000, 400*mib) // of 292 MiB
	})
}

func TestStalledRequestIsHedged(t *testing.T) {
	for _, nth := range []int64{1, 3} { // before the reply, and within the body
		run(t, Options{}, func(r *rig) {
			var calls atomic.Int64
			r.store.setFault(func(ctx context.Context) error {
				if calls.Add(1) == nth {
					<-ctx.Done()
				}
				return ctx.Err()
			})
			r.visit(r.file("f", mib))
			r.expect(2*firstPatience, 2, 2*mib)
		})
	}
}

func TestSlowStoreIsNotSentEverythingTwice(t *testing.T) {
	run(t, Options{}, func(r *rig) {
		r.store.setFault(func(context.Context) error {
			time.Sleep(10 * time.Second)
			return nil
		})
		var readers sync.WaitGroup
		for i := range 100 {
			f := r.file(fmt.Sprint(i), kib)
			readers.Go(func() { r.visit(f) })
		}
		readers.Wait()
		r.expect(time.Minute, 110, mib)
	})
}
