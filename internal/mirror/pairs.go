package mirror

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"slices"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/listing"
)

// lookupBatch is how many listed names are looked up before any is handed on.
const lookupBatch = 2048

type entries = iter.Seq2[backend.Entry, error]

// A pair is what the two sides have at one place in the listings' order. Either may be nil.
type pair struct {
	src, dst *backend.Entry
	pack     *pack // what src is to be made from, if it is in no store
}

func (p pair) either() *backend.Entry {
	if p.src != nil {
		return p.src
	}
	return p.dst
}

// pruned is a store in which a directory that is of no interest is empty, and costs no request.
type pruned struct {
	backend.Store
	root   string
	filter filter
	// passOver says whether a directory that cannot be listed is to be empty too, so that the others still are listed.
	passOver func(dir string, err error) bool
}

func (s pruned) List(ctx context.Context, q backend.Query) iter.Seq2[backend.Page, error] {
	return func(yield func(backend.Page, error) bool) {
		dir := backend.Rebase(q.Dir, s.root, "")
		if s.filter.judge(dir, backend.Dir) == excluded {
			return
		}
		for page, err := range s.Store.List(ctx, q) {
			if err != nil && s.passOver(dir, err) {
				yield(backend.Page{}, nil)
				return
			}
			if !yield(page, err) {
				return
			}
		}
	}
}

// tree yields what lies beneath dir. Its paths are relative to the root.
func (s pruned) tree(ctx context.Context, dir string) entries {
	dir = backend.Join(s.root, dir)
	list, shallow := listing.Tree, dir == s.root && s.filter.shallow() && s.Caps(dir).Flat
	if shallow { // a deep listing could be of a whole bucket
		list = listing.Dir
	}
	return func(yield func(backend.Entry, error) bool) {
		for e, err := range list(ctx, s, dir) {
			if err != nil {
				yield(e, err)
				return
			}
			e.Path = backend.Rebase(e.Path, s.root, "")
			descend := shallow && e.Kind == backend.Dir
			e.Keyed = e.Keyed || descend // for all that such a listing tells
			if !yield(e, nil) {
				return
			}
			if descend {
				for e, err := range s.tree(ctx, e.Path) {
					if !yield(e, err) || err != nil {
						return
					}
				}
			}
		}
	}
}

func (p *pass) sourceTree(dir string) entries {
	return pruned{Store: p.Source, filter: p.filter, passOver: p.unlisted}.tree(p.ctx, dir)
}

// unlisted counts one closed or vanished directory as a failure, which is what keeps its twin from being deleted.
func (p *pass) unlisted(dir string, err error) bool {
	alone := dir != "" && (errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist))
	if alone {
		p.fail(dir, err)
	}
	return alone
}

func (p *pass) destTree(dir string) entries {
	s := pruned{Store: p.Dest, root: p.Dir, filter: p.filter, passOver: func(dir string, err error) bool {
		return errors.Is(err, fs.ErrNotExist) || p.unlisted(dir, err)
	}}
	if p.packs() { // the filter is about the names of inputs
		s.filter = filter{}
	}
	return s.tree(p.ctx, dir)
}

func nothing(func(backend.Entry, error) bool) {}

// walk calls visit for all that the run is about, each directory before what it holds.
// Without withDest it does not look at the destination.
func (p *pass) walk(withDest bool, visit func(pair) error) error {
	beneath := func(dir string, inDest bool) error {
		if !inDest {
			return p.merge(p.sourceTree(dir), nothing, visit)
		}
		return p.merge(p.sourceTree(dir), p.destTree(dir), visit)
	}
	if p.Files == nil || slices.Equal(p.Files, []string{""}) {
		return beneath("", withDest)
	}
	for names := range slices.Chunk(p.Files, lookupBatch) {
		for _, found := range p.lookUpAll(names, withDest) {
			err := visit(found)
			if err == nil && found.src.Kind == backend.Dir {
				err = beneath(found.src.Path, found.dst != nil)
			}
			if err != nil {
				return err
			}
		}
	}
	return context.Cause(p.ctx)
}

