package prefetch

import (
	"context"
	"path"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/listing"
	"github.com/mountfs/mountfs/cache/block"
)

const (
	idleLimit = time.Minute // without a read, after which a walk is over

	// Looking for files to guess is paid for too: an entry takes one step, and a directory, which may need a
	// request, many.
	stepsPerRead = 256
	stepsPerDir  = 128
	maxSteps     = 64 * stepsPerRead

	// A program may want only some types of file. No more than this many of a type are guessed until it reads one.
	guessesPerType = 8
	maxTypes       = 256
	typeRead       = -1
)

// A walk is one program's way through some files, and the goroutine that runs ahead of it.
type walk struct {
	p    *Prefetcher
	ctx  context.Context // ends with the walk
	stop context.CancelFunc
	wake chan struct{}

	// Guarded by Prefetcher.mu.
	last    backend.Entry // read
	lastAt  time.Time
	missed  *backend.Entry // where to go on from, if that has changed
	root    string         // guesses stay within it
	deep    bool           // and enter its subdirectories
	budget  budget
	steps   int
	rereads int
	types   map[string]int // guesses by extension, or typeRead
	running bool
}

func newWalk(p *Prefetcher, dir string) *walk {
	w := &walk{
		p: p, wake: make(chan struct{}, 1), root: dir, lastAt: time.Now(),
		budget: newBudget(p.blocks.Memory()), types: map[string]int{},
	}
	w.ctx, w.stop = context.WithCancel(p.ctx)
	return w
}

// overLocked ends w if it has been idle, and reports whether it has ended.
func (w *walk) overLocked() bool {
	if time.Since(w.lastAt) >= idleLimit {
		w.stop()
	}
	return w.ctx.Err() != nil
}

// rereadLocked notes a second read of e, and reports whether that has ended w.
func (w *walk) rereadLocked(e backend.Entry) bool {
	if e.Path != w.last.Path {
		w.last = e
		if w.rereads++; w.rereads == lapAfter {
			w.stop()
		}
	}
	return w.ctx.Err() != nil
}

func (w *walk) hitLocked(e backend.Entry, f *file) {
	w.budget.hit(f.cost, f.upTo)
	w.readLocked(e)
}

func (w *walk) missLocked(e backend.Entry) {
	dir := backend.Parent(e.Path)
	sibling := w.last.Path != "" && backend.Parent(w.last.Path) == dir
	w.budget.miss(cost{1, min(e.Size, block.SmallFile)}, listing.Compare(e, w.last) < 0)
	w.root = ancestor(w.root, w.p.dirs.WalkRoot(dir))
	w.deep = w.deep || w.root != dir
	w.missed = &e
	w.readLocked(e)
	if !w.running && (sibling || w.budget.misses > 2) {
		w.running = true
		w.p.tasks.Go(w.run)
	}
}

func (w *walk) readLocked(e backend.Entry) {
	w.last, w.lastAt, w.rereads = e, time.Now(), 0
	w.steps = min(w.steps+stepsPerRead, maxSteps)
	if ext := path.Ext(e.Path); len(w.types) < maxTypes || w.types[ext] != 0 {
		w.types[ext] = typeRead
	}
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// run starts a tour at each miss.
func (w *walk) run() {
	for {
		var t tour
		if !w.await(func() bool {
			if w.missed == nil || !w.budget.allows() {
				return false
			}
			t = tour{dirs: w.p.dirs, from: *w.missed, root: w.root, deep: w.deep, wrap: w.budget.shuffled()}
			w.missed = nil
			return true
		}) {
			return
		}
		t.run(w.ctx, w.visit)
	}
}

// await waits for ready, which it calls under the lock after each read. It returns false if w ends first.
func (w *walk) await(ready func() bool) bool {
	for {
		w.p.mu.Lock()
		over := w.overLocked()
		ok := !over && ready()
		w.p.mu.Unlock()
		if over || ok {
			return ok
		}
		select {
		case <-w.wake:
		case <-time.After(idleLimit):
		case <-w.ctx.Done():
		}
	}
}

// visit guesses e if it should, and waits until another guess is paid for. It reports whether the tour goes on.
func (w *walk) visit(e backend.Entry) bool {
	steps := 1
	switch e.Kind {
	case backend.Dir:
		steps = stepsPerDir
	case backend.File:
		w.guess(e)
	}
	var moved bool
	return w.await(func() bool {
		if moved = w.missed != nil; !moved && (w.steps < steps || !w.budget.allows()) {
			return false
		}
		w.steps -= steps
		return true
	}) && !moved
}

func (w *walk) guess(e backend.Entry) {
	var g block.Guess
	// What to fetch of a large file may not be known until the program has finished with another.
	w.await(func() bool {
		if w.missed != nil || !w.wantsLocked(e) {
			return true
		}
		var known bool
		if g, known = w.p.blocks.Predict(e, w.last); known {
			// A file that is in memory counts as a request, so that it paces the walk like any other.
			f := &file{walk: w, cost: cost{max(1, g.Requests), g.Bytes}}
			f.upTo = w.budget.spend(f.cost)
			w.p.files.Add(e.Path, f)
			if ext := path.Ext(e.Path); w.types[ext] != typeRead && len(w.types) < maxTypes {
				w.types[ext]++
			}
		}
		return known || w.last.Size <= block.SmallFile
	})
	if g.Requests > 0 {
		w.fetch(g)
	}
}

func (w *walk) wantsLocked(e backend.Entry) bool {
	f, known := w.p.files.Peek(e.Path)
	return (!known || f.walk != w && (f.read || f.walk.overLocked())) &&
		e.Tier == backend.Hot && e.Size > 0 && w.types[path.Ext(e.Path)] < guessesPerType
}

func (w *walk) fetch(g block.Guess) {
	p := w.p
	select {
	case p.slots <- struct{}{}:
	case <-w.ctx.Done():
		return
	}
	p.tasks.Go(func() {
		err := p.blocks.Prefetch(p.ctx, g)
		<-p.slots
		if err != nil { // a program that reads the file will get its own
			p.mu.Lock()
			defer p.mu.Unlock()
			w.budget.balance = cost{}
		}
	})
}
