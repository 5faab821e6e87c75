package hdfs

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"regexp"
	"slices"
	"strings"
	"syscall"

	gohdfs "github.com/colinmarc/hdfs/v2"

	"github.com/mountfs/mountfs/backend"
)

// hiddenPrefix starts with a dot, so that Hadoop's jobs pass over the file.
const hiddenPrefix = ".mountfs-upload-"

var hiddenForm = regexp.MustCompile(`^` + regexp.QuoteMeta(hiddenPrefix) + `[0-9a-f]{32}$`)

func isHidden(name string) bool {
	return strings.HasPrefix(name, hiddenPrefix) && hiddenForm.MatchString(name)
}

// hiddenName is the same each time for one token, so that a repeated write finds what the last one left.
func hiddenName(path string, token backend.Token) string {
	_, name := backend.Split(path)
	sum := sha256.Sum256([]byte(name + "/" + cmp.Or(string(token), rand.Text())))
	return fmt.Sprintf("%s%x", hiddenPrefix, sum[:16])
}

func (s *Store) beside(path, name string) string {
	return s.abs(backend.Join(backend.Parent(path), name))
}

// errHiddenGone is about a file that was complete but for its name.
var errHiddenGone = fmt.Errorf("%w: its hidden file was removed", backend.ErrUploadGone)

// Put implements backend.Store.
func (s *Store) Put(ctx context.Context, t backend.Target, body *io.SectionReader) (backend.Entry, error) {
	hidden := s.beside(t.Path, hiddenName(t.Path, t.Token))
	created := false
	e, err := s.describe(ctx, "put", t.Path, func(c *client) (*status, error) {
		w, err := s.create(c, hidden, t)
		if created = err == nil; err != nil {
			return nil, err
		}
		if err = w.copy(body); err == nil {
			err = w.close()
		}
		if err != nil {
			w.abandon()
			return nil, err
		}
		st, err := s.publish(c, hidden, body.Size(), t)
		if errors.Is(err, errHiddenGone) {
			err = fmt.Errorf("%w: %s", backend.ErrUnavailable, err.Error())
		}
		return st, err
	})
	if err != nil && created {
		s.discard(ctx, hidden)
	}
	return e, err
}

// create opens a hidden file that is to become t.
func (s *Store) create(c *client, hidden string, t backend.Target) (*writer, error) {
	if err := s.validateName(t.Path, t.Kind); err != nil {
		return nil, refusal{err}
	}
	s.setLitter(hidden, false)
	mode := t.Attrs.Over(backend.Attrs{Mode: 0o644}).Mode&modeBits | ownerWrite
	create := func() (*gohdfs.FileWriter, error) {
		return c.CreateFile(hidden, s.replication, s.blockSize, fs.FileMode(mode))
	}
	file, err := opened(c, create)
	if errors.Is(err, fs.ErrExist) {
		if err = c.remove(hidden); err == nil {
			file, err = opened(c, create)
		}
	}
	if errors.Is(err, gohdfs.ErrErasureCoded) { // the library has removed the file
		return nil, refuse(syscall.EOPNOTSUPP, "the directory allows only erasure-coded files: use `hadoop fs -put`")
	}
	if err != nil {
		s.setLitter(hidden, errors.Is(outcome(err), backend.ErrUnknownOutcome))
		return nil, err
	}
	return &writer{pool: s.pool, client: c, path: hidden, file: file}, nil
}

// publish gives a closed hidden file of that size its attributes and its name.
func (s *Store) publish(c *client, hidden string, size int64, t backend.Target) (*status, error) {
	st, err := c.status(hidden)
	switch {
	case missing(err), err == nil && int64(st.GetLength()) != size:
		return nil, errHiddenGone
	case err != nil:
		return nil, err
	}
	target := s.abs(t.Path)
	replace, err := c.admit(target, t.If, false)
	if err != nil {
		return nil, err
	}
	attrs := t.Attrs.Over(backend.Attrs{})
	if replace && attrs.Xattrs == nil {
		if attrs.Xattrs, err = c.xattrs(target); backend.Transient(classify(err)) {
			return nil, err
		}
	}
	// By id, a request that is overtaken by the next attempt cannot publish that one's unfinished file.
	if s.inodePaths {
		hidden = inodePath(st.GetFileId())
	}
	for _, step := range s.changes(c, hidden, st, &attrs, nil, true) {
		if err = step(); err != nil {
			break
		}
	}
	if err == nil {
		err = c.move(hidden, target, replace)
	}
	if missing(err) {
		err = errHiddenGone
	}
	return st, err
}

// admit checks that a file or directory may take the name path, and reports whether it replaces another.
// A name that must be free costs no request: the rename checks that, atomically.
func (c *client) admit(path string, cond backend.Cond, dir bool) (replace bool, err error) {
	if cond == backend.Absent() {
		return false, nil
	}
	old, err := c.current(path)
	switch {
	case missing(err) && cond.Holds(""):
		return false, nil
	case missing(err), err == nil && !cond.Holds(versionOf(old).encode()):
		return false, backend.ErrChanged
	case err != nil:
		return false, err
	case isDir(old) && !dir:
		return false, syscall.EISDIR
	case !isDir(old) && dir:
		return false, syscall.ENOTDIR
	}
	return true, nil
}

func (c *client) move(from, to string, replace bool) error {
	err := outcome(c.rename(from, to, replace))
	if errors.Is(err, fs.ErrExist) {
		return backend.ErrChanged
	}
	return err
}

func (s *Store) setLitter(hidden string, is bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if is {
		s.litter[hidden] = struct{}{}
	} else {
		delete(s.litter, hidden)
	}
}

// discard removes a hidden file, now if the cluster allows and otherwise later.
func (s *Store) discard(ctx context.Context, hidden string) (done bool) {
	err := s.pool.do(ctx, func(c *client) error { return c.remove(hidden) })
	done = err == nil || ctx.Err() == nil && !backend.Transient(err)
	s.setLitter(hidden, !done)
	return done
}

func (s *Store) sweep(ctx context.Context) {
	s.mu.Lock()
	litter := slices.Collect(maps.Keys(s.litter))
	s.mu.Unlock()
	for _, hidden := range litter {
		if !s.discard(ctx, hidden) {
			return
		}
	}
}
