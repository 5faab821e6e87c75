package s3

import (
	"cmp"
	"context"
	"iter"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/mountfs/mountfs/backend"
)

const maxPage = 1000

// List implements backend.Store.
func (s *Store) List(ctx context.Context, q backend.Query) iter.Seq2[backend.Page, error] {
	return func(yield func(backend.Page, error) bool) {
		c := cursor{prefix: s.dirKey(q.Dir), deep: q.Deep, limit: min(cmp.Or(q.Limit, maxPage), maxPage)}
		if q.After != "" {
			c.after = c.prefix + q.After
		}
		if !legal(c.prefix) {
			yield(backend.Page{}, nil)
			return
		}
		for {
			items, more, err := s.next(ctx, &c)
			if err != nil {
				yield(backend.Page{}, s.failed("list", q.Dir, err))
				return
			}
			for i := range items {
				item := &items[i]
				item.Key = item.Key[len(c.prefix):]
				item.Path, item.Kind = parseKey(q.Dir, item.Key)
				item.Keyed = item.Keyed && item.Kind == backend.Dir
			}
			if !yield(backend.Page{Items: items, More: more}, nil) || !more {
				return
			}
		}
	}
}

// A cursor is a place in the listing of a prefix.
type cursor struct {
	prefix string
	deep   bool
	limit  int
	after  string // the last key that the caller has, or does not want
	token  string // the server's name for the place, if it gave one
}

// next returns the items that follow c, sorted, and moves c past them. If more is set there is at least one.
func (s *Store) next(ctx context.Context, c *cursor) (items []backend.Item, more bool, err error) {
	for {
		r := s.listRequest(c)
		p, err := s.fetchPage(ctx, r)
		if err == nil && !p.encoded {
			err = s.respell(ctx, c, &p)
		}
		if err != nil {
			return nil, false, err
		}
		if strings.Contains(p.token, replacement) { // it is a key that XML could not carry, and would skip others
			p.token = ""
		}
		// Common prefixes come apart from objects, and some servers repeat the one in which the last page ended.
		slices.SortStableFunc(p.items, func(a, b backend.Item) int { return strings.Compare(a.Key, b.Key) })
		seen := 0
		for i := range p.items {
			if key := p.items[i].Key; !strings.HasPrefix(key, c.prefix) {
				return nil, false, malformed(r, "it has keys outside the prefix")
			} else if key <= c.after {
				seen++
			}
		}
		if seen > 0 && c.token != "" && p.items[0].Key < c.after {
			return nil, false, malformed(r, "its keys are not in order")
		}
		items = p.items[seen:]
		stuck := len(items) == 0 && (p.token == "" || p.token == c.token)
		if c.token = p.token; len(items) > 0 {
			c.after = items[len(items)-1].Key
		}
		switch {
		case len(items) > 0 || !p.truncated:
			return items, p.truncated, nil
		case stuck:
			return nil, false, malformed(r, "the listing does not advance")
		}
		// A page can be empty, as when it covers only delete markers.
	}
}

func (s *Store) fetchPage(ctx context.Context, r *request) (page, error) {
	_, document, err := s.client.fetch(ctx, r)
	if err != nil {
		return page{}, err
	}
	p, err := parsePage(document)
	if err != nil {
		return page{}, malformed(r, err.Error())
	}
	return p, nil
}

func (s *Store) listRequest(c *cursor) *request {
	r := &request{method: http.MethodGet, query: url.Values{
		"list-type": {"2"}, "encoding-type": {"url"}, "prefix": {c.prefix}, "max-keys": {strconv.Itoa(c.limit)},
	}}
	if !c.deep {
		r.query.Set("delimiter", "/")
	}
	if c.token != "" {
		r.query.Set("continuation-token", c.token)
	} else if c.after != "" {
		r.query.Set("start-after", c.after)
	}
	if s.client.vendor == amazon {
		r.header = http.Header{"X-Amz-Optional-Object-Attributes": {"RestoreStatus"}}
	}
	return r
}

// hasKey reports whether an object has that key, with no right but that to list it.
func (s *Store) hasKey(ctx context.Context, key string) (bool, error) {
	first, err := s.firstKey(ctx, key)
	return first != "" && first == key, err
}

// firstKey returns the least key that starts with prefix, or "" if there is none.
func (s *Store) firstKey(ctx context.Context, prefix string) (string, error) {
	items, _, err := s.next(ctx, &cursor{prefix: prefix, limit: 1})
	if len(items) == 0 {
		return "", err
	}
	return items[0].Key, err
}