// lookUpAll returns the pairs of those names that the source has, and reports the others.
func (p *pass) lookUpAll(names []string, withDest bool) []pair {
	pairs := make([]*pair, len(names))
	for i, name := range names {
		pairs[i] = &pair{src: &backend.Entry{Path: name}}
	}
	each(p.ctx, p.Jobs, pairs, func(found *pair) {
		name := found.src.Path
		src, err := find(p.ctx, p.Source, name, backend.File)
		if src == nil && err == nil && p.srcCaps.Flat {
			src, err = find(p.ctx, p.Source, name, backend.Dir)
		}
		if src == nil && err == nil {
			err = fmt.Errorf("in --files-from, but not in the source: %w", fs.ErrNotExist)
		}
		if err == nil && withDest {
			found.dst, err = find(p.ctx, p.Dest, p.dest(name), src.Kind)
		}
		if found.src = src; err != nil {
			found.src = nil
			p.fail(name, err)
		} else if found.dst != nil && (found.dst.Kind == backend.Dir) != (src.Kind == backend.Dir) {
			found.dst = nil
		}
	})
	var found []pair
	for _, pair := range pairs {
		if pair.src != nil && p.ctx.Err() == nil {
			found = append(found, *pair)
		}
	}
	return found
}

// find is lookUp that also finds a directory that keys only imply.
func find(ctx context.Context, s backend.Store, path string, kind backend.Kind) (*backend.Entry, error) {
	e, err := lookUp(ctx, s, path, kind)
	if e != nil || err != nil || kind != backend.Dir || !s.Caps(path).Flat {
		return e, err
	}
	if implied, err := IsDir(ctx, s, path); !implied {
		return nil, err
	}
	return &backend.Entry{Path: path, Kind: backend.Dir}, nil
}

// A cursor is the next entry of a listing that is fetched ahead, so that the two sides are listed at once.
type cursor struct {
	batches <-chan []backend.Entry
	batch   []backend.Entry
	at      *backend.Entry // nil at the end
	err     error          // set before batches is closed
}

// follow lists until ctx ends. The caller drains the cursor's batches to wait for that.
func follow(ctx context.Context, list entries) *cursor {
	const batchSize, batchesAhead = 64, 256
	batches := make(chan []backend.Entry, batchesAhead)
	c := &cursor{batches: batches}
	go func() {
		defer close(batches)
		var batch []backend.Entry
		for e, err := range list {
			if c.err = errors.Join(err, ctx.Err()); c.err != nil {
				return
			}
			// Entries are held back only while the reader has others.
			if batch = append(batch, e); len(batch) == batchSize || len(batches) == 0 {
				batches <- batch
				batch = nil
			}
		}
		if len(batch) > 0 {
			batches <- batch
		}
	}()
	return c
}

func (c *cursor) advance() error {
	if len(c.batch) == 0 {
		if c.batch = <-c.batches; c.batch == nil {
			c.at = nil
			return c.err
		}
	}
	c.at, c.batch = new(c.batch[0]), c.batch[1:]
	return nil
}

// merge pairs up two listings.
func (p *pass) merge(sources, dests entries, visit func(pair) error) error {
	ctx, cancel := context.WithCancel(p.ctx)
	src, dst := follow(ctx, sources), follow(ctx, dests)
	err := p.zip(src, dst, visit)
	if cancel(); err != nil {
		p.stop(err) // which ends the requests in flight
	}
	for _, c := range []*cursor{src, dst} {
		for range c.batches {
		}
	}
	return err
}

func (p *pass) zip(src, dst *cursor, visit func(pair) error) error {
	step := func(c *cursor, side string) error {
		last := c.at
		if err := c.advance(); err != nil {
			return fmt.Errorf("cannot list the %s: %w", side, err)
		}
		p.disorder = p.disorder || last != nil && c.at != nil && p.compare(last, c.at) >= 0
		return nil
	}
	for next := (pair{src: &backend.Entry{}, dst: &backend.Entry{}}); ; {
		var err error
		if next.src != nil {
			err = step(src, "source")
		}
		if next.dst != nil && err == nil {
			err = step(dst, "destination")
		}
		if next = (pair{src: src.at, dst: dst.at}); err != nil || next.either() == nil {
			return err
		}
		if next.src != nil && next.dst != nil {
			if order := p.compare(next.src, next.dst); order < 0 {
				next.dst = nil
			} else if order > 0 {
				next.src = nil
			}
		}
		if err := visit(next); err != nil {
			return err
		}
	}
}

// compare is zero for entries that the destination would keep in one place.
func (p *pass) compare(a, b *backend.Entry) int {
	x, y := *a, *b
	if p.dstCaps.Flat {
		x.Path, y.Path = unshadowed(x.Path), unshadowed(y.Path)
	}
	return listing.Compare(x, y)
}

// unshadowed returns the name that a file on a flat store has when no directory has taken it.
func unshadowed(path string) string {
	dir, name := backend.Split(path)
	if !backend.IsEscaped(name) {
		return path
	}
	return backend.Join(dir, backend.Name(backend.Component(name)))
}
