package s3

import (
	"strings"
	"unicode/utf8"

	"github.com/mountfs/mountfs/backend"
)

// folderSuffix ends the key of a directory marker written by Hadoop's s3n and by EMR.
const folderSuffix = "_$folder$"

// key returns the key of a file at path.
func (s *Store) key(path string) string { return s.prefix + mapNames(path, backend.Component) }

// dirKey returns the key of a directory's own object, with which every key beneath it starts.
func (s *Store) dirKey(path string) string {
	if path == "" {
		return s.prefix
	}
	return s.key(path) + "/"
}

// objectKey returns the key of the object for path, and whether an object of that kind can have it.
func (s *Store) objectKey(path string, kind backend.Kind) (key string, ok bool) {
	if kind == backend.Dir {
		key = s.dirKey(path)
		return key, key != "" && legal(key)
	}
	key = s.key(path)
	_, marksDir := cutMarker(key)
	return key, key != "" && legal(key) && !marksDir
}

func legal(key string) bool { return len(key) <= maxKey && utf8.ValidString(key) }

// roundTrips reports whether a listing can show the key of path under that path.
func roundTrips(path string, kind backend.Kind) bool {
	plain := func(name string) string { return backend.Name(backend.Component(name)) }
	if dir, name := backend.Split(path); kind != backend.Dir && backend.IsEscaped(name) && name == backend.Shadowed(name) {
		path = dir
	}
	return path == "" || mapNames(path, plain) == path
}

// cutMarker returns key without the suffix that makes it a directory's, if it has one.
func cutMarker(key string) (string, bool) {
	if dir, ok := strings.CutSuffix(key, "/"); ok {
		return dir, true
	}
	return strings.CutSuffix(key, folderSuffix)
}

// parseKey returns what a key stands for, given the part of it that follows the key of dir.
func parseKey(dir, rest string) (string, backend.Kind) {
	if rest == "" {
		return dir, backend.Dir
	}
	kind := backend.File
	rest, marksDir := cutMarker(rest)
	if marksDir {
		kind = backend.Dir
	}
	return backend.Join(dir, mapNames(rest, backend.Name)), kind
}

// mapNames converts each name in path. It allocates only if one of them changes, which is rare.
func mapNames(path string, convert func(string) string) string {
	for name := range strings.SplitSeq(path, "/") {
		if convert(name) == name {
			continue
		}
		names := strings.Split(path, "/")
		for i := range names {
			names[i] = convert(names[i])
		}
		return strings.Join(names, "/")
	}
	return path
}
