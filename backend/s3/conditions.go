package s3

import (
	"context"
	"errors"
	"io/fs"
	"net/http"
	"sync"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// Servers other than AWS may ignore a condition without a word, and differently for each call. So until a call is
// known to honour one, the store looks at the object just before it writes.
//
// It finds out at no risk and with no scratch object. Once a look has shown that a write may go ahead, the write is
// sent with a condition that is known to be false. A server that ignores it has done just what was wanted. One that
// refuses gets the write again, with its true condition.

// noSuchVersion has the form of an ETag, and is no object's.
const noSuchVersion = backend.Version("6d6f756e74667320666f756e64206f75")

// probeWait bounds how long writes wait to learn from another's probe, which saves each of them a look.
const probeWait = 500 * time.Millisecond

// support is what a server does with a condition.
type support uint8

const (
	unknown support = iota
	honoured
	ignored
	rejected // as not implemented
)

// A guard holds what is known of the conditions of one call of the API.
type guard struct {
	mu      sync.Mutex    // guards the fields below
	create  support       // If-None-Match: *
	replace support       // If-Match, also when the key is gone
	probing chan struct{} // closed when the probe in progress ends
}

func (g *guard) weak() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.create >= ignored || g.replace >= ignored
}

func (g *guard) fieldLocked(cond backend.Cond) *support {
	if cond.Absent {
		return &g.create
	}
	return &g.replace
}

func (g *guard) known(cond backend.Cond) support {
	g.mu.Lock()
	defer g.mu.Unlock()
	return *g.fieldLocked(cond)
}

func (g *guard) learn(cond backend.Cond, found support) {
	g.mu.Lock()
	defer g.mu.Unlock()
	*g.fieldLocked(cond) = found
}

// claim returns a function that ends the probe, if the caller is to make one with the false condition lie.
// Otherwise it waits a little for any probe that is in progress.
func (g *guard) claim(ctx context.Context, lie backend.Cond, willing bool) (done func()) {
	g.mu.Lock()
	probing := g.probing
	if probing == nil && willing && *g.fieldLocked(lie) == unknown {
		g.probing = make(chan struct{})
		done = sync.OnceFunc(func() {
			g.mu.Lock()
			defer g.mu.Unlock()
			close(g.probing)
			g.probing = nil
		})
	}
	g.mu.Unlock()
	if probing != nil {
		select {
		case <-probing:
		case <-time.After(probeWait):
		case <-ctx.Done():
		}
	}
	return done
}

// A write is a conditional change of one key.
type write struct {
	guard *guard
	key   string
	cond  backend.Cond
	// seen is the key's header, if the caller has only just fetched it.
	seen http.Header
	// cheap says that sending it twice costs little more than a look.
	cheap bool
	// repeatable says that applying it twice is as good as once.
	repeatable bool
	removes    bool
	// send makes the request with a condition that allows one thing, or anything.
	send func(backend.Cond) error
}

// apply makes w if its condition holds. Otherwise it returns ErrChanged or, for a key that is gone, maybe fs.ErrNotExist.
func (s *Store) apply(ctx context.Context, w write) error {
	if w.cond.Any {
		return w.send(w.cond)
	}
	// No header can allow both a version and nothing, or neither.
	simple := w.cond.Absent == (w.cond.Version == "")
	var endProbe func()
	if simple && w.guard.known(w.cond) == unknown {
		endProbe = w.guard.claim(ctx, w.lie(), w.cheap)
	}
	if endProbe != nil {
		defer endProbe()
	} else if simple && w.guard.known(w.cond) == honoured {
		return w.send(w.cond)
	}
	if err := s.look(ctx, &w); err != nil {
		return err
	}
	if endProbe != nil {
		return w.probe(endProbe)
	}
	return w.sendLooked()
}

// look checks the condition of w, and narrows it to what the key holds.
func (s *Store) look(ctx context.Context, w *write) (err error) {
	if w.seen == nil {
		w.seen, err = s.head(ctx, w.key)
	}
	now := backend.Is(versionOf(w.seen.Get("Etag")))
	if errors.Is(err, fs.ErrNotExist) && w.cond.Absent {
		now, err = backend.Absent(), nil
	}
	switch {
	case err != nil:
		return err
	case w.seen != nil && now.Version == "", !w.cond.Holds(now.Version):
		return backend.ErrChanged
	}
	w.cond = now
	return nil
}

// lie returns a condition that is false if that of w is true.
func (w write) lie() backend.Cond {
	if w.cond.Absent || w.removes {
		return backend.Is(noSuchVersion)
	}
	return backend.Absent()
}

// sendLooked makes w, whose condition has just been seen to hold. A server that may honour it still gets it.
func (w write) sendLooked() error {
	if w.guard.known(w.cond) != rejected {
		if err := w.send(w.cond); !rejectsCondition(err) {
			return err
		}
	}
	err := w.send(backend.Any())
	if err == nil {
		w.guard.learn(w.cond, rejected)
	}
	return err
}

func rejectsCondition(err error) bool {
	return refusalIn(err).objectsTo("if-match", "if-none-match", "condition")
}

func conditionFailed(err error) bool {
	return errors.Is(err, backend.ErrChanged) || errors.Is(err, fs.ErrNotExist)
}

// probe makes w, whose condition has just been seen to hold, and learns from it. It may call learnt early.
func (w write) probe(learnt func()) error {
	lie := w.lie()
	switch err := w.send(lie); {
	case err == nil:
		w.guard.learn(lie, ignored)
		if w.repeatable && w.cond.Absent && w.guard.known(w.cond) == unknown {
			// MinIO ignores If-Match on a missing key, yet honours If-None-Match, which is now false.
			if err := w.send(w.cond); err == nil {
				w.guard.learn(w.cond, ignored)
			} else if conditionFailed(err) {
				w.guard.learn(w.cond, honoured)
			}
		}
		return nil
	case rejectsCondition(err):
		w.guard.learn(lie, rejected)
		return w.sendLooked()
	case !conditionFailed(err):
		return err
	case w.removes && errors.Is(err, backend.ErrChanged): // it has no source to blame
		w.guard.learn(lie, honoured)
		learnt()
	}
	// Only a success now shows that it was the lie that failed, and not the source of a copy.
	err := w.sendLooked()
	if err == nil {
		w.guard.learn(lie, honoured)
		if w.cond.Absent && w.guard.known(w.cond) == unknown { // servers took up If-None-Match before If-Match
			w.guard.learn(w.cond, honoured)
		}
	}
	return err
}

// withCondition returns h with cond, which allows one thing or anything, in place of any that it had.
func withCondition(h http.Header, cond backend.Cond) http.Header {
	h.Del("If-Match")
	h.Del("If-None-Match")
	switch {
	case cond.Any:
	case cond.Absent:
		h.Set("If-None-Match", "*")
	default:
		h.Set("If-Match", etagOf(cond.Version))
	}
	return h
}
