package vfs_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/resilient"
	"github.com/mountfs/mountfs/backend/transfer"
	"github.com/mountfs/mountfs/cache/block"
	"github.com/mountfs/mountfs/cache/meta"
	"github.com/mountfs/mountfs/cache/writeback"
	"github.com/mountfs/mountfs/cache/writeback/disk"
	"github.com/mountfs/mountfs/fuse/vfs"
)

const ttl = 5 * time.Second

var (
	ctx  = context.Background()
	user = vfs.Caller{UID: 1000, GID: 1000, Thread: 7}
)

// rig is a file system with all that is under it, and stands in for a kernel that forgets nothing.
type rig struct {
	*vfs.FS
	queue  *writeback.Queue
	meta   *meta.Cache
	blocks *block.Cache
}

func newRig(store backend.Store, folder disk.Folder, sizes writeback.Sizes, writeThrough bool) (r *rig, err error) {
	store = resilient.Wrap(store, resilient.Options{})
	r = &rig{}
	if r.meta, err = meta.New(store, meta.Options{TTL: ttl}); err != nil {
		return nil, err
	}
	r.queue, err = writeback.Open(writeback.Config{
		Folder: folder, Stores: []string{"test"}, Store: store, Mover: transfer.New(transfer.Options{}), Meta: r.meta, Sizes: sizes,
	})
	if err != nil {
		return nil, errors.Join(err, r.meta.Close())
	}
	if r.blocks, err = block.New(store, block.Options{Memory: 4 << 20}); err != nil {
		return nil, err
	}
	r.FS = vfs.New(vfs.Config{
		Store: store, Meta: r.meta, Blocks: r.blocks, Queue: r.queue, TTL: ttl, WriteThrough: writeThrough,
		UID: user.UID, GID: user.GID, Umask: 0o022,
	})
	return r, nil
}

func (r *rig) close() error {
	return errors.Join(r.Close(), r.queue.Close(), r.blocks.Close(), r.meta.Close())
}

func (r *rig) stat(path string) (a vfs.Attr, err error) {
	a.Node, a.Kind = vfs.RootID, backend.Dir
	for name := range strings.SplitSeq(path, "/") {
		if name == "" {
			break
		}
		if a, err = r.Lookup(ctx, a.Node, name); err == nil && a.Node == 0 {
			err = syscall.ENOENT
		}
		if err != nil {
			return a, fmt.Errorf("look up %q of %q: %w", name, path, err)
		}
	}
	return a, nil
}

// at calls use with the directory and the name of path.
func (r *rig) at(path string, use func(dir vfs.NodeID, name string) error) error {
	dir, name := backend.Split(path)
	a, err := r.stat(dir)
	if err != nil {
		return err
	}
	return use(a.Node, name)
}

func (r *rig) create(path string) (node vfs.NodeID, h vfs.HandleID, err error) {
	err = r.at(path, func(dir vfs.NodeID, name string) (err error) {
		var a vfs.Attr
		a, h, err = r.Create(ctx, user, dir, name, 0o644, syscall.O_RDWR)
		node = a.Node
		return err
	})
	return node, h, err
}

func (r *rig) mkdir(path string) error {
	return r.at(path, func(dir vfs.NodeID, name string) error {
		_, err := r.Mkdir(ctx, user, dir, name, 0o755)
		return err
	})
}

func (r *rig) remove(path string, isDir bool) error {
	return r.at(path, func(dir vfs.NodeID, name string) error { return r.Remove(ctx, user, dir, name, isDir) })
}

func (r *rig) rename(from, to string) error {
	return r.at(from, func(dir vfs.NodeID, name string) error {
		return r.at(to, func(newDir vfs.NodeID, newName string) error { return r.Rename(ctx, user, dir, name, newDir, newName) })
	})
}

func (r *rig) readAll(h vfs.HandleID) (string, error) {
	var all []byte
	for n := 1; n > 0; {
		err := r.Read(ctx, h, int64(len(all)), 256, func(p []byte) { all, n = append(all, p...), len(p) })
		if err != nil {
			return "", err
		}
	}
	return string(all), nil
}

func (r *rig) readFile(node vfs.NodeID) (string, error) {
	h, err := r.Open(ctx, user, node, syscall.O_RDONLY)
	if err != nil {
		return "", err
	}
	data, err := r.readAll(h)
	return data, errors.Join(err, r.Release(h))
}

// list returns the names in dir, which it takes a few at a time.
func (r *rig) list(dir vfs.NodeID) (names []string, err error) {
	h, err := r.OpenDir(dir)
	if err != nil {
		return nil, err
	}
	for offset, taken := int64(2), 1; taken > 0 && err == nil; {
		taken = 0
		err = r.ReadDir(ctx, h, offset, func(e vfs.DirEntry) bool {
			if taken == 3 {
				return false
			}
			names, offset, taken = append(names, e.Name), e.Next, taken+1
			return true
		})
	}
	return names, errors.Join(err, r.Release(h))
}

// tree returns all that the file system shows.
func (r *rig) tree() (tree, error) {
	all := tree{}
	var walk func(dir string, node vfs.NodeID) error
	walk = func(dir string, node vfs.NodeID) error {
		names, err := r.list(node)
		for _, name := range names {
			path := backend.Join(dir, name)
			a, failed := r.Lookup(ctx, node, name)
			switch _, twice := all[path]; {
			case failed != nil || a.Node == 0 || twice:
				return fmt.Errorf("%q is listed twice (%v), or has no node: %w", path, twice, failed)
			case a.Kind == backend.Dir:
				all[path] = directory
				failed = walk(path, a.Node)
			default:
				var data string
				if data, failed = r.readFile(a.Node); failed == nil && int64(len(data)) != a.Size {
					failed = fmt.Errorf("%d bytes are read, but stat says %d", len(data), a.Size)
				}
				all[path] = value{exists: true, data: data, mode: a.Mode}
			}
			if failed != nil {
				return fmt.Errorf("%q: %w", path, failed)
			}
		}
		return err
	}
	return all, walk("", vfs.RootID)
}
