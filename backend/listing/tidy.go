package listing

import (
	"context"
	"iter"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/mountfs/mountfs/backend"
)

// lookahead is how many keys are held back to see whether a later one changes the meaning of the first.
const lookahead = 4096

// A tidier turns raw keys into entries.
type tidier struct {
	store backend.Store
	dir   string
	flat  bool
	yield func(backend.Entry, error) bool

	queue   []backend.Item // sorted; a directory's key ends in a slash, unless it is a late marker
	horizon string         // every raw key up to this has arrived
	more    bool
	markers bool     // the listing has had a FolderSuffix key
	last    string   // the key last taken from queue
	dirs    []string // keys, less the slash, of yielded directories whose marker may be yet to come
}

func tidy(ctx context.Context, s backend.Store, dir string, pages iter.Seq2[Span, error]) iter.Seq2[backend.Entry, error] {
	return func(yield func(backend.Entry, error) bool) {
		t := tidier{store: s, dir: dir, flat: s.Caps(dir).Flat, yield: yield}
		for span, err := range pages {
			if err != nil {
				yield(backend.Entry{}, err)
				return
			}
			t.add(span)
			if !t.drain(ctx) {
				return
			}
		}
	}
}

func (t *tidier) add(span Span) {
	if t.more = span.More; t.more {
		t.horizon = span.Last()
	}
	for _, item := range span.Items {
		if item.Kind == backend.Dir && item.Key != "" && !strings.HasSuffix(item.Key, "/") {
			key := item.Key + "/"
			if t.flat {
				key, t.markers = strings.TrimSuffix(item.Key, FolderSuffix)+"/", true
			}
			switch {
			case key > t.last:
				item.Key = key
			case slices.Contains(t.dirs, key[:len(key)-1]):
				continue
			}
		}
		t.queue = append(t.queue, item)
	}
	if !slices.IsSortedFunc(t.queue, byKey) {
		slices.SortStableFunc(t.queue, byKey)
	}
}

// drain yields the entries that no later key can change, and reports whether to go on.
func (t *tidier) drain(ctx context.Context) bool {
	for len(t.queue) > 0 {
		item, n := t.queue[0], 1
		if t.more && (item.Key > t.horizon || t.markers && len(t.queue) <= lookahead) {
			break
		}
		if item.Kind == backend.Dir {
			for ; n < len(t.queue) && t.queue[n].Key == item.Key; n++ {
				item.Keyed = item.Keyed || t.queue[n].Keyed
			}
		} else if t.flat {
			shadowed := t.queued(item.Key + "/")
			if !shadowed && t.more && t.horizon < item.Key+FolderSuffix {
				if len(t.queue) <= lookahead && t.last != "" {
					break
				}
				var err error
				if shadowed, err = t.probe(ctx, item); err != nil {
					t.yield(backend.Entry{}, err)
					return false
				}
			}
			if shadowed {
				dir, name := backend.Split(item.Path)
				item.Path = backend.Join(dir, backend.Shadowed(name))
			}
		}
		t.queue = t.queue[n:]
		if !t.emit(item) {
			return false
		}
	}
	return true
}

// queued reports whether a key after the first in the queue starts with dirKey, which extends the first.
func (t *tidier) queued(dirKey string) bool {
	if len(t.queue) < 2 || !strings.HasPrefix(t.queue[1].Key, t.queue[0].Key) {
		return false
	}
	i, _ := slices.BinarySearchFunc(t.queue, backend.Item{Key: dirKey}, byKey)
	return i < len(t.queue) && strings.HasPrefix(t.queue[i].Key, dirKey)
}

// probe asks the store whether a directory has the name of file.
func (t *tidier) probe(ctx context.Context, file backend.Item) (bool, error) {
	var group errgroup.Group
	var found [2]bool
	for i, key := range []string{file.Key + "/", file.Key + FolderSuffix} {
		if key <= t.horizon && !strings.HasPrefix(t.horizon, key) {
			continue
		}
		group.Go(func() error {
			for span, err := range serial(ctx, t.store, backend.Query{Dir: t.dir, After: Before(key), Deep: true, Limit: 2}) {
				if err != nil {
					return err
				}
				for _, item := range span.Items {
					if item.Key >= key {
						found[i] = item.Key == key && item.Kind == backend.Dir || i == 0 && strings.HasPrefix(item.Key, key)
						return nil
					}
				}
			}
			return nil
		})
	}
	err := group.Wait()
	return found[0] || found[1], err
}

// emit yields item, after the directories above it that have not been yielded.
func (t *tidier) emit(item backend.Item) bool {
	last := t.last
	t.last = item.Key
	t.dirs = slices.DeleteFunc(t.dirs, func(dir string) bool { return !strings.HasPrefix(item.Key, dir) })
	for i := range len(item.Key) {
		if item.Key[i] != '/' || strings.HasPrefix(last, item.Key[:i+1]) {
			continue
		}
		t.dirs = append(t.dirs, item.Key[:i])
		if i == len(item.Key)-1 {
			break
		}
		implied := backend.Entry{Kind: backend.Dir, Path: item.Path}
		for range strings.Count(item.Key[i:len(item.Key)-1], "/") {
			implied.Path = backend.Parent(implied.Path)
		}
		if !t.yield(implied, nil) {
			return false
		}
	}
	return t.yield(item.Entry, nil)
}
