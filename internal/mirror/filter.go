package mirror

import (
	"fmt"
	"slices"
	"strings"

	"github.com/bmatcuk/doublestar/v4"

	"github.com/mountfs/mountfs/backend"
)

// A verdict is what the filter says of a path, on either side.
type verdict uint8

const (
	excluded   verdict = iota // and so is all beneath it
	incidental                // a directory that matters only if something in it is chosen
	chosen
)

// A filter chooses what matches its glob and one of its includes, and none of its excludes.
// A match of a directory holds for all beneath it.
type filter struct{ glob, include, exclude patterns }

type patterns []pattern

type pattern struct {
	text     string
	anchored bool // it is matched against the whole path, and not the last name
	dirsOnly bool
}

func newFilter(include, exclude []string) (f filter, err error) {
	if f.include, err = parsePatterns(include); err == nil {
		f.exclude, err = parsePatterns(exclude)
	}
	return f, err
}

func (f *filter) setGlob(glob string) (err error) {
	f.glob, err = parsePatterns([]string{"/" + glob})
	return err
}

func parsePatterns(texts []string) (parsed patterns, err error) {
	for _, text := range texts {
		rest, dirsOnly := strings.CutSuffix(text, "/")
		p := pattern{strings.TrimPrefix(strings.TrimPrefix(rest, "./"), "/"), strings.Contains(rest, "/"), dirsOnly}
		if p.text == "" || !doublestar.ValidatePattern(p.text) {
			return nil, fmt.Errorf(`bad pattern %q: write a glob such as '*.gz' or 'logs/**', with \ before a plain [ or {`, p.text)
		}
		parsed = append(parsed, p)
	}
	return parsed, nil
}

// match reports whether any of ps matches path, or a directory above it.
func (ps patterns) match(path string, kind backend.Kind) bool {
	for ; path != "" && len(ps) > 0; path, kind = backend.Parent(path), backend.Dir {
		if slices.ContainsFunc(ps, func(p pattern) bool { return p.match(path, kind) }) {
			return true
		}
	}
	return false
}

func (p pattern) match(path string, kind backend.Kind) bool {
	if !p.anchored {
		_, path = backend.Split(path)
	}
	return (!p.dirsOnly || kind == backend.Dir) && doublestar.MatchUnvalidated(p.text, path)
}

// mayMatchIn is false only if p can match nothing beneath dir.
func (p pattern) mayMatchIn(dir string) bool {
	if !p.anchored || dir == "" {
		return true
	}
	parts := strings.Split(p.text, "/")
	for i, name := range strings.Split(dir, "/") {
		// Braces and brackets can hold a slash.
		if strings.Contains(parts[i], "**") || !doublestar.ValidatePattern(parts[i]) {
			return true
		}
		if i == len(parts)-1 || !doublestar.MatchUnvalidated(parts[i], name) {
			return false
		}
	}
	return true
}

func (f filter) judge(path string, kind backend.Kind) verdict {
	if f.exclude.match(path, kind) {
		return excluded
	}
	return min(f.glob.admit(path, kind), f.include.admit(path, kind))
}

func (ps patterns) admit(path string, kind backend.Kind) verdict {
	switch {
	case len(ps) == 0 || ps.match(path, kind):
		return chosen
	case kind == backend.Dir && slices.ContainsFunc(ps, func(p pattern) bool { return p.mayMatchIn(path) }):
		return incidental
	}
	return excluded
}

// shallow reports whether only some names at the top can be chosen.
func (f filter) shallow() bool {
	return len(f.glob) > 0 && !strings.Contains(f.glob[0].text, "/") && !strings.Contains(f.glob[0].text, "**")
}
