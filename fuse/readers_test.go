package fuse

import (
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

type fakeRequest struct {
	thread uint32
	takes  time.Duration
}

// serveFakes starts readers of the requests sent on the channel, and counts how many were started.
func serveFakes(t *testing.T) (requests chan fakeRequest, started *atomic.Int32) {
	t.Helper()
	requests, started = make(chan fakeRequest), new(atomic.Int32)
	r := new(readers)
	r.start(func() {
		started.Add(1)
		for request := range requests {
			r.took(request.thread)
			if time.Sleep(request.takes); !r.answered() {
				return
			}
		}
	})
	t.Cleanup(func() {
		close(requests)
		time.Sleep(time.Hour)
	})
	return requests, started
}

func TestALoneCallerKeepsOneReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests, started := serveFakes(t)
		call := func(n int) {
			for range n {
				requests <- fakeRequest{1, patience / 10}
				time.Sleep(patience / 9)
			}
		}
		call(2 * crowdSpan)
		before := started.Load()
		if call(1000); started.Load() != before {
			t.Errorf("%d more readers started", started.Load()-before)
		}
	})
}

func TestSlowRequestsHoldUpNoOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		requests, _ := serveFakes(t)
		for i := range 100 {
			began := time.Now()
			requests <- fakeRequest{1, time.Duration(i%2) * time.Minute}
			if waited := time.Since(began); waited > 2*patience {
				t.Fatalf("request %d waited %v", i, waited)
			}
		}
	})
}
