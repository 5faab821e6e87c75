package storetest

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/backend"
)

func (s suite) putAndRead() {
	data := string(Random(1, 200_000))
	e := s.put("f", data)
	if e.Size != int64(len(data)) || e.Kind != backend.File {
		s.Errorf("Put returned %+v", e)
	}
	if age := time.Since(s.stat("f", backend.File).Modified); age.Abs() > time.Hour {
		s.Errorf("a new file was modified %v ago", age)
	}
	for _, r := range [][2]int64{{0, e.Size}, {0, 1}, {70_000, 66_000}, {e.Size - 1, 1}, {5, 0}} {
		got, err := readRange(s, s.store, e.Ref, r[0], r[1])
		s.ok(err)
		if string(got) != data[r[0]:r[0]+r[1]] {
			s.Errorf("%d bytes at %d: got %d wrong bytes", r[1], r[0], len(got))
		}
	}
	s.put("empty", "")
	s.holds("empty", "")
}

func (s suite) missing() {
	s.absent("nothing", backend.File)
	s.absent("nothing", backend.Dir)
	s.absent("no/thing", backend.File)
	items, err := s.items(backend.Query{Dir: "nothing"})
	if s.caps.Flat {
		s.ok(err)
		s.keys(items)
		return
	}
	s.fails("listing a missing directory", err, fs.ErrNotExist)
	_, err = s.write(backend.Target{Path: "no/thing", If: backend.Absent()}, "x")
	s.fails("put into a missing directory", err, fs.ErrNotExist)
}

func (s suite) conditions() {
	first := s.stored(s.write(backend.Target{Path: "f", If: backend.Absent()}, "one"))
	second := s.stored(s.write(backend.Target{Path: "f", If: backend.Is(first.Version)}, "two"))
	if first.Version == second.Version {
		s.Fatalf("different bytes have one version, %q", first.Version)
	}
	for what, t := range map[string]backend.Target{
		"create over a file":     {Path: "f", If: backend.Absent()},
		"replace an old version": {Path: "f", If: backend.Is(first.Version)},
		"replace a missing file": {Path: "g", If: backend.Is(second.Version)},
	} {
		_, err := s.write(t, "three")
		s.fails(what, err, backend.ErrChanged)
	}
	s.holds("f", "two")
	s.lists("", "f")
}

func (s suite) readIsPinned() {
	old := s.put("f", "one")
	current := s.put("f", "two")
	_, err := readRange(s, s.store, old.Ref, 0, old.Size)
	s.fails("read of a replaced version", err, backend.ErrChanged)
	s.ok(s.store.Remove(s.Context(), current.Ref, backend.File))
	_, err = readRange(s, s.store, current.Ref, 0, current.Size)
	s.fails("read of a removed version", err, backend.ErrChanged)
}

// brokenBody fails when it is read past its first bytes.
type brokenBody struct{}

func (brokenBody) ReadAt(p []byte, off int64) (int, error) {
	if off+int64(len(p)) > 100_000 {
		return 0, syscall.EIO
	}
	clear(p)
	return len(p), nil
}

func (s suite) failingBody() {
	s.put("f", "old")
	for what, body := range map[string]io.ReaderAt{"fails": brokenBody{}, "ends early": Body([]byte("short"))} {
		t := backend.Target{Path: "f", If: backend.Any()}
		if _, err := s.store.Put(s.Context(), t, io.NewSectionReader(body, 0, 200_000)); err == nil {
			s.Errorf("Put succeeded with a body that %s", what)
		}
		s.holds("f", "old")
	}
	s.lists("", "f")
}

func (s suite) cancelled() {
	ctx, cancel := context.WithCancel(s.Context())
	cancel()
	_, err := s.store.Put(ctx, backend.Target{Path: "f", If: backend.Absent()}, Body([]byte("x")))
	s.fails("cancelled put", err, context.Canceled)
	err = errors.New("no page and no error")
	for _, err = range s.store.List(ctx, backend.Query{}) {
		break
	}
	s.fails("cancelled listing", err, context.Canceled)
}

func (s suite) oddNames() {
	names := []string{"a b", "b ", "b", "c+d", "100%", "%41", "q?x=1&y#z", "\u00e9", "e\u0301", "tab\there", "x\x13", `back\slash`, "<&>", "*"}
	for _, name := range names {
		s.put(name, name)
	}
	slices.Sort(names)
	s.lists("", names...)
	for _, name := range names {
		s.holds(name, name)
		s.ok(s.store.Remove(s.Context(), backend.Ref{Path: name}, backend.File))
	}
	s.lists("")
}

func (s suite) remove() {
	old := s.put("f", "one")
	current := s.put("f", "two")
	s.fails("remove of an old version", s.store.Remove(s.Context(), old.Ref, backend.File), backend.ErrChanged)
	s.holds("f", "two")
	for range 2 {
		s.ok(s.store.Remove(s.Context(), current.Ref, backend.File))
		s.absent("f", backend.File)
	}
}

