package vfs_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/memory"
)

// value is what a path holds. The zero value is nothing.
type value struct {
	exists, isDir bool
	data          string
	mode          uint32
}

var directory = value{exists: true, isDir: true}

func (v value) isFile() bool { return v.exists && !v.isDir }

func (v value) String() string {
	switch {
	case v.isFile():
		return fmt.Sprintf("%o %d %.24q", v.mode, len(v.data), v.data)
	case v.isDir:
		return "a directory"
	}
	return "nothing"
}

type tree map[string]value

func (t tree) diff(want tree) string {
	var lines []string
	all := maps.Clone(t)
	maps.Copy(all, want)
	for _, path := range slices.Sorted(maps.Keys(all)) {
		if t[path] != want[path] {
			lines = append(lines, fmt.Sprintf("%q holds %v, not %v", path, t[path], want[path]))
		}
	}
	return strings.Join(lines, "; ")
}

func treeOf(s memory.Snapshot) tree {
	t := tree{}
	for path := range s.Dirs {
		t[path] = directory
	}
	for path, o := range s.Files {
		t[path] = value{exists: true, data: string(o.Data), mode: o.Attrs.Over(backend.Attrs{Has: backend.FieldMode, Mode: 0o644}).Mode}
	}
	for _, path := range slices.Collect(maps.Keys(t)) {
		for dir := backend.Parent(path); dir != "" && !t[dir].exists; dir = backend.Parent(dir) {
			t[dir] = directory
		}
	}
	return t
}

// inode is the plain model of a file or directory.
type inode struct {
	shown, accepted value
	writers         int
	dirty, written  bool
	patched         bool // it has been changed in part, or renamed, so its bytes may depend on a stored version
}

// history is the accepted tree after each change.
type history struct {
	states []tree
	times  []time.Time
	// A file that is sent as it is written first lands with the mode that it had then.
	anyMode bool
}

func (h *history) last() int { return len(h.states) - 1 }

// first returns the first state from i on in which path holds v, or -1.
func (h *history) first(path string, v value, i int) int {
	holds := func(t tree) bool {
		return t[path].isFile() == v.isFile() && (!v.isFile() || t[path].data == v.data && (h.anyMode || t[path].mode == v.mode))
	}
	if at := slices.IndexFunc(h.states[i:], holds); at >= 0 {
		return i + at
	}
	return -1
}

// owed is a kind of change to a file that must reach the store before some other.
type owed func(h *history, path string, i int) bool

func anyChange(h *history, path string, i int) bool {
	before, after := h.states[i-1][path], h.states[i][path]
	return before != after && (before.isFile() || after.isFile())
}

func anyWrite(h *history, path string, i int) bool {
	return anyChange(h, path, i) && h.states[i][path].isFile()
}

func newName(h *history, path string, i int) bool {
	return anyWrite(h, path, i) && !slices.ContainsFunc(h.states[:i], func(t tree) bool { return t[path].isFile() })
}

func markerRemoval(h *history, path string, i int) bool {
	return backend.IsMarker(path) && anyChange(h, path, i) && !h.states[i][path].isFile()
}

// behind returns a change of that kind, up to state upTo, that the store has not caught up with. A file that was
// renamed or deleted again by now is excused. With chase set so is any such, but then all up to that is owed.
func (h *history) behind(stored tree, kind owed, upTo, now int, chase bool) error {
	for i := 1; i <= upTo; i++ {
		for _, state := range h.states[i-1 : i+1] {
			for path := range state {
				if !kind(h, path, i) {
					continue
				}
				at, gone := h.first(path, stored[path], i), h.first(path, value{}, i)
				switch {
				case at == i, at > i && (stored[path].isFile() || !chase):
				case gone > i && chase:
					upTo = max(upTo, gone)
				case gone <= i || gone > max(upTo, now):
					return fmt.Errorf("%q still holds %v, though change %d gave it %v", path, stored[path], i, h.states[i][path])
				}
			}
		}
	}
	return nil
}

// checkOrder checks the promise just after the store has changed path from was to what it now holds.
func (h *history) checkOrder(stored tree, path string, was value, flat bool) error {
	now, since := stored[path], 0
	if was.isFile() {
		since = max(h.first(path, was, 0), 0)
	}
	at := h.first(path, now, since)
	if at < 0 {
		return fmt.Errorf("%q was given %v, which it did not hold after %v", path, now, was)
	}
	rules := []struct {
		name    string
		applies bool
		kind    owed
		upTo    int
	}{
		{"a delete overtook a write", !now.isFile(), anyWrite, at},
		{"a replacement overtook a new file", was.isFile() && now.isFile() && (was.data != now.data || !h.anyMode), newName, at - 1},
		{"a marker overtook a change", now.isFile() && backend.IsMarker(path), anyChange, at - 1},
		{"a change overtook the removal of a marker", true, markerRemoval, at - 1},
	}
	for _, rule := range rules {
		if !rule.applies {
			continue
		}
		if err := h.behind(stored, rule.kind, rule.upTo, at, flat && !now.isFile()); err != nil {
			return fmt.Errorf("%s: %q went from %v to %v by change %d, but %w", rule.name, path, was, now, at, err)
		}
	}
	return nil
}
