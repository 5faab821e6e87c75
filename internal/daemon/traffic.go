package daemon

import (
	"sync"
	"time"

	"github.com/mountfs/mountfs/internal/control"
	"github.com/mountfs/mountfs/internal/stores"
)

const (
	sampleEvery = time.Second
	samplesKept = 3 // so rates cover the last few seconds
)

// traffic turns the stores' counts into rates.
type traffic struct {
	stores   []*stores.Store
	stop     chan struct{}
	sampling sync.WaitGroup

	mu      sync.Mutex // guards samples
	samples []sample   // the oldest first
}

type sample struct {
	at     time.Time
	stores []control.Store
}

func watchTraffic(all []*stores.Store) *traffic {
	t := &traffic{stores: all, stop: make(chan struct{})}
	t.samples = []sample{t.sample()}
	t.sampling.Go(func() {
		for tick := time.Tick(sampleEvery); ; {
			select {
			case <-t.stop:
				return
			case <-tick:
			}
			t.mu.Lock()
			t.samples = append(t.samples[max(len(t.samples)+1-samplesKept, 0):], t.sample())
			t.mu.Unlock()
		}
	})
	return t
}

func (t *traffic) sample() sample {
	now := sample{at: time.Now()}
	for _, s := range t.stores {
		stats := s.Stats()
		store := control.Store{
			Name: s.Spec.Name, URL: s.Spec.URL.String(), WeakConditions: s.Caps("").WeakConditions,
			Requests: stats.Requests, Errors: stats.Errors, BytesRead: stats.BytesRead, BytesWritten: stats.BytesWritten,
		}
		if !stats.FailingSince.IsZero() {
			store.Problem = stats.LastError
		}
		now.stores = append(now.stores, store)
	}
	return now
}

func (t *traffic) status() []control.Store {
	t.mu.Lock()
	then := t.samples[0]
	t.mu.Unlock()
	now := t.sample()
	seconds := max(now.at.Sub(then.at), sampleEvery).Seconds()
	for i := range now.stores {
		s := &now.stores[i]
		s.ReadRate = int64(float64(s.BytesRead-then.stores[i].BytesRead) / seconds)
		s.WriteRate = int64(float64(s.BytesWritten-then.stores[i].BytesWritten) / seconds)
	}
	return now.stores
}

func (t *traffic) Close() error {
	close(t.stop)
	t.sampling.Wait()
	return nil
}