func (s suite) append() {
	base := s.put("log", "one\n")
	extend := func(base backend.Entry, tail string, attrs *backend.Attrs) (backend.Entry, error) {
		return s.store.Append(s.Context(), base, Body([]byte(tail)), attrs)
	}
	if !s.caps.Append {
		_, err := extend(base, "two\n", nil)
		s.fails("append", err, errors.ErrUnsupported)
		return
	}
	s.stored(extend(base, "tw", nil)) // as if an attempt had stopped half way
	attrs := s.sampleAttrs(0o600)
	for range 2 {
		s.stored(extend(base, "two\n", attrs))
		s.holds("log", "one\ntwo\n")
	}
	s.hasAttrs("log", backend.File, attrs)

	base = s.stat("log", backend.File)
	s.put("log", "another\n")
	_, err := extend(base, "three\n", nil)
	s.fails("append to a replaced file", err, backend.ErrChanged)
	s.holds("log", "another\n")
}

func (s suite) copy() {
	attrs := s.sampleAttrs(0o640)
	src := s.stored(s.write(backend.Target{Path: "a b+\u00e9", If: backend.Absent(), Attrs: attrs, Token: "first"}, "data"))
	origin := backend.OriginOf(s.store, src)
	e, err := s.store.Copy(s.Context(), origin, backend.Target{Path: "kept", If: backend.Absent()})
	if s.caps.MaxCopy == 0 {
		s.fails("copy", err, errors.ErrUnsupported)
		return
	}
	s.stored(e, err)
	s.holds("kept", "data")
	s.hasAttrs("kept", backend.File, attrs)
	s.hasToken("kept", "first")

	attrs = s.sampleAttrs(0o600)
	s.stored(s.store.Copy(s.Context(), origin, backend.Target{Path: "new", If: backend.Absent(), Attrs: attrs, Token: "second"}))
	s.hasAttrs("new", backend.File, attrs)
	s.hasToken("new", "second")

	s.put(src.Path, "other data")
	_, err = s.store.Copy(s.Context(), origin, backend.Target{Path: "late", If: backend.Absent()})
	s.fails("copy of a replaced source", err, backend.ErrChanged)
	s.ok(s.store.Remove(s.Context(), backend.Ref{Path: src.Path}, backend.File))
	_, err = s.store.Copy(s.Context(), origin, backend.Target{Path: "late", If: backend.Absent()})
	s.fails("copy of a removed source", err, backend.ErrChanged)
	s.absent("late", backend.File)
}

func (s suite) rename() {
	s.mkdir("d")
	src, taken := s.put("d/f", "data"), s.put("taken", "theirs")
	_, err := s.store.Rename(s.Context(), src.Ref, backend.Target{Path: "taken", If: backend.Absent()})
	if !s.caps.Rename {
		s.fails("rename", err, errors.ErrUnsupported)
		return
	}
	s.fails("rename onto a name in use", err, backend.ErrChanged)
	s.holds("taken", "theirs")

	moved := s.stored(s.store.Rename(s.Context(), src.Ref, backend.Target{Path: "taken", If: backend.Is(taken.Version)}))
	if moved.Version != src.Version {
		s.Errorf("rename changed the version from %q to %q", src.Version, moved.Version)
	}
	s.holds("taken", "data")
	s.absent("d/f", backend.File)

	elsewhere := backend.Target{Path: "g", If: backend.Absent()}
	_, err = s.store.Rename(s.Context(), src.Ref, elsewhere)
	s.fails("rename of a missing source", err, fs.ErrNotExist, backend.ErrChanged)
	s.put("d/f", "newer")
	_, err = s.store.Rename(s.Context(), src.Ref, elsewhere)
	s.fails("rename of a replaced source", err, backend.ErrChanged)

	s.mkdir("d/sub")
	s.put("d/sub/f", "deep")
	s.stored(s.store.Rename(s.Context(), backend.Ref{Path: "d"}, backend.Target{Path: "e", If: backend.Absent()}))
	s.holds("e/sub/f", "deep")
	s.lists("", "e", "taken")
}

func (s suite) checkLeavesNothing() {
	s.ok(s.store.Validate(backend.Entry{Path: "f", Size: 1}))
	s.ok(s.store.Check(s.Context(), "new", backend.Write))
	s.put("f", "data")
	s.ok(s.store.Check(s.Context(), "f", backend.Write))
	s.ok(s.store.Check(s.Context(), "f", backend.Delete))
	s.holds("f", "data")
	s.lists("", "f")
	space, err := s.store.Space(s.Context(), "")
	s.ok(err)
	if space.Total <= 0 || space.Free > space.Total {
		s.Errorf("Space is %+v", space)
	}
}
