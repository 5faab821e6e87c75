package hadoopconf

import (
	"bytes"
	"cmp"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"

	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxIncludes stops files that include each other.
const maxIncludes = 100

// loader gathers the properties of several files. A later one overrides an earlier one, unless that is final.
type loader struct {
	readFile func(string) ([]byte, error)
	values   map[string]string
	final    map[string]bool
	includes int
}

func newLoader(readFile func(string) ([]byte, error)) *loader {
	return &loader{readFile: readFile, values: map[string]string{}, final: map[string]bool{}}
}

// property can be written with child elements or with attributes.
type property struct {
	Name      string `xml:"name"`
	Value     string `xml:"value"`
	Final     string `xml:"final"`
	NameAttr  string `xml:"name,attr"`
	ValueAttr string `xml:"value,attr"`
	FinalAttr string `xml:"final,attr"`
}

// fileError is a fault at a line of a file.
type fileError struct {
	path string
	line int
	err  error
}

func (e *fileError) Error() string { return fmt.Sprintf("%s:%d: %v", e.path, e.line, e.err) }

func (l *loader) parse(path string, data []byte) error {
	d := xml.NewDecoder(transform.NewReader(bytes.NewReader(data), unicode.BOMOverride(transform.Nop)))
	d.CharsetReader = decodeCharset
	err := l.parseElements(d, path, true)
	if _, located := errors.AsType[*fileError](err); err == nil || located {
		return err
	}
	if syntax, ok := errors.AsType[*xml.SyntaxError](err); ok {
		err = errors.New(syntax.Msg)
		if strings.Contains(syntax.Msg, "entity") { // the message would quote a value, which may be a secret
			err = errors.New("invalid character entity: write & as &amp;")
		}
	}
	line, _ := d.InputPos()
	return &fileError{path, line, err}
}

func decodeCharset(label string, input io.Reader) (io.Reader, error) {
	if strings.HasPrefix(strings.ToLower(label), "utf-16") {
		return input, nil // decoded already, by its byte order mark
	}
	encoding, err := htmlindex.Get(label)
	if err != nil {
		return nil, errors.New("unknown encoding: save the file as UTF-8")
	}
	return encoding.NewDecoder().Reader(input), nil
}

// parseElements reads to the end of the current element, or with top to the end of the file.
func (l *loader) parseElements(d *xml.Decoder, path string, top bool) error {
	empty := true
	err := eachChild(d, func(start xml.StartElement) error {
		empty = false
		switch start.Name.Local {
		case "property":
			return l.parseProperty(d, start)
		case "include":
			return l.parseInclude(d, start, path)
		case "configuration":
			if top {
				return l.parseElements(d, path, false)
			}
			return errors.New("<configuration> inside another element: remove the inner tags")
		}
		if top {
			return fmt.Errorf("the file starts with <%s>, not <configuration>", start.Name.Local)
		}
		return d.Skip()
	})
	if err == nil && top && empty {
		return errors.New("the file holds no <configuration>: restore it, or remove it")
	}
	return err
}

// eachChild calls visit for each child of the current element. It must consume the child.
func eachChild(d *xml.Decoder, visit func(xml.StartElement) error) error {
	for {
		token, err := d.Token()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		switch token := token.(type) {
		case xml.StartElement:
			if err := visit(token); err != nil {
				return err
			}
		case xml.EndElement:
			return nil
		}
	}
}

func (l *loader) parseProperty(d *xml.Decoder, start xml.StartElement) error {
	var p property
	if err := d.DecodeElement(&p, &start); err != nil {
		return err
	}
	name := strings.TrimSpace(cmp.Or(p.Name, p.NameAttr))
	if name == "" || l.final[name] {
		return nil
	}
	// Hadoop passes over a property without a value, though it can still be final.
	if value := cmp.Or(p.Value, p.ValueAttr); value != "" {
		l.values[name] = strings.TrimSpace(value)
	}
	l.final[name] = strings.TrimSpace(cmp.Or(p.Final, p.FinalAttr)) == "true"
	return nil
}

func (l *loader) parseInclude(d *xml.Decoder, start xml.StartElement, from string) error {
	if l.includes++; l.includes > maxIncludes {
		return fmt.Errorf("more than %d includes: do the files include each other?", maxIncludes)
	}
	path, err := includedPath(start, from)
	if err != nil {
		return err
	}
	data, err := l.readFile(path)
	if err == nil {
		if err := l.parse(path, data); err != nil {
			return err
		}
		return d.Skip()
	}
	if !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		return err
	}
	unresolved := fmt.Errorf("include without a fallback: %w", err)
	err = eachChild(d, func(child xml.StartElement) error {
		if child.Name.Local != "fallback" {
			return d.Skip()
		}
		unresolved = nil
		return l.parseElements(d, from, false)
	})
	return cmp.Or(err, unresolved)
}

func includedPath(start xml.StartElement, from string) (string, error) {
	for _, attr := range start.Attr {
		if attr.Name.Local != "href" {
			continue
		}
		path := strings.TrimPrefix(attr.Value, "file:")
		switch {
		case strings.Contains(path, "://"):
			return "", errors.New("only local files can be included: copy it to this host")
		case filepath.IsAbs(path):
			return filepath.Clean(path), nil
		}
		return filepath.Join(filepath.Dir(from), path), nil
	}
	return "", errors.New("include without an href")
}
