package s3block

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"sort"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/mountfs/mountfs/backend"
)

// listWorkers is how many inodes a listing fetches at once: only its inode has a file's size.
const listWorkers = 64

// Stat implements backend.Store.
func (s *Store) Stat(ctx context.Context, path string, _ backend.Kind) (backend.Entry, error) {
	if path == "" {
		return backend.Entry{Kind: backend.Dir, Attrs: &backend.Attrs{}}, nil
	}
	return s.statInode(ctx, path)
}

func (s *Store) statInode(ctx context.Context, path string) (backend.Entry, error) {
	object, err := s.bucket.Stat(ctx, backend.Join(s.root, path), backend.File)
	if err != nil {
		return backend.Entry{}, err
	}
	return s.describe(ctx, path, object)
}

// describe returns the entry at path, whose inode is object.
func (s *Store) describe(ctx context.Context, path string, object backend.Entry) (backend.Entry, error) {
	e := backend.Entry{Path: path, Kind: backend.Dir, Modified: object.Modified, Attrs: &backend.Attrs{}}
	if object.Size == dirInodeSize {
		return e, nil
	}
	n, err := s.load(ctx, object)
	if errors.Is(err, backend.ErrChanged) {
		err = fmt.Errorf("%q is being rewritten: %w", path, backend.ErrUnavailable)
	}
	e.Kind, e.Version, e.Size = backend.File, object.Version, n.size()
	return e, err
}

func (s *Store) load(ctx context.Context, object backend.Entry) (inode, error) {
	if n, ok := s.inodes.Get(object.Ref); ok {
		return n, nil
	}
	n, err := readInode(ctx, s.bucket, object)
	if err != nil {
		return inode{}, fmt.Errorf("read inode %q: %w", strings.TrimPrefix(object.Path, slash), err)
	}
	s.inodes.Add(object.Ref, n)
	return n, nil
}

// List implements backend.Store. Like Hadoop it goes by inodes, and shows no directory that lacks one.
func (s *Store) List(ctx context.Context, q backend.Query) iter.Seq2[backend.Page, error] {
	return func(yield func(backend.Page, error) bool) {
		dir, err := s.Stat(ctx, q.Dir, backend.Dir)
		if err == nil && dir.Kind != backend.Dir {
			err = fmt.Errorf("list %q: %w", q.Dir, syscall.ENOTDIR)
		}
		if err != nil {
			yield(backend.Page{}, err)
			return
		}
		for page, err := range s.bucket.List(ctx, backend.Query{Dir: backend.Join(s.root, q.Dir), After: q.After, Limit: q.Limit}) {
			if err == nil {
				page.Items, err = s.describeAll(ctx, q.Dir, page.Items)
			}
			if err != nil {
				yield(backend.Page{}, err)
				return
			}
			if (len(page.Items) > 0 || !page.More) && !yield(page, nil) {
				return
			}
		}
	}
}

func (s *Store) describeAll(ctx context.Context, dir string, objects []backend.Item) ([]backend.Item, error) {
	var items []backend.Item
	for _, object := range objects {
		if object.Kind == backend.File {
			items = append(items, object)
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(listWorkers)
	for i, object := range items {
		group.Go(func() (err error) {
			_, name := backend.Split(object.Path)
			items[i].Entry, err = s.describe(ctx, backend.Join(dir, name), object.Entry)
			return err
		})
	}
	return items, group.Wait()
}

// Read implements backend.Store.
func (s *Store) Read(ctx context.Context, r backend.Ref, off, n int64) (io.ReadCloser, error) {
	r.Path = backend.Join(s.root, r.Path)
	file, ok := s.inodes.Get(r)
	if !ok {
		object, err := s.bucket.Stat(ctx, r.Path, backend.File)
		if errors.Is(err, fs.ErrNotExist) || err == nil && r.Version != "" && object.Version != r.Version {
			return nil, fmt.Errorf("read %q: %w", strings.TrimPrefix(r.Path, slash), backend.ErrChanged)
		}
		if err == nil {
			file, err = s.load(ctx, object)
		}
		if err != nil {
			return nil, err
		}
	}
	if off < 0 || n < 0 || n > file.size()-off {
		return nil, fmt.Errorf("%d bytes at %d are outside a file of %d: %w", n, off, file.size(), fs.ErrInvalid)
	}
	body := &reader{ctx: ctx, store: s, inode: r, blocks: file.blocks, off: off, end: off + n}
	if n > 0 {
		if err := body.open(); err != nil {
			return nil, err
		}
	}
	return body, nil
}

// A reader reads a range of a file, one block after another.
type reader struct {
	ctx      context.Context
	store    *Store
	inode    backend.Ref
	blocks   []block
	off, end int64
	body     io.ReadCloser // what remains of the range in the block at off; nil between blocks
}

func (r *reader) open() (err error) {
	b := r.blocks[sort.Search(len(r.blocks), func(i int) bool { return r.blocks[i].end > r.off })]
	name := "block_" + strconv.FormatInt(b.id, 10)
	r.body, err = r.store.bucket.Read(r.ctx, backend.Ref{Path: name}, r.off-b.start, min(b.end, r.end)-r.off)
	if !errors.Is(err, backend.ErrChanged) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	// Hadoop deletes the inode first, so a block that goes before it is damage.
	switch now, err := r.store.bucket.Stat(r.ctx, r.inode.Path, backend.File); {
	case err == nil && now.Version == r.inode.Version:
		return fmt.Errorf("%s of %q is missing: %w", name, strings.TrimPrefix(r.inode.Path, slash), syscall.EIO)
	case err == nil, errors.Is(err, fs.ErrNotExist):
		return backend.ErrChanged
	default:
		return err
	}
}

func (r *reader) Read(p []byte) (int, error) {
	if r.off == r.end {
		return 0, io.EOF
	}
	if r.body == nil {
		if err := r.open(); err != nil {
			return 0, err
		}
	}
	n, err := r.body.Read(p)
	if r.off += int64(n); errors.Is(err, io.EOF) {
		err = r.Close()
	}
	return n, err
}

func (r *reader) Close() error {
	body := r.body
	if r.body = nil; body == nil {
		return nil
	}
	return body.Close()
}
