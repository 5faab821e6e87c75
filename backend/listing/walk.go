package listing

import (
	"context"
	"iter"
	"sync"

	"github.com/tidwall/btree"

	"github.com/mountfs/mountfs/backend"
)

const (
	walkRequests = 32     // directories being listed ahead of the caller
	walkEntries  = 20_000 // entries held for the caller, past which no more are asked for
)

// A walker lists a tree of real directories depth first, and fetches the first pages of those to come.
type walker struct {
	ctx      context.Context
	store    backend.Store
	requests sync.WaitGroup

	mu      sync.Mutex                // guards the fields below
	waiting btree.Map[string, string] // paths of directories that are yet to be asked for, by key
	fetched map[string]*firstPage     // by path
	running int
	held    int
}

type firstPage struct {
	done chan struct{} // closed once the fields below are set
	span Span
	err  error
}

func walk(ctx context.Context, s backend.Store, dir string) iter.Seq2[backend.Entry, error] {
	return func(yield func(backend.Entry, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		w := &walker{ctx: ctx, store: s, fetched: map[string]*firstPage{}}
		defer w.requests.Wait()
		defer cancel()
		w.visit(dir, yield)
	}
}

func (w *walker) visit(dir string, yield func(backend.Entry, error) bool) bool {
	flat := w.store.Caps(dir).Flat // a store within a union
	entries := tidy(w.ctx, w.store, dir, w.pages(dir))
	if flat {
		entries = Tree(w.ctx, w.store, dir)
	}
	for e, err := range entries {
		if !yield(e, err) || err != nil || !flat && e.Kind == backend.Dir && !w.visit(e.Path, yield) {
			return false
		}
	}
	return true
}

func (w *walker) pages(dir string) iter.Seq2[Span, error] {
	return func(yield func(Span, error) bool) {
		first := w.take(dir)
		if !yield(first.span, first.err) || first.err != nil || !first.span.More {
			return
		}
		for span, err := range serial(w.ctx, w.store, backend.Query{Dir: dir, After: first.span.Last()}) {
			w.mu.Lock()
			w.discoverLocked(span)
			w.mu.Unlock()
			if !yield(span, err) {
				return
			}
		}
	}
}

// take waits for the first page of dir.
func (w *walker) take(dir string) *firstPage {
	w.mu.Lock()
	first := w.fetched[dir]
	if first == nil {
		w.waiting.Delete(dirKey(dir))
		first = w.fetchLocked(dir)
	}
	w.mu.Unlock()
	<-first.done

	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.fetched, dir)
	w.held -= 1 + len(first.span.Items)
	w.discoverLocked(Span{})
	return first
}

func (w *walker) fetchLocked(dir string) *firstPage {
	first := &firstPage{done: make(chan struct{})}
	w.fetched[dir] = first
	w.running++
	w.requests.Go(func() {
		defer close(first.done)
		first.span, first.err = First(w.ctx, w.store, backend.Query{Dir: dir})
		w.mu.Lock()
		defer w.mu.Unlock()
		w.running--
		w.held += 1 + len(first.span.Items)
		w.discoverLocked(first.span)
	})
	return first
}

// discoverLocked notes the directories in span, and asks for those that the caller will reach first.
func (w *walker) discoverLocked(span Span) {
	for _, item := range span.Items {
		if item.Kind == backend.Dir && !w.store.Caps(item.Path).Flat {
			w.waiting.Set(dirKey(item.Path), item.Path)
		}
	}
	for w.running < walkRequests && w.held < walkEntries && w.ctx.Err() == nil {
		_, dir, ok := w.waiting.PopMin()
		if !ok {
			return
		}
		w.fetchLocked(dir)
	}
}

func dirKey(path string) string { return path + "/" }
