// Package s3block reads the block file system that Hadoop 1 and 2 kept in a bucket under s3:// URLs, and that
// Hadoop 3 can no longer read.
//
// Each file and directory has an inode: an object whose key is its absolute path, leading slash included. A file's
// inode lists its blocks, which are objects named block_ID at the root of the bucket and are never rewritten. So
// the version of an inode is the version of its file. The format keeps no owner, mode or time.
package s3block

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/s3"
)

// cachedInodes is how many lists of blocks are kept, to save a request for each read.
const cachedInodes = 4096

// Store is a read-only backend.Store.
type Store struct {
	backend.NoWrites
	bucket backend.Store // flat, and rooted at the root of the bucket
	root   string        // the path in bucket under which the inodes of this store lie
	inodes *lru.Cache[backend.Ref, inode]
}

var _ backend.Store = (*Store)(nil)

// slash is the path, in a flat store, of the keys that start with a slash.
var slash = backend.Name("")

// Open returns the directory c.Prefix of the block file system in c.Bucket. Its errors are those of s3.Open, or say
// that there is no such directory.
func Open(ctx context.Context, c s3.Config) (*Store, error) {
	dir := c.Prefix
	c.Prefix = ""
	bucket, err := s3.Open(ctx, c)
	if err != nil {
		return nil, err
	}
	s, err := over(ctx, bucket, dir)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("open %q: %w", "s3block://"+backend.Join(c.Bucket, dir), err), bucket.Close())
	}
	return s, nil
}

func over(ctx context.Context, bucket backend.Store, dir string) (*Store, error) {
	s := &Store{bucket: bucket, root: backend.Join(slash, dir)}
	s.inodes, _ = lru.New[backend.Ref, inode](cachedInodes) // it fails only for a size below one
	if dir == "" {                                          // whose inode may be missing
		found, err := holds(ctx, bucket)
		if err == nil && !found {
			err = fmt.Errorf("the bucket holds no Hadoop block file system; for plain objects use s3://: %w", fs.ErrNotExist)
		}
		return s, err
	}
	e, err := s.statInode(ctx, "")
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = fmt.Errorf("the bucket has no such directory in Hadoop's block format; for plain objects use s3://: %w", fs.ErrNotExist)
	case err == nil && e.Kind != backend.Dir:
		err = fmt.Errorf("name the directory that holds this file: %w", syscall.ENOTDIR)
	}
	return s, err
}

// holds reports whether bucket, a flat store at the root of its bucket, holds a block file system.
func holds(ctx context.Context, bucket backend.Store) (bool, error) {
	for page, err := range bucket.List(ctx, backend.Query{Dir: slash, Deep: true, Limit: 8}) {
		if err != nil {
			return false, err
		}
		for _, item := range page.Items {
			if item.Key == "" || item.Kind != backend.File { // a plain bucket's marker can look like the root's inode
				continue
			}
			_, err := readInode(ctx, bucket, item.Entry)
			if errors.Is(err, errNotInode) {
				return false, nil
			}
			return err == nil, err
		}
		break
	}
	return false, nil
}

// Caps implements backend.Store.
func (s *Store) Caps(string) backend.Caps {
	caps := s.bucket.Caps("")
	return backend.Caps{ReadOnly: true, Concurrency: caps.Concurrency, TimeGrain: caps.TimeGrain, ClockSkew: caps.ClockSkew}
}

// Locate implements backend.Store. The site is its own, as a copy on the server would copy the inode.
func (s *Store) Locate(path string) backend.Address {
	address := s.bucket.Locate(backend.Join(s.root, path))
	address.Site = "blocks in " + address.Site
	return address
}

// Space implements backend.Store.
func (s *Store) Space(ctx context.Context, _ string) (backend.Space, error) {
	return s.bucket.Space(ctx, "")
}

// Xattrs implements backend.Store. The format has none.
func (s *Store) Xattrs(context.Context, string) (map[string][]byte, error) { return nil, nil }

// Close implements backend.Store.
func (s *Store) Close() error { return s.bucket.Close() }
