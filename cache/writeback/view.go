package writeback

import (
	"context"
	"errors"
	"io/fs"
	"iter"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// Info is what stat shows of an entry.
type Info struct {
	Kind backend.Kind
	// Keyed is backend.Entry's.
	Keyed bool
	Size  int64
	// Attrs hold only what is stored or to be stored: the mount's defaults fill the rest.
	Attrs    *backend.Attrs
	Modified time.Time // when the store took it, or the queue
}

func infoOf(e backend.Entry) Info {
	return Info{Kind: e.Kind, Keyed: e.Keyed, Size: e.Size, Attrs: e.Attrs, Modified: e.Modified}
}

func (i Info) entry(path string) backend.Entry {
	return backend.Entry{Path: path, Kind: i.Kind, Size: i.Size, Attrs: i.Attrs}
}

// View is what a path held at one moment, in the store plus the queue.
type View struct {
	Info
	Path  string
	Until time.Time // when to look again; zero if a queued op decides, which no other writer can change

	rev   *rev // nil if there was nothing
	stamp uint32
}

// Exists reports whether the path held anything.
func (v View) Exists() bool { return v.rev != nil }

// Current reports whether the queue has left v's path alone since.
func (q *Queue) Current(v View) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return *q.stamp(v.Path) == v.stamp
}

// Lookup returns what path holds. It does not check the directories above.
func (q *Queue) Lookup(ctx context.Context, path string) (View, error) {
	q.mu.Lock()
	v := View{Path: path, stamp: *q.stamp(path)}
	last, inNewDir := q.last(path), q.isNew(backend.Parent(path))
	implied := last == nil && q.impliesLocked(path)
	if last != nil {
		if v.rev = last.leaves(path); v.rev != nil {
			v.Info = Info{Kind: v.rev.kind, Keyed: true, Size: v.rev.size, Attrs: v.rev.attrs, Modified: last.accepted}
		}
	}
	q.mu.Unlock()
	switch {
	case v.rev != nil && v.Attrs == nil:
		return q.describe(ctx, v)
	case last != nil || inNewDir:
		return v, nil
	}
	e, until, err := q.meta.Lookup(ctx, path)
	if errors.Is(err, fs.ErrNotExist) && implied {
		e, err = backend.Entry{Path: path, Kind: backend.Dir}, nil
	}
	if v.Until = until; err == nil {
		v.rev, v.Info = storedRev(e), infoOf(e)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return v, err
	}
	return v, nil
}

// impliesLocked reports whether the queue is going to put something at or beneath dir that needs it to exist.
func (q *Queue) impliesLocked(dir string) bool {
	needsDir := func(o *op) bool { return o.rev != nil && o.action != move || o.action == keep }
	if slices.ContainsFunc(q.at(dir), needsDir) {
		return true
	}
	for _, ops := range q.beneath(dir) {
		if needsDir(ops[len(ops)-1]) {
			return true
		}
	}
	return false
}

// describe completes the view of an entry that was renamed with its directory, and has never been looked at.
func (q *Queue) describe(ctx context.Context, v View) (View, error) {
	origin := v.rev.origin()
	if origin == nil {
		return v, nil
	}
	e, _, err := q.meta.Lookup(ctx, origin.Path)
	if err == nil && (e.Version == origin.Version || v.Kind == backend.Dir && e.Kind == backend.Dir) {
		v.Kind, v.Attrs, v.Modified = e.Kind, e.Attrs, e.Modified
	}
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return v, err
}

// Child is an entry of a directory.
type Child struct {
	Name      string
	Kind      backend.Kind
	KindKnown bool // if not, a File may turn out to be a symlink
}

// List yields the children of dir, each once. One that comes or goes meanwhile may or may not be among them.
func (q *Queue) List(ctx context.Context, dir string) iter.Seq2[Child, error] {
	return func(yield func(Child, error) bool) {
		queued, isNew := q.queuedChildren(dir)
		for _, name := range slices.Sorted(maps.Keys(queued)) {
			if r := queued[name]; r != nil && !yield(Child{name, r.kind, r.attrs != nil || r.kind != backend.File}, nil) {
				return
			}
		}
		if isNew {
			return
		}
		for e, err := range q.meta.List(ctx, dir) {
			if err != nil {
				yield(Child{}, err)
				return
			}
			_, name := backend.Split(e.Path)
			if _, overlaid := queued[name]; !overlaid && !yield(Child{name, e.Kind, q.meta.KindKnown(e)}, nil) {
				return
			}
		}
	}
}

// queuedChildren returns what the queue says of the names in dir: nil for those that it removes.
func (q *Queue) queuedChildren(dir string) (children map[string]*rev, isNew bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	children = map[string]*rev{}
	prefix := prefixOf(dir)
	it := q.byPath.Iter()
	for ok := it.Seek(prefix); ok && strings.HasPrefix(it.Key(), prefix); {
		name, _, deeper := strings.Cut(it.Key()[len(prefix):], "/")
		if last := q.last(prefix + name); last != nil && name != "" {
			children[name] = last.leaves(prefix + name)
		} else if name != "" && q.impliesLocked(prefix+name) {
			children[name] = &rev{kind: backend.Dir}
		}
		if deeper {
			ok = it.Seek(prefix + name + "0") // the byte that follows the slash
		} else {
			ok = it.Next()
		}
	}
	return children, q.isNew(dir)
}
