package writeback

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/listing"
	"github.com/mountfs/mountfs/cache/meta"
)

// TreeMove is the rename of a directory, ready to be accepted. From PlanMove until Accept the caller holds off all
// changes at and beneath both paths.
type TreeMove struct {
	q        *Queue
	from, to string
	entries  map[string]View // by old path; nil once the store has renamed the tree itself
}

// PlanMove does the slow part of renaming a directory to a path that holds nothing, or an empty directory.
// A store with a rename of its own does it now. Otherwise the tree is listed, and will move file by file.
// Open are the files beneath from that have writers.
func (q *Queue) PlanMove(ctx context.Context, from, to string, open []*File) (*TreeMove, error) {
	m := &TreeMove{q: q, from: from, to: to}
	for _, f := range open {
		f.mu.Lock()
		shed := f.draft != nil && f.draft.hasShed
		if f.draft != nil && !shed {
			f.draft.endStream()
		}
		f.mu.Unlock()
		if shed {
			return nil, fmt.Errorf("%w: %w", errShed, syscall.EBUSY)
		}
	}
	if caps := q.store.Caps(from); caps.Rename && caps.Root == q.store.Caps(to).Root {
		return m, m.renameInStore(ctx)
	}
	if err := m.list(ctx, open); err != nil {
		return nil, err
	}
	return m, q.waitForOps(ctx, 2*len(m.entries))
}

func (m *TreeMove) renameInStore(ctx context.Context) error {
	q := m.q
	err := q.waitFor(ctx, func() []*op {
		ops := slices.Concat(q.within(m.from), q.within(m.to), slices.Collect(q.after(markerRemoval, 0)))
		for dir := range ancestors(m.to) {
			ops = append(ops, q.at(dir)...)
		}
		return ops
	}, false)
	if err == nil {
		err = q.syncCycle() // an op that ran again after a power cut would bring the old directory back
	}
	if err == nil {
		err = q.abortOrphans(ctx, m.from)
	}
	if err != nil {
		return err
	}
	// From here on the caller must learn the outcome, whatever signal it gets.
	source := backend.Entry{Path: m.from, Kind: backend.Dir}
	_, err = q.mover.Move(q.ctx, q.store, source, backend.Target{Path: m.to, If: backend.Any()}, false)
	q.meta.Forget(m.to)
	if err != nil {
		q.meta.Forget(m.from)
		return err
	}
	q.meta.Removed(m.from)
	return nil
}

// list finds what the tree holds: what the queue and its writers say, and for the other paths what the store does.
func (m *TreeMove) list(ctx context.Context, open []*File) error {
	q := m.q
	m.entries = map[string]View{}
	opaque := map[string]bool{} // nothing that the store has beneath these counts
	q.mu.Lock()
	queued := q.within(m.from)
	for _, o := range queued {
		if _, known := m.entries[o.path]; !known && o.action == keep {
			m.entries[o.path] = impliedDir(o.path)
		}
		for _, path := range o.paths() {
			if backend.Within(path, m.from) && !o.action.incidental() {
				m.entries[path] = viewOf(o.leaves(path))
				opaque[path] = opaque[path] || o.action == mkdir || o.action == rmdir
			}
		}
	}
	q.mu.Unlock()
	for _, f := range open {
		f.mu.Lock()
		m.entries[f.path] = viewOf(f.rev)
		f.mu.Unlock()
	}
	if !opaque[m.from] {
		if err := m.listStore(ctx, opaque); err != nil {
			return err
		}
	}
	maps.DeleteFunc(m.entries, func(_ string, v View) bool { return !v.Exists() })
	for _, path := range slices.Collect(maps.Keys(m.entries)) {
		for dir := range ancestors(path) {
			if _, known := m.entries[dir]; known || !backend.Within(dir, m.from) {
				break
			}
			m.entries[dir] = impliedDir(dir)
		}
	}
	if _, known := m.entries[m.from]; !known {
		m.entries[m.from] = impliedDir(m.from)
	}
	if q.store.Caps(m.from).Flat {
		m.describeImplied(len(queued) == 0)
	}
	return m.fit(ctx)
}

// describeImplied spares a request for the attributes of each directory that was listed without an object.
// Unless the tree has settled a mark may be on its way, so then what an earlier move took for bare is asked about too.
func (m *TreeMove) describeImplied(settled bool) {
	for path, v := range m.entries {
		switch {
		case v.Kind != backend.Dir:
		case settled && v.Attrs == nil && !v.rev.entry().Keyed:
			v.Attrs = new(backend.Attrs)
		case !settled && v.Attrs != nil && v.Attrs.Has == 0 && len(v.Attrs.Xattrs) == 0:
			v.Attrs = nil
		}
		m.entries[path] = v
	}
}

func viewOf(r *rev) View {
	if r == nil {
		return View{}
	}
	return View{Kind: r.kind, Size: r.size, Attrs: r.attrs, rev: r}
}

func impliedDir(path string) View {
	return viewOf(storedRev(backend.Entry{Path: path, Kind: backend.Dir}))
}

func (m *TreeMove) listStore(ctx context.Context, opaque map[string]bool) error {
	hidden := func(path string) bool {
		for dir := range ancestors(path) {
			if opaque[dir] {
				return true
			}
		}
		_, queued := m.entries[path]
		return queued
	}
	for e, err := range listing.Entries(ctx, m.q.store, m.from, true) {
		switch {
		case err != nil:
			return err
		case e.Tier == backend.Archived:
			return fmt.Errorf("%q: %w", e.Path, backend.ErrArchived)
		case len(m.entries) >= m.q.maxOps/2:
			return fmt.Errorf("%q has more than %d entries: %w", m.from, m.q.maxOps/2, syscall.EXDEV)
		case !hidden(e.Path):
			m.entries[e.Path] = viewOf(storedRev(e))
		}
	}
	return nil
}

