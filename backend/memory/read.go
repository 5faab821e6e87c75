package memory

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"strings"

	"github.com/mountfs/mountfs/backend"
)

// Stat implements backend.Store.
func (s *Store) Stat(ctx context.Context, path string, kind backend.Kind) (backend.Entry, error) {
	return s.describe(ctx, Call{Op: Stat, Path: path}, func() (backend.Entry, error) {
		o, ok := s.findLocked(path, kind)
		if !ok || s.caps.Flat && path == "" && kind != backend.Dir {
			return backend.Entry{}, fs.ErrNotExist
		}
		return s.entry(path, o), nil
	})
}

// Xattrs implements backend.Store.
func (s *Store) Xattrs(ctx context.Context, path string) (map[string][]byte, error) {
	var o object
	err := s.do(ctx, Call{Op: Xattrs, Path: path}, func() (err error) {
		o, err = s.pinLocked(backend.Ref{Path: path})
		return err
	})
	return o.attrs.Xattrs, err
}

// Read implements backend.Store.
func (s *Store) Read(ctx context.Context, r backend.Ref, off, n int64) (io.ReadCloser, error) {
	var data []byte
	err := s.do(ctx, Call{Op: Read, Path: r.Path, Off: off, Len: n}, func() (err error) {
		data, err = s.rangeLocked(r, off, n)
		return err
	})
	if err != nil {
		return nil, err
	}
	return io.NopCloser(bytes.NewReader(data)), nil
}

func (s *Store) rangeLocked(r backend.Ref, off, n int64) ([]byte, error) {
	o, err := s.pinLocked(r)
	if err != nil {
		return nil, err
	}
	if off < 0 || n < 0 || off+n > int64(len(o.data)) {
		return nil, fmt.Errorf("%d bytes at %d are outside a file of %d: %w", n, off, len(o.data), fs.ErrInvalid)
	}
	return o.data[off : off+n], nil
}

// List implements backend.Store.
func (s *Store) List(ctx context.Context, q backend.Query) iter.Seq2[backend.Page, error] {
	return func(yield func(backend.Page, error) bool) {
		for q := q; ; {
			var page backend.Page
			err := s.do(ctx, Call{Op: List, Path: q.Dir}, func() (err error) {
				page, err = s.pageLocked(q)
				return err
			})
			if err != nil {
				yield(backend.Page{}, err)
				return
			}
			if page.More {
				// No key holds a NUL, and unlike "" this gets past the directory's own object.
				q.After = max(page.Items[len(page.Items)-1].Key, "\x00")
			}
			if !yield(page, nil) || !page.More {
				return
			}
		}
	}
}

func (s *Store) pageLocked(q backend.Query) (backend.Page, error) {
	var page backend.Page
	if err := s.needDirLocked(q.Dir); err != nil {
		return page, err
	}
	prefix := q.Dir + childSeparator
	if s.caps.Flat {
		prefix = s.key(q.Dir, backend.Dir)
	}
	limit := s.pageSize
	if q.Limit > 0 {
		limit = min(limit, q.Limit)
	}
	cursor := s.objects.Iter()
	for ok := cursor.Seek(prefix + q.After); ok && strings.HasPrefix(cursor.Key(), prefix); {
		key := cursor.Key()[len(prefix):]
		item := backend.Item{Key: key, Entry: s.entry(s.pathOf(cursor.Key()), cursor.Value())}
		if slash := strings.IndexByte(key, '/'); slash >= 0 && !q.Deep {
			item = backend.Item{Key: key[:slash+1]}
			item.Path, item.Kind = parseKey(prefix + item.Key)
			ok = cursor.Seek(prefix + key[:slash] + string('/'+rune(1)))
		} else {
			ok = cursor.Next()
		}
		if q.After != "" && item.Key <= q.After {
			continue
		}
		if len(page.Items) == limit {
			page.More = true
			break
		}
		page.Items = append(page.Items, s.listed(item))
	}
	return page, nil
}

// listed strips item of what a listing does not carry.
func (s *Store) listed(item backend.Item) backend.Item {
	item.Token = ""
	if s.caps.Flat {
		item.Attrs = nil
		if item.Kind == backend.Symlink {
			item.Kind = backend.File
		}
	}
	return item
}
