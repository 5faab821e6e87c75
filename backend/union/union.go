// Package union shows several stores as the directories of one read-only root.
package union

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"maps"
	"slices"
	"strings"
	"syscall"

	"github.com/mountfs/mountfs/backend"
)

// Store routes each call to the store that the first name of its path picks.
type Store struct {
	stores map[string]backend.Store
	names  []string // sorted
}

var _ backend.Store = (*Store)(nil)

// New returns the union of stores, whose keys must be file names. Closing it closes them.
func New(stores map[string]backend.Store) *Store {
	return &Store{stores: maps.Clone(stores), names: slices.Sorted(maps.Keys(stores))}
}

// A place is a path within one of the stores.
type place struct {
	backend.Store // nil if the path is the root, or in no store
	name, path    string
}

func (u *Store) find(path string) place {
	name, rest, _ := strings.Cut(path, "/")
	return place{u.stores[name], name, rest}
}

// existing finds a path that is to be read.
func (u *Store) existing(path string) (place, error) {
	p := u.find(path)
	if p.Store == nil {
		return p, fmt.Errorf("%q is in no store: %w", path, fs.ErrNotExist)
	}
	return p, nil
}

// changeable finds a path that may be made, replaced or removed: one beneath the root of a store.
func (u *Store) changeable(path string) (place, error) {
	p := u.find(path)
	if p.Store == nil || p.path == "" {
		return p, fmt.Errorf("%q is not inside a store: %w", path, syscall.EROFS)
	}
	return p, nil
}

// outward gives the result of a call at p the path that it has in the union.
func (p place) outward(e backend.Entry, err error) (backend.Entry, error) {
	if err == nil {
		e.Path = backend.Join(p.name, e.Path)
	}
	return e, err
}

// Caps implements backend.Store.
func (u *Store) Caps(path string) backend.Caps {
	p := u.find(path)
	if p.Store == nil {
		return backend.Caps{ReadOnly: true, Concurrency: 1, TimeGrain: 1}
	}
	caps := p.Caps(p.path)
	caps.Root = backend.Join(p.name, caps.Root)
	return caps
}

// Locate implements backend.Store.
func (u *Store) Locate(path string) backend.Address {
	if p := u.find(path); p.Store != nil {
		return p.Locate(p.path)
	}
	return backend.Address{Site: "union", Path: path}
}

// Space implements backend.Store. The root has that of all the stores together.
func (u *Store) Space(ctx context.Context, path string) (total backend.Space, err error) {
	paths := []string{path}
	if path == "" {
		paths = u.names
	}
	for _, path := range paths {
		p, err := u.existing(path)
		if err != nil {
			return backend.Space{}, err
		}
		space, err := p.Space(ctx, p.path)
		if err != nil {
			return backend.Space{}, err
		}
		total.Total, total.Free = total.Total+space.Total, total.Free+space.Free
	}
	return total, nil
}

// Stat implements backend.Store. The root has no attributes.
func (u *Store) Stat(ctx context.Context, path string, kind backend.Kind) (backend.Entry, error) {
	if path == "" {
		return backend.Entry{Kind: backend.Dir, Attrs: &backend.Attrs{}}, nil
	}
	p, err := u.existing(path)
	if err != nil {
		return backend.Entry{}, err
	}
	return p.outward(p.Stat(ctx, p.path, kind))
}

// Xattrs implements backend.Store.
func (u *Store) Xattrs(ctx context.Context, path string) (map[string][]byte, error) {
	if path == "" {
		return map[string][]byte{}, nil
	}
	p, err := u.existing(path)
	if err != nil {
		return nil, err
	}
	return p.Xattrs(ctx, p.path)
}

// List implements backend.Store. The root's listing asks no store, so it works when one is down, and carries
// no attributes.
func (u *Store) List(ctx context.Context, q backend.Query) iter.Seq2[backend.Page, error] {
	return func(yield func(backend.Page, error) bool) {
		if q.Dir == "" {
			u.listRoot(q, yield)
			return
		}
		p, err := u.existing(q.Dir)
		if err != nil {
			yield(backend.Page{}, err)
			return
		}
		inner := q
		inner.Dir = p.path
		for page, err := range p.List(ctx, inner) {
			for i := range page.Items {
				page.Items[i].Path = backend.Join(p.name, page.Items[i].Path)
			}
			if !yield(page, err) {
				return
			}
		}
	}
}

func (u *Store) listRoot(q backend.Query, yield func(backend.Page, error) bool) {
	var items []backend.Item
	for _, name := range u.names {
		if name > q.After {
			items = append(items, backend.Item{Key: name, Path: name, Kind: backend.Dir})
		}
	}
	for ; q.Limit > 0 && len(items) > q.Limit; items = items[q.Limit:] {
		if !yield(backend.Page{Items: items[:q.Limit:q.Limit], More: true}, nil) {
			return
		}
	}
	yield(backend.Page{Items: items}, nil)
}

// Close implements backend.Store.
func (u *Store) Close() error {
	var err error
	for _, name := range u.names {
		err = errors.Join(err, u.stores[name].Close())
	}
	return err
}
