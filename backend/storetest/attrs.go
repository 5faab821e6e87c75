package storetest

import (
	"bytes"
	"maps"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// sampleAttrs leaves out the owner unless the store is flat: elsewhere it takes privilege to set.
func (s suite) sampleAttrs(mode uint32) *backend.Attrs {
	a := &backend.Attrs{
		Has:   backend.FieldMode | backend.FieldMtime,
		Mode:  mode,
		Mtime: time.Unix(1_600_000_000+int64(mode), 123_456_789).Truncate(s.caps.TimeGrain),
	}
	if s.caps.Flat {
		a.Has, a.UID, a.GID = backend.AllFields, 1234, 5678
	}
	return a
}

func (s suite) hasAttrs(path string, kind backend.Kind, want *backend.Attrs) {
	s.Helper()
	got := s.stat(path, kind).Attrs
	if got == nil {
		s.Fatalf("Stat(%q) has no attributes", path)
	}
	if merged := want.Over(*got); got.Has&want.Has != want.Has || !merged.Equal(got) {
		s.Errorf("%q has attributes %+v, want %+v", path, *got, *want)
	}
}

// hasToken expects the token only of a flat store, which alone can keep one at no cost.
func (s suite) hasToken(path string, want backend.Token) {
	s.Helper()
	if got := s.stat(path, backend.File).Token; got != want && (s.caps.Flat || got != "") {
		s.Errorf("%q has token %q, want %q", path, got, want)
	}
}

func (s suite) attrs() {
	attrs := s.sampleAttrs(0o754)
	e := s.stored(s.write(backend.Target{Path: "f", If: backend.Absent(), Attrs: attrs, Token: "ours"}, "data"))
	s.hasAttrs("f", backend.File, attrs)
	s.hasToken("f", "ours")

	attrs = s.sampleAttrs(0o600)
	e = s.stored(s.store.SetAttrs(s.Context(), e, attrs))
	s.hasAttrs("f", backend.File, attrs)
	s.holds("f", "data")

	s.put("f", "other data")
	_, err := s.store.SetAttrs(s.Context(), e, s.sampleAttrs(0o444))
	s.fails("attributes of a replaced file", err, backend.ErrChanged)
	s.holds("f", "other data")
	s.hasToken("f", "")
}

func (s suite) xattrs() {
	attrs := s.sampleAttrs(0o644)
	has := func(want map[string][]byte) {
		s.Helper()
		got, err := s.store.Xattrs(s.Context(), "f")
		s.ok(err)
		if !maps.EqualFunc(got, want, bytes.Equal) {
			s.Errorf("xattrs are %q, want %q", got, want)
		}
	}
	set := func(xattrs map[string][]byte) {
		s.Helper()
		changed := *attrs
		changed.Xattrs = xattrs
		s.stored(s.store.SetAttrs(s.Context(), s.stat("f", backend.File), &changed))
	}
	attrs.Xattrs = map[string][]byte{"user.Origin": []byte("a\x00\xff\n"), "user.other": []byte("b")}
	s.stored(s.write(backend.Target{Path: "f", If: backend.Absent(), Attrs: attrs}, "data"))
	has(attrs.Xattrs)
	fewer := map[string][]byte{"user.other": []byte("c")}
	set(fewer)
	has(fewer)
	if !s.caps.Flat {
		set(nil)
		has(fewer)
	}
	set(map[string][]byte{})
	has(nil)
}

func (s suite) symlink() {
	const target = "../some/where"
	t := backend.Target{Path: "link", Kind: backend.Symlink, If: backend.Absent(), Attrs: s.sampleAttrs(0o777)}
	if s.store.Validate(backend.Entry{Path: t.Path, Kind: t.Kind, Size: int64(len(target))}) != nil {
		if _, err := s.write(t, target); err == nil {
			s.Error("Put stored a symlink that Validate refuses")
		}
		return
	}
	if e := s.stored(s.write(t, target)); e.Kind != backend.Symlink {
		s.Errorf("a symlink has kind %v", e.Kind)
	}
	s.holds("link", target)
	s.ok(s.store.Remove(s.Context(), backend.Ref{Path: "link"}, backend.Symlink))
	s.absent("link", backend.File)
}
