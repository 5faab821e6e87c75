package hdfs

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"strings"

	"github.com/mountfs/mountfs/backend"
)

const (
	modeBits   = 0o1777 // HDFS has no set-user-id or set-group-id
	stickyBit  = 0o1000
	ownerWrite = 0o200
	userPrefix = "user."
)

// Xattrs implements backend.Store.
func (s *Store) Xattrs(ctx context.Context, path string) (xattrs map[string][]byte, err error) {
	err = s.do(ctx, "get xattrs", path, func(c *client) error {
		xattrs, err = c.xattrs(s.abs(path))
		return err
	})
	return xattrs, err
}

func (c *client) xattrs(path string) (map[string][]byte, error) {
	listed, err := c.ListXAttrs(path) // which leaves out the values
	if err != nil {
		return nil, err
	}
	names := slices.DeleteFunc(slices.Collect(maps.Keys(listed)), func(name string) bool { return !strings.HasPrefix(name, userPrefix) })
	values, err := c.GetXAttrs(path, names...)
	if err != nil {
		return nil, err
	}
	xattrs := make(map[string][]byte, len(values))
	for name, value := range values {
		xattrs[name] = []byte(value)
	}
	return xattrs, nil
}

// SetAttrs implements backend.Store.
func (s *Store) SetAttrs(ctx context.Context, e backend.Entry, attrs *backend.Attrs) (backend.Entry, error) {
	return s.describe(ctx, "set attributes", e.Path, func(c *client) (*status, error) {
		st, err := c.current(s.abs(e.Path))
		if missing(err) && e.Version != "" || err == nil && !matches(st, e.Version) {
			err = backend.ErrChanged
		}
		if err != nil {
			return nil, err
		}
		return st, s.apply(c, s.abs(e.Path), st, attrs, false)
	})
}

// matches reports whether st is at version v. Any version will do for a directory, and an empty one for a file.
func matches(st *status, v backend.Version) bool {
	return v == "" || versionOf(st).encode() == v || isDir(st) && decodeVersion(v) == version{id: decodeVersion(v).id}
}

// apply gives attrs, unless nil, to something that others can see, and brings st up to date.
func (s *Store) apply(c *client, path string, st *status, attrs *backend.Attrs, isNew bool) (err error) {
	if attrs == nil {
		return nil
	}
	var xattrs map[string][]byte
	if attrs.Xattrs != nil && !isNew {
		if xattrs, err = c.xattrs(path); err != nil {
			return err
		}
	}
	for i, step := range s.changes(c, path, st, attrs, xattrs, isNew) {
		if err := step(); err != nil && i == 0 {
			return outcome(err)
		} else if err != nil {
			return unsure(err)
		}
	}
	return nil
}

// changes returns the requests that turn st and xattrs into attrs, and updates st as if they had been made.
func (s *Store) changes(c *client, path string, st *status, attrs *backend.Attrs, xattrs map[string][]byte, isNew bool) []func() error {
	var steps []func() error
	for name := range xattrs {
		if _, kept := attrs.Xattrs[name]; !kept {
			steps = append(steps, func() error { return c.RemoveXAttr(path, name) })
		}
	}
	for name, value := range attrs.Xattrs {
		if old, had := xattrs[name]; !had || !bytes.Equal(old, value) {
			steps = append(steps, func() error { return c.SetXAttr(path, name, string(value)) })
		}
	}
	if mtime := uint64(attrs.Mtime.UnixMilli()); attrs.Has&backend.FieldMtime != 0 && mtime != st.GetModificationTime() {
		steps = append(steps, func() error { return c.ChtimesPartial(path, nil, &attrs.Mtime) })
		st.ModificationTime = &mtime
	}

	chmod := func(mode uint32) func() error { return func() error { return c.Chmod(path, fs.FileMode(mode)) } }
	mode, wanted := modeOf(st), attrs.Over(backend.Attrs{Mode: modeOf(st)}).Mode&modeBits
	// Unlike POSIX, HDFS lets an owner set times and attributes only with the right to write.
	if len(steps) > 0 && mode&ownerWrite == 0 && !s.owners.super && st.GetOwner() == s.User() {
		mode |= ownerWrite
		steps = slices.Insert(steps, 0, chmod(mode))
	}
	if mode != wanted {
		steps = append(steps, chmod(wanted))
		st.Permission.Perm = &wanted
	}

	if owner, group := s.owners.change(st, attrs, isNew); owner != "" || group != "" {
		steps = append(steps, func() error {
			err := c.Chown(path, owner, group)
			// What a user writes is theirs. And `cp -a` asks for this process's group, which the cluster may not know.
			if errors.Is(err, fs.ErrPermission) && (isNew || owner == "" && attrs.GID == s.owners.groups.own) {
				return nil
			}
			if owner != "" {
				st.Owner = &owner
			}
			if group != "" {
				st.Group = &group
			}
			return err
		})
	}
	return steps
}
