package hdfs

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"iter"
	"path"
	"slices"
	"strings"
	"syscall"
	"unicode/utf8"

	gohdfs "github.com/colinmarc/hdfs/v2"

	"github.com/mountfs/mountfs/backend"
)

const (
	// pageSize is the default of dfs.ls.limit. The library would throw away the rest of a longer page.
	pageSize = 1000
	// maxMeasured bounds the requests spent on a page of files that only seem to be open.
	maxMeasured = 8
)

// List implements backend.Store.
func (s *Store) List(ctx context.Context, q backend.Query) iter.Seq2[backend.Page, error] {
	return func(yield func(backend.Page, error) bool) {
		var order sorter
		for after, more := "", true; more; {
			var infos []fs.FileInfo
			err := s.do(ctx, "list", q.Dir, func(c *client) (err error) {
				infos, err = c.page(s.abs(q.Dir), after)
				return err
			})
			if err != nil {
				yield(backend.Page{}, err)
				return
			}
			for _, info := range infos {
				if after = info.Name(); after > q.After && !isHidden(after) {
					order.add(backend.Item{Key: after, Entry: s.entry(backend.Join(q.Dir, after), statusOf(info))})
				}
			}
			after, more = skip(after, q.After), len(infos) == pageSize
			if !yieldPages(order.take(!more), cmp.Or(q.Limit, pageSize), more, yield) {
				return
			}
		}
	}
}

func yieldPages(items []backend.Item, limit int, more bool, yield func(backend.Page, error) bool) bool {
	for ; len(items) > limit; items = items[limit:] {
		if !yield(backend.Page{Items: items[:limit:limit], More: true}, nil) {
			return false
		}
	}
	return more && len(items) == 0 || yield(backend.Page{Items: items, More: more}, nil)
}

// page returns the entries of dir that follow a name, in the NameNode's order. A short page is the last.
func (c *client) page(dir, after string) (infos []fs.FileInfo, err error) {
	f, err := c.open(dir)
	if errors.Is(err, gohdfs.ErrErasureCoded) || err == nil && !f.Stat().IsDir() {
		return nil, syscall.ENOTDIR
	}
	if err != nil {
		return nil, err
	}
	err = with(&c.editor, &c.editor.listAfter, after, func() error {
		infos, err = f.Readdir(pageSize)
		return err
	})
	if err != nil && err != io.EOF { //nolint:errorlint // a wrapped one is a broken connection
		return nil, err
	}
	open := slices.DeleteFunc(slices.Clone(infos), func(info fs.FileInfo) bool {
		return !seemsOpen(statusOf(info)) || isHidden(info.Name())
	})
	slices.SortFunc(open, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, info := range open[:min(len(open), maxMeasured)] {
		c.measure(path.Join(dir, info.Name()), statusOf(info))
	}
	return infos, nil
}

// sorter puts a listing in byte order. The NameNode compares bytes as signed numbers, so a name that is not ASCII
// can come too early, but every name that belongs before an ASCII one has come before it.
type sorter struct {
	items    []backend.Item
	settled  string // the last ASCII name
	progress bool   // it has changed since the last take
}

func (o *sorter) add(item backend.Item) {
	o.items = append(o.items, item)
	if !strings.ContainsFunc(item.Key, func(r rune) bool { return r >= utf8.RuneSelf }) {
		o.settled, o.progress = item.Key, true
	}
}

// take returns the items whose place is known.
func (o *sorter) take(all bool) []backend.Item {
	if !all && !o.progress {
		return nil
	}
	slices.SortFunc(o.items, func(a, b backend.Item) int { return strings.Compare(a.Key, b.Key) })
	n := len(o.items)
	for !all && n > 0 && o.items[n-1].Key > o.settled {
		n--
	}
	taken := o.items[:n:n]
	o.items, o.progress = o.items[n:], false
	return taken
}

// skip returns where a listing that has reached last goes on, if it wants only the names after key. It cannot
// start at key, since some of those names come before it: right after each prefix of key.
func skip(last, key string) string {
	n := 0
	for n < len(last) && n < len(key) && last[n] == key[n] {
		n++
	}
	if n < len(last) && n < len(key) && last[n] < key[n] && int8(last[n]) < int8(key[n]) {
		return key[:n+1]
	}
	return last
}
