package prefetch

import (
	"context"
	"iter"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/listing"
	"github.com/mountfs/mountfs/cache/meta"
)

// A tour visits the entries that follow a file, depth first, up to the end of a directory above it.
type tour struct {
	dirs *meta.Cache
	from backend.Entry
	root string
	deep bool // it enters subdirectories, each after visiting it
	wrap bool // before it leaves a directory, it visits what precedes the place where it began
}

// run goes on until visit returns false or a listing fails.
func (t tour) run(ctx context.Context, visit func(backend.Entry) bool) {
	for at := t.from; at.Path != t.root; {
		dir := backend.Entry{Path: backend.Parent(at.Path), Kind: backend.Dir}
		if !t.through(ctx, t.dirs.ListAfter(ctx, at), visit) ||
			t.wrap && !t.through(ctx, before(at, t.dirs.List(ctx, dir.Path)), visit) {
			return
		}
		at = dir
	}
}

func (t tour) through(ctx context.Context, entries iter.Seq2[backend.Entry, error], visit func(backend.Entry) bool) bool {
	for e, err := range entries {
		if err != nil || !visit(e) {
			return false
		}
		if t.deep && e.Kind == backend.Dir && !meta.IsStaging(e.Path) && !t.through(ctx, t.dirs.List(ctx, e.Path), visit) {
			return false
		}
	}
	return true
}

func before(end backend.Entry, entries iter.Seq2[backend.Entry, error]) iter.Seq2[backend.Entry, error] {
	return func(yield func(backend.Entry, error) bool) {
		for e, err := range entries {
			if err == nil && listing.Compare(e, end) >= 0 || !yield(e, err) {
				return
			}
		}
	}
}