// fit checks that each entry can be stored at its new path. Another store needs its attributes spelled out.
func (m *TreeMove) fit(ctx context.Context) error {
	q := m.q
	crosses := q.store.Caps(m.from).Root != q.store.Caps(m.to).Root
	for _, path := range slices.Sorted(maps.Keys(m.entries)) {
		v := m.entries[path]
		if crosses && v.Kind == backend.Dir && v.Size > 0 && q.store.Caps(path).Flat {
			return fmt.Errorf("the object %q holds bytes, which a directory cannot take to another store: %w", path+"/", syscall.EPERM)
		}
		if crosses && v.Attrs == nil {
			var err error
			if v, err = q.describe(ctx, v); err != nil {
				return err
			}
		}
		if origin := v.rev.origin(); crosses && v.Attrs != nil && v.Attrs.Xattrs == nil && origin != nil && !q.store.Caps(path).Flat {
			xattrs, err := q.store.Xattrs(ctx, origin.Path)
			if err != nil {
				return err
			}
			v.Attrs = amend(v.Attrs, backend.Attrs{Xattrs: xattrs})
		}
		target := backend.Rebase(path, m.from, m.to)
		info, err := q.fit(v.Info, path, target)
		if err != nil {
			return fmt.Errorf("%q: %w", target, err)
		}
		v.Info = info
		m.entries[path] = v
	}
	return nil
}

// Accept accepts the rename. Files are those that the caller has at and beneath the old path: they take their new
// paths. Over is the empty directory at the new one, or nil.
func (m *TreeMove) Accept(from, to Permit, files []*File, over *File) error {
	q := m.q
	moved := map[string]*op{}
	if m.entries != nil {
		q.mu.Lock()
		c := q.beginLocked(to.uid)
		c.markFor(to, m.to)
		m.queue(c, moved)
		c.keepFor(from, m.from)
		err := c.commit()
		q.mu.Unlock()
		if err != nil {
			return err
		}
		q.granted.Add(grant{m.to, backend.Write}, struct{}{})
	}
	if over != nil {
		over.mu.Lock()
		over.unlinked = true
		over.mu.Unlock()
	}
	for _, f := range files {
		f.mu.Lock()
		path, stored := backend.Rebase(f.path, m.from, m.to), f.rev.entry()
		if o := moved[f.path]; o != nil && f.isLocked(m.entries[f.path].rev) {
			f.rev = o.rev
			q.mu.Lock()
			f.last = o
			q.mu.Unlock()
		} else if m.entries == nil && stored != nil && backend.Within(stored.Path, m.from) {
			e := *stored
			e.Path = backend.Rebase(e.Path, m.from, m.to)
			f.rev = storedRev(e)
		}
		f.relocateLocked(path)
		f.mu.Unlock()
	}
	return nil
}

// queue adds the ops of the move: all copies, commit markers last, and then all deletes, commit markers first.
func (m *TreeMove) queue(c *change, moved map[string]*op) {
	var dirs, files, markers []string
	for path, v := range m.entries {
		switch {
		case v.Kind == backend.Dir:
			dirs = append(dirs, path)
		case backend.IsMarker(path) || backend.IsMarker(backend.Rebase(path, m.from, m.to)):
			markers = append(markers, path)
		default:
			files = append(files, path)
		}
	}
	for _, paths := range [][]string{dirs, files, markers} {
		slices.SortFunc(paths, strings.Compare)
		for _, path := range paths {
			moved[path] = c.carry(m.entries[path], path, backend.Rebase(path, m.from, m.to))
		}
	}
	for _, path := range dirs {
		// Other stores move a directory's mtime as its entries arrive.
		if v, to := m.entries[path], moved[path].path; v.Attrs != nil && !c.q.store.Caps(to).Flat {
			c.queue(&op{action: dirAttrs, path: to, rev: c.layer(v.Info, &form{})}, nil)
		}
	}
	for _, path := range slices.Concat(markers, files) {
		if moved[path].from != "" {
			c.queue(&op{action: remove, path: path, prior: m.entries[path].rev.effective(), needs: moved[path].seq}, nil)
		}
	}
	for _, path := range slices.Backward(dirs) {
		c.dropIncidental(path, keep)
		// A short task renames its few directories before they are made.
		if last := c.q.last(path); meta.IsAttempt(path) && last != nil && last.action == mkdir && c.q.foldable(last, c.drop...) {
			c.drop = append(c.drop, last)
			continue
		}
		c.queue(&op{action: rmdir, path: path, needs: moved[path].seq}, nil)
	}
}

// carry queues the copy of an entry of a tree. A new file that has not left yet goes straight to its new path.
func (c *change) carry(v View, from, to string) *op {
	o, layer := &op{action: put, path: to, from: from}, &form{base: v.rev, limit: v.Size}
	left, folded := c.displace(from, v.rev)
	if v.Kind == backend.Dir {
		o.action = mkdir
	}
	if left != nil || folded == nil {
		folded = nil
	} else {
		o.from = ""
		layer.absorb(v.rev)
	}
	o.rev = c.layer(v.Info, layer)
	return c.queue(o, folded)
}
