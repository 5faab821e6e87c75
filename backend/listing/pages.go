package listing

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// Span is a page of raw keys. It holds every key from the end of the span before it up to its own last, or
// without More all that remain.
type Span struct {
	backend.Page
	Sent time.Time // no later than when it was asked for
}

// Last returns the key at which a span with More ends.
func (s Span) Last() string { return s.Items[len(s.Items)-1].Key }

// Pages yields what s.List does, but fetches a flat store's pages several at a time, which takes at most about
// twice the requests. The second request waits until the caller has taken the first page.
func Pages(ctx context.Context, s backend.Store, q backend.Query) iter.Seq2[Span, error] {
	if !s.Caps(q.Dir).Flat {
		return serial(ctx, s, q)
	}
	return func(yield func(Span, error) bool) {
		sp := newSplitter(ctx, s, q)
		defer sp.close()
		for {
			span, err := sp.next()
			if !yield(span, err) || err != nil || !span.More {
				return
			}
		}
	}
}

// First returns the first page of q.
func First(ctx context.Context, s backend.Store, q backend.Query) (Span, error) {
	for span, err := range serial(ctx, s, q) {
		return span, err
	}
	panic("listing: serial yields at least once")
}

// serial yields the pages of q one request after another, and ends with an error or a span without More.
func serial(ctx context.Context, s backend.Store, q backend.Query) iter.Seq2[Span, error] {
	return func(yield func(Span, error) bool) {
		sent, after, expected := time.Now(), q.After, false
		var held []backend.Item
		for page, err := range s.List(ctx, q) {
			if err == nil && !slices.IsSortedFunc(page.Items, byKey) {
				err = fmt.Errorf("list %q: the store sent keys out of order", q.Dir)
			}
			if err != nil {
				yield(Span{}, err)
				return
			}
			expected = page.More
			if page.Items = itemsAfter(page.Items, after); len(held) > 0 {
				page.Items = slices.Concat(held, page.Items)
			}
			span := Span{page, sent}
			// Some servers repeat the common prefix that After names, and no After can skip just the empty key.
			if page.More && (len(page.Items) == 0 || span.Last() == "") {
				held = page.Items
				continue
			}
			held = nil
			if !yield(span, nil) || !page.More {
				return
			}
			after = span.Last()
			if s.Caps(q.Dir).Flat { // other stores may have read the whole directory at the start
				sent = time.Now()
			}
		}
		if expected {
			yield(Span{}, fmt.Errorf("list %q: the store stopped before the last page: %w", q.Dir, backend.ErrUnavailable))
			return
		}
		yield(Span{Sent: sent}, nil)
	}
}

func byKey(a, b backend.Item) int { return strings.Compare(a.Key, b.Key) }

// itemsAfter reads key as a Query.After, so an empty one skips nothing.
func itemsAfter(items []backend.Item, key string) []backend.Item {
	if key == "" {
		return items
	}
	return items[sort.Search(len(items), func(i int) bool { return items[i].Key > key }):]
}
