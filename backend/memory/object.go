package memory

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"strings"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/backend"
)

const (
	// folderSuffix ends the key of a directory marker written by Hadoop's s3n.
	folderSuffix = "_$folder$"
	// childSeparator comes before the last name in the keys of a store that is not flat, to keep siblings together.
	childSeparator = "\x00"
)

type object struct {
	kind     backend.Kind
	data     []byte
	attrs    backend.Attrs
	token    backend.Token
	modified time.Time
	etag     backend.Version // on a flat store
	id       int             // on the other kind
}

func (o object) version() backend.Version {
	if o.etag != "" {
		return o.etag
	}
	return backend.Version(fmt.Sprintf("%d-%d-%d", o.id, o.attrs.Mtime.UnixNano(), len(o.data)))
}

// whole describes o with all that is known of it.
func (o object) whole(path string) backend.Entry {
	return backend.Entry{
		Path: path, Version: o.version(),
		Size: int64(len(o.data)), Modified: o.modified, Attrs: &o.attrs, Token: o.token, Kind: o.kind,
		Keyed: o.kind == backend.Dir && o.etag != "",
	}
}

// entry describes o as Stat does.
func (s *Store) entry(path string, o object) backend.Entry {
	if !s.caps.Flat {
		o.attrs.Xattrs = nil
	}
	return o.whole(path)
}

func (s *Store) newObjectLocked(kind backend.Kind, data []byte, attrs *backend.Attrs) object {
	o := object{kind: kind, data: data, modified: time.Now()}
	if s.caps.Flat {
		o.etag = backend.Version(fmt.Sprintf("%.12x", sha256.Sum256(data)))
	} else {
		s.serial++
		o.id = s.serial
		o.attrs = backend.Attrs{Has: backend.AllFields, Mode: 0o644, Mtime: o.modified}
		if kind == backend.Dir {
			o.attrs.Mode = 0o755
		}
	}
	return s.withAttrs(o, attrs)
}

// withAttrs returns o with attrs applied, unless they are nil.
func (s *Store) withAttrs(o object, attrs *backend.Attrs) object {
	switch {
	case attrs == nil:
	case s.caps.Flat:
		o.attrs, o.modified = *attrs, time.Now()
	default:
		kept := o.attrs.Xattrs
		o.attrs = attrs.Over(o.attrs)
		o.attrs.Since, o.modified = time.Time{}, o.attrs.Mtime
		if attrs.Xattrs == nil {
			o.attrs.Xattrs = kept
		}
	}
	return o
}

func (s *Store) key(path string, kind backend.Kind) string {
	if path == "" {
		return ""
	}
	if !s.caps.Flat {
		dir, name := backend.Split(path)
		return dir + childSeparator + name
	}
	key := mapNames(path, backend.Component)
	if kind == backend.Dir {
		key += "/"
	}
	return key
}

func (s *Store) pathOf(key string) string {
	if s.caps.Flat {
		path, _ := parseKey(key)
		return path
	}
	dir, name, _ := strings.Cut(key, childSeparator)
	return backend.Join(dir, name)
}

// parseKey returns what a key of a flat store stands for.
func parseKey(key string) (string, backend.Kind) {
	if key == "" {
		return "", backend.Dir
	}
	for _, suffix := range []string{"/", folderSuffix} {
		if dir, ok := strings.CutSuffix(key, suffix); ok {
			return mapNames(dir, backend.Name), backend.Dir
		}
	}
	return mapNames(key, backend.Name), backend.File
}

func mapNames(path string, convert func(string) string) string {
	names := strings.Split(path, "/")
	for i, name := range names {
		names[i] = convert(name)
	}
	return strings.Join(names, "/")
}

func (s *Store) findLocked(path string, kind backend.Kind) (object, bool) {
	return s.objects.Get(s.key(path, kind))
}

// pinLocked finds the file that r names. An empty version matches any.
func (s *Store) pinLocked(r backend.Ref) (object, error) {
	o, ok := s.findLocked(r.Path, backend.File)
	switch {
	case !ok && r.Version == "":
		return o, fs.ErrNotExist
	case !ok, r.Version != "" && r.Version != o.version():
		return o, backend.ErrChanged
	}
	return o, nil
}

func (s *Store) saveLocked(path string, o object) backend.Entry {
	s.objects.Set(s.key(path, o.kind), o)
	return s.entry(path, o)
}

// needDirLocked returns an error unless entries can be made in dir.
func (s *Store) needDirLocked(dir string) error {
	if s.caps.Flat {
		return nil
	}
	switch o, ok := s.findLocked(dir, backend.Dir); {
	case !ok:
		return fs.ErrNotExist
	case o.kind != backend.Dir:
		return syscall.ENOTDIR
	}
	return nil
}

// admitLocked returns an error unless an entry of that kind may be put at t.
func (s *Store) admitLocked(t backend.Target, kind backend.Kind) error {
	if err := s.needDirLocked(backend.Parent(t.Path)); err != nil {
		return err
	}
	var current backend.Version
	old, exists := s.findLocked(t.Path, kind)
	if exists {
		current = old.version()
	}
	switch {
	case !t.If.Holds(current):
		return backend.ErrChanged
	case !exists:
		return nil
	case old.kind == backend.Dir && kind != backend.Dir:
		return syscall.EISDIR
	case old.kind != backend.Dir && kind == backend.Dir:
		return syscall.ENOTDIR
	case kind == backend.Dir && s.hasChildrenLocked(t.Path):
		return syscall.ENOTEMPTY
	}
	return nil
}

func (s *Store) hasChildrenLocked(dir string) bool {
	return len(s.keysLocked(dir+childSeparator)) > 0
}

func (s *Store) keysLocked(prefix string) []string {
	var keys []string
	s.objects.Ascend(prefix, func(key string, _ object) bool {
		if !strings.HasPrefix(key, prefix) {
			return false
		}
		keys = append(keys, key)
		return true
	})
	return keys
}
