package s3

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"unicode/utf8"
)

// A scanner reads the plain XML in which S3 lists keys: elements, text and character references. It exists
// because encoding/xml would take most of the CPU time of a large listing. After an error it yields nothing more.
type scanner struct {
	rest []byte
	// selfClosed is set when the element just opened was written <name/>.
	selfClosed bool
	err        error
}

var errSyntax = errors.New("it is not well-formed XML")

func (s *scanner) fail() { s.rest, s.selfClosed, s.err = nil, false, errSyntax }

// root opens the document's element.
func (s *scanner) root() (name []byte, ok bool) {
	if name, ok = s.child(); !ok {
		s.fail()
	}
	return name, ok
}

// child opens the next element within the open one. If there is none it closes that one, and returns false.
// The caller then closes the child with text, skip, or child until false.
func (s *scanner) child() (name []byte, ok bool) {
	if s.selfClosed {
		s.selfClosed = false
		return nil, false
	}
	for {
		_, after, _ := bytes.Cut(s.rest, []byte("<"))
		end := bytes.IndexByte(after, '>')
		if end <= 0 || after[0] == '!' {
			s.fail()
			return nil, false
		}
		name, s.rest = after[:end], after[end+1:]
		switch name[0] {
		case '?':
			continue
		case '/':
			return nil, false
		}
		name, s.selfClosed = bytes.CutSuffix(name, []byte("/"))
		for i, c := range name {
			if c <= ' ' { // attributes follow
				return name[:i], true
			}
		}
		return name, true
	}
}

// skip closes the open element, whatever it holds.
func (s *scanner) skip() {
	for depth := 1; depth > 0 && s.err == nil; {
		if _, ok := s.child(); ok {
			depth++
		} else {
			depth--
		}
	}
}

// raw closes the open element and returns its text as it stands.
func (s *scanner) raw() []byte {
	var text []byte
	if !s.selfClosed {
		text, _, _ = bytes.Cut(s.rest, []byte("<"))
		s.rest = s.rest[len(text):]
	}
	if _, nested := s.child(); nested {
		s.fail()
	}
	return text
}

// text closes the open element and returns its text.
func (s *scanner) text() string {
	raw := s.raw()
	if bytes.IndexByte(raw, '&') < 0 {
		return string(raw)
	}
	var text strings.Builder
	text.Grow(len(raw))
	for {
		plain, after, found := bytes.Cut(raw, []byte("&"))
		if text.Write(plain); !found {
			return text.String()
		}
		name, after, found := bytes.Cut(after, []byte(";"))
		r, known := reference(name)
		if !found || !known {
			s.fail()
			return ""
		}
		text.WriteRune(r)
		raw = after
	}
}

// reference returns the character that &name; stands for.
func reference(name []byte) (rune, bool) {
	switch string(name) {
	case "quot", "#34":
		return '"', true
	case "amp":
		return '&', true
	case "lt":
		return '<', true
	case "gt":
		return '>', true
	case "apos":
		return '\'', true
	}
	digits, numeric := bytes.CutPrefix(name, []byte("#"))
	base := 10
	if hex, ok := bytes.CutPrefix(digits, []byte("x")); ok {
		digits, base = hex, 16
	}
	n, err := strconv.ParseUint(string(digits), base, 31)
	return rune(n), numeric && err == nil && utf8.ValidRune(rune(n))
}
