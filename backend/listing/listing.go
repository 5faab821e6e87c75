// Package listing lists directories and trees quickly, in one order on every store, and in bounded memory.
//
// Entries come in the order of [Compare], one for each name. A failure is the last thing yielded, so a listing
// that ends without one is whole. No request is sent unless the caller is taking entries, bar a bounded
// read-ahead, and none outlives the loop.
//
// The order has one exception. An empty directory that exists only as a "NAME_$folder$" object can come late,
// as far back as that object's key, if it and the entries that it should precede are on different pages.
package listing

import (
	"cmp"
	"context"
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/mountfs/mountfs/backend"
)

// FolderSuffix ends the key of a directory marker in the style of EMR and Hadoop's s3n.
const FolderSuffix = "_$folder$"

// Dir yields the children of dir.
func Dir(ctx context.Context, s backend.Store, dir string) iter.Seq2[backend.Entry, error] {
	return without(dir, Entries(ctx, s, dir, false))
}

// Tree yields everything beneath dir, with the directories that keys only imply. A directory comes just before
// what it holds. Its Keyed can be unset though it has a FolderSuffix object, whose key follows all that.
func Tree(ctx context.Context, s backend.Store, dir string) iter.Seq2[backend.Entry, error] {
	return without(dir, Entries(ctx, s, dir, true))
}

// Entries is Dir, or with deep set Tree, but it starts with dir itself if a flat store has an object for it.
func Entries(ctx context.Context, s backend.Store, dir string, deep bool) iter.Seq2[backend.Entry, error] {
	if deep && !s.Caps(dir).Flat {
		return walk(ctx, s, dir)
	}
	return tidy(ctx, s, dir, Pages(ctx, s, backend.Query{Dir: dir, Deep: deep}))
}

func without(path string, entries iter.Seq2[backend.Entry, error]) iter.Seq2[backend.Entry, error] {
	return func(yield func(backend.Entry, error) bool) {
		for e, err := range entries {
			if (err != nil || e.Path != path) && !yield(e, err) {
				return
			}
		}
	}
}

// Compare orders entries as S3 orders keys: by the bytes of the unescaped path, with a slash after a directory's.
// So file "a" < file "a.txt" < directory "a" < file "a/b" < file "a0". It reads only Path and Kind, and the order
// is the same when both paths are made relative to a directory above them.
func Compare(a, b backend.Entry) int {
	return cmp.Or(strings.Compare(keyOf(a), keyOf(b)), strings.Compare(a.Path, b.Path))
}

func keyOf(e backend.Entry) string {
	key := e.Path
	if strings.Contains(key, "%") {
		names := strings.Split(key, "/")
		for i, name := range names {
			names[i] = backend.Component(name)
		}
		key = strings.Join(names, "/")
	}
	if e.Kind == backend.Dir && e.Path != "" {
		key += "/"
	}
	return key
}

// Before returns a Query.After that lets key through, and next to nothing that precedes it.
func Before(key string) string {
	last, size := utf8.DecodeLastRuneInString(key)
	stem := key[:len(key)-size]
	if last <= ' ' || last == utf8.RuneError || !unicode.IsPrint(last-1) {
		return stem // some servers echo After in XML, which cannot hold every character
	}
	return stem + string(last-1) + "\ufffd"
}
