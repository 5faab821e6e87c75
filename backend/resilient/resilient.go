// Package resilient wraps a store in the one layer that retries, limits and counts its calls.
//
// A call is repeated, after a jittered pause and for a bounded time, if it was certainly not applied or if
// applying it twice does no harm. A conditional write whose outcome is unknown is neither: its error goes to the
// caller, and package transfer settles it. Every wait ends with the call's context.
package resilient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/mountfs/mountfs/backend"
)

const (
	// defaultPatience outlasts a NameNode failover, in which fencing alone can take a minute.
	defaultPatience = 90 * time.Second
	firstPause      = 20 * time.Millisecond
	longestPause    = 4 * time.Second
	// leastCeiling leaves room for the parts of a large file, however few small calls a store can use.
	leastCeiling = 64
	// removesPerRequest is about how many concurrent removals a flat store gathers into one request.
	removesPerRequest = 100
)

// Options configure a Store. The zero value is a good one.
type Options struct {
	Bandwidth *Bandwidth    // nil for no limit
	Patience  time.Duration // for how long a call that makes no progress is repeated; 90 s by default
	Log       *slog.Logger  // told when the store starts and stops failing
}

// Store is a backend.Store that rides out the faults of another.
type Store struct {
	inner     backend.Store
	bandwidth *Bandwidth
	patience  time.Duration
	gates     [lanes]gate
	meter     meter
}

var _ backend.Store = (*Store)(nil)

// Wrap returns s with retries, limits and statistics. Closing the result closes s.
func Wrap(s backend.Store, o Options) *Store {
	r := &Store{inner: s, bandwidth: o.Bandwidth, patience: cmp.Or(o.Patience, defaultPatience)}
	root := s.Locate("")
	r.meter.log = cmp.Or(o.Log, slog.New(slog.DiscardHandler)).With("site", root.Site, "root", root.Path)
	caps := s.Caps("")
	for l := range lanes {
		ceiling := max(caps.Concurrency, leastCeiling)
		if l == removals && caps.Flat {
			ceiling *= removesPerRequest
		}
		r.gates[l].ceiling, r.gates[l].limit = ceiling, ceiling
	}
	return r
}

// A policy says after which failures a call may be made again.
type policy uint8

const (
	never       policy = iota
	ifUnapplied        // a second application could fail a condition, or undo another writer's work
	always
)

// A series is the attempts at one call.
type series struct {
	store  *Store
	kind   kind
	policy policy

	since time.Time     // of the first failure since the last progress
	pause time.Duration // the longest that the next one may be
	doubt bool          // an attempt may have been applied
}

// do makes a call until it succeeds or must be given up.
func (s *Store) do(ctx context.Context, k kind, p policy, call func() error) error {
	return (&series{store: s, kind: k, policy: p}).run(ctx, call)
}

// fetch is do for a call that returns a value.
func fetch[T any](ctx context.Context, s *Store, k kind, p policy, call func() (T, error)) (v T, err error) {
	err = s.do(ctx, k, p, func() (err error) { v, err = call(); return err })
	return v, err
}

func (r *series) run(ctx context.Context, call func() error) error {
	for {
		pass, err := r.enter(ctx)
		if err != nil {
			return r.final(err)
		}
		err = call()
		r.leave(ctx, pass, err)
		if err == nil {
			return nil
		}
		if err := r.backOff(ctx, err); err != nil {
			return err
		}
	}
}

func (r *series) enter(ctx context.Context) (pass, error) {
	return r.store.gates[r.kind.lane()].enter(ctx)
}

func (r *series) leave(ctx context.Context, p pass, err error) {
	r.store.gates[r.kind.lane()].leave(p, err)
	r.store.meter.record(ctx, r.kind, err)
}

// progressed renews the patience.
func (r *series) progressed() { r.since, r.pause = time.Time{}, 0 }

// backOff waits for the time of the next attempt, or returns the error that ends the call.
func (r *series) backOff(ctx context.Context, failure error) error {
	unknown := errors.Is(failure, backend.ErrUnknownOutcome)
	if r.policy == never || !faulty(failure) || unknown && r.policy != always {
		return r.final(failure)
	}
	r.doubt = r.doubt || unknown
	if r.since.IsZero() {
		r.since, r.pause = time.Now(), firstPause
	}
	if waited := time.Since(r.since); waited >= r.store.patience {
		return r.final(fmt.Errorf("%w (still so after %v)", failure, waited.Round(time.Second)))
	}
	select {
	case <-time.After(r.pause/2 + rand.N(r.pause/2)):
		r.pause = min(2*r.pause, longestPause)
		return nil
	case <-ctx.Done():
		return r.final(fmt.Errorf("%w while retrying: %w", ctx.Err(), failure))
	}
}

// final keeps an error from saying "not applied" of a call that an earlier attempt may have applied.
func (r *series) final(err error) error {
	if r.doubt && errors.Is(err, backend.ErrUnavailable) && !errors.Is(err, backend.ErrUnknownOutcome) {
		return fmt.Errorf("%w: %s", backend.ErrUnknownOutcome, err.Error())
	}
	return err
}

// faulty reports whether err is a failure to answer, and not an answer.
func faulty(err error) bool {
	return errors.Is(err, backend.ErrUnavailable) || errors.Is(err, backend.ErrUnknownOutcome)
}
