package backend

import (
	"fmt"
	"net/url"
	"strings"
)

// Join returns the path of name in dir. Either may be empty.
func Join(dir, name string) string {
	if dir == "" || name == "" {
		return dir + name
	}
	return dir + "/" + name
}

// Split returns the directory and the last name of path.
func Split(path string) (dir, name string) {
	i := strings.LastIndexByte(path, '/')
	return path[:max(i, 0)], path[i+1:]
}

// Parent returns the directory of path. The root is its own parent.
func Parent(path string) string {
	dir, _ := Split(path)
	return dir
}

// Within reports whether path is dir or lies beneath it.
func Within(path, dir string) bool {
	rest, ok := strings.CutPrefix(path, dir)
	return ok && (dir == "" || rest == "" || rest[0] == '/')
}

// Rebase returns what path, which is within from, becomes when from is renamed to to.
func Rebase(path, from, to string) string {
	return Join(to, strings.TrimPrefix(path[len(from):], "/"))
}

// IsMarker reports whether path is a commit marker: a file whose presence tells readers that a job's output is whole.
func IsMarker(path string) bool {
	dir, name := Split(path)
	_, folder := Split(dir)
	switch {
	case name == "_SUCCESS", name == "version-hint.text":
		return true
	case folder == "_delta_log":
		return strings.HasSuffix(name, ".json") && name[0] != '.'
	default:
		return folder == "metadata" && strings.HasSuffix(name, ".metadata.json")
	}
}

// escapePrefix starts the name of a key's component that cannot be a file name as it stands.
const escapePrefix = "%mountfs%"

// Name returns the file name for one component of a key. A legal file name is returned unchanged.
func Name(component string) string {
	if component == "" || component == "." || component == ".." ||
		strings.HasPrefix(component, escapePrefix) || strings.Contains(component, "\x00") {
		return escape(component)
	}
	return component
}

// Shadowed returns the second name of a file, under which it appears when a directory has taken its own.
func Shadowed(name string) string {
	component := Component(name)
	if Name(component) == component {
		return escape(component)
	}
	// Its first name is that escape already, so the second escapes every byte.
	second := []byte(escapePrefix)
	for _, b := range []byte(component) {
		second = fmt.Appendf(second, "%%%02X", b)
	}
	return string(second)
}

// Component undoes Name and Shadowed.
func Component(name string) string {
	if rest, escaped := strings.CutPrefix(name, escapePrefix); escaped {
		if component, err := url.PathUnescape(rest); err == nil && !strings.Contains(component, "/") {
			return component
		}
	}
	return name
}

// IsEscaped reports whether name has the form of one that Name or Shadowed made up.
func IsEscaped(name string) bool { return strings.HasPrefix(name, escapePrefix) }

var escaper = strings.NewReplacer("%", "%25", "\x00", "%00")

func escape(component string) string { return escapePrefix + escaper.Replace(component) }
