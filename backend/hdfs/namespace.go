package hdfs

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/backend"
)

// Mkdir implements backend.Store.
func (s *Store) Mkdir(ctx context.Context, path string, attrs *backend.Attrs) (backend.Entry, error) {
	return s.describe(ctx, "mkdir", path, func(c *client) (*status, error) {
		dir := s.abs(path)
		st, err := c.status(dir)
		switch {
		case err == nil && !isDir(st):
			return nil, syscall.EEXIST
		case err == nil:
			return st, s.apply(c, dir, st, attrs, false)
		case !missing(err):
			return nil, err
		}
		if err := s.validateName(path, backend.Dir); err != nil {
			return nil, refusal{err}
		}
		if err := c.mkdir(dir, attrs.Over(backend.Attrs{Mode: 0o755}).Mode&modeBits, false); err != nil {
			return nil, outcome(err)
		}
		if st, err = c.status(dir); err == nil {
			err = s.apply(c, dir, st, attrs, true)
		}
		return st, unsure(err)
	})
}

// Rename implements backend.Store. Into or out of an encryption zone it fails with EXDEV.
func (s *Store) Rename(ctx context.Context, src backend.Ref, t backend.Target) (backend.Entry, error) {
	return s.describe(ctx, "rename", t.Path, func(c *client) (*status, error) {
		st, err := c.current(s.abs(src.Path))
		switch {
		case err != nil:
			return nil, err
		case !isDir(st) && !matches(st, src.Version):
			return nil, backend.ErrChanged
		case backend.Within(t.Path, src.Path):
			return nil, syscall.EINVAL
		}
		replace, err := c.admit(s.abs(t.Path), t.If, isDir(st))
		if err != nil {
			return nil, err
		}
		return st, c.move(s.abs(src.Path), s.abs(t.Path), replace)
	})
}

// Remove implements backend.Store.
func (s *Store) Remove(ctx context.Context, r backend.Ref, kind backend.Kind) error {
	return s.do(ctx, "remove", r.Path, func(c *client) error {
		path := s.abs(r.Path)
		st, err := c.current(path)
		switch {
		case missing(err):
			return nil
		case err != nil:
			return err
		case kind != backend.Dir && r.Version != "" && r.Version != versionOf(st).encode():
			return backend.ErrChanged
		case kind != backend.Dir && isDir(st):
			return syscall.EISDIR
		case kind == backend.Dir && !isDir(st):
			return syscall.ENOTDIR
		case r.Path == "":
			return syscall.EPERM
		case isDir(st):
			return c.removeDir(path)
		case s.trash:
			return s.moveToTrash(c, path, st)
		}
		return outcome(c.remove(path))
	})
}

// removeDir also removes a directory that only looks empty, since nobody could see what to delete first.
func (c *client) removeDir(dir string) error {
	err := outcome(c.remove(dir))
	if !errors.Is(err, syscall.ENOTEMPTY) {
		return err
	}
	infos, err := c.page(dir, "")
	if missing(err) { // another client has just emptied and removed it
		return nil
	}
	if err != nil {
		return err
	}
	if slices.ContainsFunc(infos, func(info fs.FileInfo) bool { return !isHidden(info.Name()) }) {
		return syscall.ENOTEMPTY
	}
	for _, info := range infos {
		if err := c.remove(path.Join(dir, info.Name())); err != nil {
			return err
		}
	}
	return outcome(c.remove(dir))
}

// moveToTrash puts a file where `hadoop fs -rm` would.
func (s *Store) moveToTrash(c *client, file string, st *status) error {
	trash := path.Join("/user", s.User(), ".Trash")
	if st.GetFileEncryptionInfo() != nil { // it cannot leave its zone
		zone, err := c.zoneOf(file)
		if err != nil {
			return err
		}
		trash = path.Join(zone, ".Trash", s.User())
	}
	if backend.Within(file, trash) {
		return outcome(c.remove(file))
	}
	var err error
	now := time.Now().UnixMilli()
	// The trash may hold a file of this name already, or of the name of a directory above it.
	for _, name := range []string{file, fmt.Sprint(file, now), fmt.Sprint("/", now, file)} {
		to := path.Join(trash, "Current", name)
		if err = classify(c.mkdir(path.Dir(to), 0o700, true)); err == nil {
			err = outcome(c.rename(file, to, false))
		}
		if err == nil || backend.Transient(err) {
			return err
		}
	}
	return refusal{fmt.Errorf("move it to %q: %w", trash, err)}
}

// zoneOf returns the top directory of the encryption zone of a file.
func (c *client) zoneOf(file string) (string, error) {
	const encrypted = 0x02
	zone := path.Dir(file)
	for ; zone != "/"; zone = path.Dir(zone) {
		if above, err := c.status(path.Dir(zone)); err != nil || above.GetFlags()&encrypted == 0 {
			return zone, err
		}
	}
	return zone, nil
}
