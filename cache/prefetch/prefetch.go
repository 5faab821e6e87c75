// Package prefetch fetches files that a program has not opened yet, once it is seen to read one after another.
//
// Reads of files that lie near each other make a walk. A walk guesses the files that follow its last miss, depth
// first in the order of the listing, and asks the block cache what is worth fetching of each. These invariants hold:
//
//   - One file alone is no walk, and causes no request.
//   - Reads pay for guesses: beyond a small bonus, a walk wastes no more requests or bytes than it has read.
//   - A walk whose guesses go unused earns nothing, and so stops.
//   - Nobody waits for a guess that they did not ask for, and no timer sends one.
package prefetch

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/block"
	"github.com/mountfs/mountfs/cache/meta"
)

const (
	maxWalks = 32
	maxFiles = 16 << 10 // remembered as guessed or read
	// cousinDepth is how far below a common directory two files may lie and still be of one walk, as the
	// partitions of a table are.
	cousinDepth = 3
	// lapAfter is how many files in a row a walk reads again before it is taken to have started over.
	lapAfter = 4
)

// Prefetcher watches which files are read. It is safe for concurrent use.
type Prefetcher struct {
	blocks *block.Cache
	dirs   *meta.Cache
	ctx    context.Context // ends at Close
	stop   context.CancelFunc
	tasks  sync.WaitGroup // added to under mu, unless ctx has ended
	slots  chan struct{}  // one for each guess in flight

	mu    sync.Mutex // guards the rest, and the fields of walks and files that say so
	walks []*walk    // the most recently read comes last
	files *simplelru.LRU[string, *file]
}

// A file is one that a walk has guessed or read. Prefetcher.mu guards it.
type file struct {
	walk *walk
	read bool
	cost cost // of the guess
	upTo cost // what its walk had spent, with this
}

// New returns a prefetcher that finds files in dirs and loads them into blocks. Close it before them.
func New(blocks *block.Cache, dirs *meta.Cache) *Prefetcher {
	p := &Prefetcher{blocks: blocks, dirs: dirs, slots: make(chan struct{}, maxInFlight)}
	p.files, _ = simplelru.NewLRU[string, *file](maxFiles, nil) // fails only for a size below 1
	p.ctx, p.stop = context.WithCancel(context.Background())
	return p
}

// Close stops the guessing, and waits for that.
func (p *Prefetcher) Close() {
	p.mu.Lock()
	p.stop()
	p.mu.Unlock()
	p.tasks.Wait()
}

// Reading notes that a program has begun to read e. It never waits for the store.
func (p *Prefetcher) Reading(e backend.Entry) {
	if e.Tier != backend.Hot || meta.IsStaging(e.Path) {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return
	}
	f, known := p.files.Get(e.Path)
	known = known && !f.walk.overLocked()
	if known && f.read {
		if !f.walk.rereadLocked(e) {
			return
		}
		known = false
	}
	if known {
		f.read = true
		f.walk.hitLocked(e, f)
	} else {
		f = &file{walk: p.walkForLocked(e), read: true}
		p.files.Add(e.Path, f)
		f.walk.missLocked(e)
	}
	if last := len(p.walks) - 1; p.walks[last] != f.walk {
		p.walks = append(slices.DeleteFunc(p.walks, func(w *walk) bool { return w == f.walk }), f.walk)
	}
}

// walkForLocked returns the walk that has come nearest to e, or a new one if none is near.
func (p *Prefetcher) walkForLocked(e backend.Entry) *walk {
	p.walks = slices.DeleteFunc(p.walks, (*walk).overLocked)
	dir := backend.Parent(e.Path)
	var nearest *walk
	best := -1
	for _, w := range p.walks {
		last := backend.Parent(w.last.Path)
		shared := ancestor(dir, last)
		cousin := shared != "" && max(depth(dir), depth(last))-depth(shared) <= cousinDepth
		if (dir == last || cousin || w.deep && backend.Within(dir, w.root)) && len(shared) >= best {
			nearest, best = w, len(shared)
		}
	}
	if nearest != nil {
		return nearest
	}
	if len(p.walks) == maxWalks {
		p.walks[0].stop()
		p.walks = slices.Delete(p.walks, 0, 1)
	}
	w := newWalk(p, dir)
	p.walks = append(p.walks, w)
	return w
}

// ancestor returns the lowest directory that is, or holds, both a and b.
func ancestor(a, b string) string {
	for !backend.Within(b, a) {
		a = backend.Parent(a)
	}
	return a
}

func depth(dir string) int {
	if dir == "" {
		return 0
	}
	return 1 + strings.Count(dir, "/")
}
