// Package web is a read-only store that holds one file: the one at an HTTP or HTTPS URL.
//
// It sends only GET requests, since a signed URL allows no other. The query and the password of a URL may be
// secrets, and appear in no error.
package web

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"net/http"
	"net/url"
	"os"
	"path"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/cespare/xxhash/v2"

	"github.com/mountfs/mountfs/backend"
)

// Store is a directory with one file in it.
type Store struct {
	backend.NoWrites
	url    *url.URL
	client *http.Client
	file   backend.Entry
	ranges bool // the server sends parts of the file, and says of which version

	mu    sync.Mutex // guards spool, and is held while it is filled
	spool *os.File   // the whole file, if the server has no ranges
}

var _ backend.Store = (*Store)(nil)

// IsURL reports whether text is meant for Open.
func IsURL(text string) bool {
	scheme, _, found := strings.Cut(strings.ToLower(text), "://")
	return found && (scheme == "http" || scheme == "https")
}

// Open asks the server about the file at a URL.
func Open(ctx context.Context, rawURL string) (*Store, error) {
	u, err := url.Parse(rawURL)
	if err != nil || u.Host == "" {
		return nil, errors.New("bad URL: write https://HOST/PATH, with %25 for a percent sign")
	}
	s := &Store{url: u, client: newClient()}
	_, name := path.Split(u.Path)
	if s.file.Path = name; name != backend.Name(name) {
		return nil, s.failed(errors.New("the URL must end in the name of a file"))
	}
	if err := s.survey(ctx); err != nil {
		return nil, errors.Join(s.failed(err), s.Close())
	}
	return s, nil
}

func (s *Store) survey(ctx context.Context) error {
	resp, err := s.get(ctx, "bytes=0-0")
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	e := &s.file
	e.Version, e.Size, e.Attrs = versionOf(resp), resp.ContentLength, &backend.Attrs{}
	if e.Modified, err = http.ParseTime(resp.Header.Get("Last-Modified")); err == nil {
		e.Attrs.Has, e.Attrs.Mtime = backend.FieldMtime, e.Modified
	}
	if s.ranges = resp.StatusCode != http.StatusOK; s.ranges {
		_, total, _ := strings.Cut(resp.Header.Get("Content-Range"), "/")
		if e.Size, err = strconv.ParseInt(total, 10, 64); err != nil {
			e.Size = -1
		}
	}
	if e.Version != "" && e.Size >= 0 {
		return nil
	}
	// Only the bytes can tell what the file is.
	sum := xxhash.New()
	s.ranges, e.Version = false, ""
	e.Size, err = s.download(ctx, sum)
	e.Version = backend.Version(strconv.FormatUint(sum.Sum64(), 36))
	return err
}

func versionOf(resp *http.Response) backend.Version {
	return backend.Version(resp.Header.Get("Etag") + resp.Header.Get("Last-Modified"))
}

// download fills the spool, and also.
func (s *Store) download(ctx context.Context, also io.Writer) (int64, error) {
	resp, err := s.get(ctx, "")
	if err != nil {
		return 0, err
	}
	defer resp.Body.Close()
	if s.file.Version != "" && (versionOf(resp) != s.file.Version || resp.ContentLength >= 0 && resp.ContentLength != s.file.Size) {
		return 0, backend.ErrChanged
	}
	f, err := os.CreateTemp("", "mountfs-download-")
	if err != nil {
		return 0, err
	}
	var size int64
	if err = os.Remove(f.Name()); err == nil {
		size, err = io.Copy(io.MultiWriter(f, also), resp.Body)
	}
	if err != nil {
		return 0, errors.Join(err, f.Close())
	}
	s.spool = f
	return size, nil
}

// Read implements backend.Store.
func (s *Store) Read(ctx context.Context, r backend.Ref, off, n int64) (io.ReadCloser, error) {
	switch {
	case r != s.file.Ref:
		return nil, s.failed(backend.ErrChanged)
	case n == 0:
		return http.NoBody, nil
	case !s.ranges:
		return s.readSpool(ctx, off, n)
	}
	span := fmt.Sprintf("%d-%d", off, off+n-1)
	resp, err := s.get(ctx, "bytes="+span)
	if err != nil {
		return nil, s.failed(err)
	}
	whole := resp.StatusCode == http.StatusOK && n == s.file.Size && resp.ContentLength == n
	if versionOf(resp) != r.Version || !whole && resp.Header.Get("Content-Range") != fmt.Sprintf("bytes %s/%d", span, s.file.Size) {
		return nil, errors.Join(s.failed(backend.ErrChanged), resp.Body.Close())
	}
	return resp.Body, nil
}

func (s *Store) readSpool(ctx context.Context, off, n int64) (io.ReadCloser, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.spool == nil {
		if _, err := s.download(ctx, io.Discard); err != nil {
			return nil, s.failed(err)
		}
	}
	return io.NopCloser(io.NewSectionReader(s.spool, off, n)), nil
}

// Name returns the name of the file.
func (s *Store) Name() string { return s.file.Path }

// Caps implements backend.Store.
func (s *Store) Caps(string) backend.Caps {
	return backend.Caps{ReadOnly: true, Concurrency: 1, TimeGrain: time.Second}
}

// Locate implements backend.Store.
func (s *Store) Locate(name string) backend.Address {
	return backend.Address{Site: s.url.Scheme + "://" + s.url.Host, Path: path.Join(path.Dir(s.url.Path), name)}
}

// Stat implements backend.Store. It tells what Open was told.
func (s *Store) Stat(_ context.Context, name string, _ backend.Kind) (backend.Entry, error) {
	switch name {
	case "":
		return backend.Entry{Kind: backend.Dir, Attrs: &backend.Attrs{}}, nil
	case s.file.Path:
		return s.file, nil
	}
	return backend.Entry{}, fs.ErrNotExist
}

// List implements backend.Store.
func (s *Store) List(_ context.Context, q backend.Query) iter.Seq2[backend.Page, error] {
	return func(yield func(backend.Page, error) bool) {
		switch {
		case q.Dir != "":
			yield(backend.Page{}, fs.ErrNotExist)
		case q.After < s.file.Path:
			yield(backend.Page{Items: []backend.Item{{Key: s.file.Path, Entry: s.file}}}, nil)
		}
	}
}

// Space implements backend.Store.
func (s *Store) Space(context.Context, string) (backend.Space, error) {
	return backend.Space{Total: s.file.Size}, nil
}

// Xattrs implements backend.Store.
func (s *Store) Xattrs(context.Context, string) (map[string][]byte, error) { return nil, nil }

// Close implements backend.Store.
func (s *Store) Close() error {
	s.client.CloseIdleConnections()
	if s.spool == nil {
		return nil
	}
	return s.spool.Close()
}

func (s *Store) failed(err error) error {
	return fmt.Errorf("get %q: %w", s.url.Scheme+"://"+s.url.Host+s.url.Path, err)
}
