package storetest

import (
	"slices"
	"syscall"

	"github.com/mountfs/mountfs/backend"
)

// items returns a whole listing but for the directory's own object, and checks the shape of its pages.
func (s suite) items(q backend.Query) ([]backend.Item, error) {
	s.Helper()
	var items []backend.Item
	more := true
	for page, err := range s.store.List(s.Context(), q) {
		if err != nil {
			return nil, err
		}
		if !more || page.More && len(page.Items) == 0 || q.Limit > 0 && len(page.Items) > q.Limit {
			s.Fatalf("%+v: a page of %d items, More %v, follows one with More %v", q, len(page.Items), page.More, more)
		}
		items, more = append(items, page.Items...), page.More
	}
	if more && len(items) > 0 {
		s.Errorf("%+v: the last page says that more follow", q)
	}
	return slices.DeleteFunc(items, func(item backend.Item) bool { return item.Key == "" }), nil
}

func (s suite) keys(items []backend.Item, want ...string) {
	s.Helper()
	var got []string
	for _, item := range items {
		got = append(got, item.Key)
	}
	if !slices.Equal(got, want) {
		s.Errorf("listed %q, want %q", got, want)
	}
}

func (s suite) lists(dir string, want ...string) {
	s.Helper()
	items, err := s.items(backend.Query{Dir: dir})
	s.ok(err)
	s.keys(items, want...)
}

func (s suite) directories() {
	attrs := s.sampleAttrs(0o750)
	s.stored(s.store.Mkdir(s.Context(), "d", attrs))
	s.hasAttrs("d", backend.Dir, attrs)
	s.mkdir("d")
	s.hasAttrs("d", backend.Dir, attrs)
	attrs = s.sampleAttrs(0o1777)
	s.stored(s.store.Mkdir(s.Context(), "d", attrs))
	s.hasAttrs("d", backend.Dir, attrs)
	if e := s.stat("d", backend.Dir); e.Kind != backend.Dir || e.Keyed != s.caps.Flat {
		s.Errorf("a directory is described as %+v", e)
	}

	dir, file := backend.Ref{Path: "d"}, s.put("d/f", "data")
	if !s.caps.Flat {
		s.fails("remove of a directory in use", s.store.Remove(s.Context(), dir, backend.Dir), syscall.ENOTEMPTY)
		if _, err := s.write(backend.Target{Path: "d", If: backend.Any()}, "x"); err == nil {
			s.Error("a file replaced a directory")
		}
		if _, err := s.store.Mkdir(s.Context(), "d/f", nil); err == nil {
			s.Error("Mkdir succeeded on a file")
		}
	}
	s.holds("d/f", "data")
	s.ok(s.store.Remove(s.Context(), file.Ref, backend.File))
	s.lists("d")
	for range 2 {
		s.ok(s.store.Remove(s.Context(), dir, backend.Dir))
		s.absent("d", backend.Dir)
	}
	s.lists("")
}

// plantTree returns the files that it made, by path.
func (s suite) plantTree() map[string]backend.Entry {
	s.mkdir("d")
	s.mkdir("d/m")
	files := map[string]backend.Entry{}
	for _, path := range []string{"c", "d/a", "d/b", "d/m/x", "d/m/y", "d/z", "d2"} {
		files[path] = s.put(path, path)
	}
	return files
}

func (s suite) list() {
	files := s.plantTree()
	sub := "m"
	if s.caps.Flat {
		sub = "m/"
	}
	for _, limit := range []int{0, 2, 3} {
		items, err := s.items(backend.Query{Dir: "d", Limit: limit})
		s.ok(err)
		s.keys(items, "a", "b", sub, "z")
		for _, item := range items {
			file, isFile := files[item.Path]
			if isFile && (item.Kind != backend.File || item.Version != file.Version || item.Size != file.Size) ||
				!isFile && (item.Kind != backend.Dir || item.Path != "d/m") || !s.caps.Flat && item.Attrs == nil {
				s.Errorf("listed %+v, stored %+v", item, file)
			}
		}
	}
	for after, want := range map[string][]string{"a": {"b", sub, "z"}, "c": {sub, "z"}, sub: {"z"}, "z": nil} {
		items, err := s.items(backend.Query{Dir: "d", After: after})
		s.ok(err)
		s.keys(items, want...)
	}
	for _, err := range s.store.List(s.Context(), backend.Query{Dir: "d", Limit: 1}) {
		s.ok(err)
		break // a store that went on would make this panic
	}
}

func (s suite) listDeep() {
	if !s.caps.Flat {
		return
	}
	files := s.plantTree()
	items, err := s.items(backend.Query{Dir: "d", Deep: true, Limit: 2})
	s.ok(err)
	s.keys(items, "a", "b", "m/", "m/x", "m/y", "z")
	for _, item := range items {
		if item.Kind == backend.Dir && (item.Path != "d/m" || !item.Keyed) || item.Kind != backend.Dir && item.Ref != files[item.Path].Ref {
			s.Errorf("listed %+v", item)
		}
	}
	items, err = s.items(backend.Query{Deep: true, After: "d/m/x"})
	s.ok(err)
	s.keys(items, "d/m/y", "d/z", "d2")
}
