package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/colinmarc/hdfs/v2"
	"golang.org/x/sync/errgroup"

	"github.com/mountfs/mountfs/internal/bench/slows3"
)

// A store is the benchmark's own way into a place, which shares no code with any tool.
type store interface {
	url() string
	fill(t tree) error
	// settled is a cheap guess at whether the store holds want, and since when. It is asked while a tool is on the clock.
	settled(want tree) (since time.Time, ok bool)
	sizes() (map[string]int64, error)
	open(name string) (io.ReadCloser, error)
}

var errIncomplete = errors.New("the store does not hold the right files")

// verify checks that s holds want and nothing else.
func verify(s store, want tree) error {
	sizes, err := s.sizes()
	if err != nil || len(sizes) != len(want) {
		return errors.Join(fmt.Errorf("%w: it has %d, not %d", errIncomplete, len(sizes), len(want)), err)
	}
	for name, data := range want {
		if size, ok := sizes[name]; !ok || size != int64(len(data)) {
			return fmt.Errorf("%w: %s is missing, or of another size", errIncomplete, name)
		}
	}
	return eachFile(want, func(name string, data []byte) error {
		file, err := s.open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		buffer := make([]byte, min(len(data), mib))
		for len(data) > 0 {
			n, err := io.ReadFull(file, buffer[:min(len(data), mib)])
			if err != nil {
				return err
			} else if !bytes.Equal(buffer[:n], data[:n]) {
				return fmt.Errorf("%w: the bytes of %s differ", errWrong, name)
			}
			data = data[n:]
		}
		return nil
	})
}

func eachFile(t tree, do func(name string, data []byte) error) error {
	var workers errgroup.Group
	workers.SetLimit(32)
	for name, data := range t {
		workers.Go(func() error { return do(name, data) })
	}
	return workers.Wait()
}

// A diskStore is a local directory.
type diskStore string

func (d diskStore) url() string                             { return string(d) }
func (d diskStore) settled(tree) (time.Time, bool)          { return time.Time{}, true }
func (d diskStore) open(name string) (io.ReadCloser, error) { return os.Open(d.join(name)) }
func (d diskStore) join(name string) string                 { return filepath.Join(string(d), name) }

func (d diskStore) fill(t tree) error {
	if err := errors.Join(os.RemoveAll(string(d)), os.MkdirAll(string(d), 0o755)); err != nil {
		return err
	}
	return eachFile(t, func(name string, data []byte) error {
		return errors.Join(os.MkdirAll(filepath.Dir(d.join(name)), 0o755), os.WriteFile(d.join(name), data, 0o644))
	})
}

func (d diskStore) sizes() (map[string]int64, error) { return walkSizes(filepath.Walk, string(d)) }

func (d diskStore) load() (tree, error) {
	sizes, err := d.sizes()
	t := tree{}
	for name := range sizes {
		if t[name], err = os.ReadFile(d.join(name)); err != nil {
			break
		}
	}
	return t, err
}

func walkSizes(walk func(string, filepath.WalkFunc) error, root string) (map[string]int64, error) {
	sizes := map[string]int64{}
	return sizes, walk(root, func(name string, info fs.FileInfo, err error) error {
		if err == nil && !info.IsDir() {
			sizes[strings.TrimPrefix(name, root+"/")] = info.Size()
		}
		return err
	})
}

// An s3Store is the bucket of a server that has just started.
type s3Store struct{ *slows3.Server }

func (s s3Store) url() string                             { return "s3://" + slows3.Bucket }
func (s s3Store) sizes() (map[string]int64, error)        { return s.Sizes(), nil }
func (s s3Store) open(name string) (io.ReadCloser, error) { return io.NopCloser(s.Read(name)), nil }

func (s s3Store) fill(t tree) error {
	for name, data := range t {
		s.Put(name, data)
	}
	return nil
}

func (s s3Store) settled(tree) (time.Time, bool) {
	const quiet = 300 * time.Millisecond
	changed := s.Changed()
	return changed, time.Since(changed) > quiet
}

// An hdfsStore is a directory on the real cluster.
type hdfsStore struct {
	options hdfs.ClientOptions
	client  *hdfs.Client
	dir     string
}

func (h hdfsStore) url() string                      { return "hdfs://" + h.options.Addresses[0] + h.dir }
func (h hdfsStore) sizes() (map[string]int64, error) { return walkSizes(h.client.Walk, h.dir) }

func (h hdfsStore) open(name string) (io.ReadCloser, error) {
	return h.client.Open(path.Join(h.dir, name))
}

func (h hdfsStore) settled(want tree) (time.Time, bool) {
	summary, err := h.client.GetContentSummary(h.dir)
	return time.Now(), err == nil && summary.FileCount() == len(want) && summary.Size() == want.size()
}

func (h hdfsStore) fill(t tree) error {
	err := errors.Join(h.client.RemoveAll(h.dir), h.client.MkdirAll(h.dir, 0o755))
	dirs := map[string]bool{}
	for name := range t {
		if dir := path.Dir(name); err == nil && !dirs[dir] {
			dirs[dir], err = true, h.client.MkdirAll(path.Join(h.dir, dir), 0o755)
		}
	}
	if err != nil {
		return err
	}
	clients := make(chan *hdfs.Client, min(len(t), 32)) // each makes one call at a time
	for range cap(clients) {
		client, err := hdfs.NewClient(h.options)
		if err != nil {
			return err
		}
		defer client.Close()
		clients <- client
	}
	return eachFile(t, func(name string, data []byte) error {
		client := <-clients
		defer func() { clients <- client }()
		file, err := client.Create(path.Join(h.dir, name))
		if err != nil {
			return err
		}
		if len(data) > 0 { // an empty write would open a block that never closes
			_, err = file.Write(data)
		}
		for deadline := time.Now().Add(hangLimit); err == nil; time.Sleep(pollInterval) {
			if err := file.Close(); !errors.Is(err, hdfs.ErrReplicating) || time.Now().After(deadline) {
				return err
			}
		}
		return err
	})
}
