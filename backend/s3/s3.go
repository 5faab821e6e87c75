// Package s3 is a store on Amazon S3 and on servers that speak its protocol. One file is one plain object.
//
// The AWS SDK supplies the configuration, the credentials, the endpoint rules and the signatures. The requests
// themselves are made here: the SDK's generated client spends several times as much CPU on each, and it hides
// whether a failed request ever left this host, which decides whether a write may have been applied.
//
// The store polls nothing, so it is silent while nobody calls it.
package s3

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/mountfs/mountfs/backend"
)

// The limits of S3.
const (
	maxKey      = 1024
	maxMetadata = 2048
	minPart     = 5 << 20
	maxPart     = 5 << 30
	maxParts    = 10000
	maxCopy     = 5_000_000_000
)

// Store is a backend.Store on one prefix of one bucket.
type Store struct {
	config Config
	prefix string // of every key: empty, or ending in a slash
	first  string // the least key under prefix when the store was opened
	client *client

	puts, copies, commits, deletes, batchDeletes guard
	batcher                                      batcher
	errands                                      sync.WaitGroup // requests that outlast the call that began them

	// What the server has shown of itself.
	refusesCRC, refusesBatches atomic.Bool
	sawSource                  atomic.Bool
}

var _ backend.Store = (*Store)(nil)

// Region returns the region in which the bucket was found.
func (s *Store) Region() string { return s.client.home.region }

// CredentialSource says in words where the credentials came from.
func (s *Store) CredentialSource() string { return s.client.keys.source() }

// Caps implements backend.Store.
func (s *Store) Caps(string) backend.Caps {
	caps := backend.Caps{
		Flat:           true,
		EqualParts:     s.client.vendor == cloudflare,
		MinPart:        minPart,
		MaxPart:        maxPart,
		MaxParts:       maxParts,
		MaxSize:        5 << 40,
		MaxCopy:        maxCopy,
		Concurrency:    256,
		TimeGrain:      time.Nanosecond,
		WeakConditions: s.puts.weak() || s.copies.weak() || s.commits.weak() || s.deletes.weak(),
		ClockSkew:      time.Duration(s.client.skew.Load()),
	}
	if s.client.vendor == amazon {
		caps.MaxSize = maxPart * maxParts
	}
	return caps
}

// Locate implements backend.Store.
func (s *Store) Locate(path string) backend.Address {
	address := backend.Address{Site: s.client.site, Path: s.config.Bucket}
	if path != "" {
		address.Path += "/" + s.key(path)
	} else if s.prefix != "" {
		address.Path += "/" + s.config.Prefix
	}
	return address
}

// Validate implements backend.Store.
func (s *Store) Validate(e backend.Entry) error {
	key, ok := s.objectKey(e.Path, e.Kind)
	refuse := func(why string, errno syscall.Errno) error { return fmt.Errorf("%q: %s: %w", e.Path, why, errno) }
	switch {
	case len(key) > maxKey:
		return refuse("an S3 key has at most 1,024 bytes", syscall.ENAMETOOLONG)
	case !utf8.ValidString(key):
		return refuse("an S3 key must be UTF-8", syscall.EILSEQ)
	case !ok && e.Kind != backend.Dir:
		return refuse("on S3 that name marks a directory", syscall.EINVAL)
	case !roundTrips(e.Path, e.Kind):
		return refuse("names that start with %mountfs% are kept for keys that are no file names", syscall.EINVAL)
	case e.Size > s.Caps(e.Path).MaxSize:
		return refuse("larger than an object can be", syscall.EFBIG)
	case e.Attrs == nil || len(e.Attrs.Xattrs) == 0:
		return nil
	}
	for name := range e.Attrs.Xattrs {
		if !utf8.ValidString(name) {
			return refuse("on S3 an attribute's name must be UTF-8", syscall.EILSEQ)
		}
	}
	if len(encodeXattrs(e.Attrs.Xattrs)) > maxMetadata-fixedMetadata-int(e.Foreign) {
		return refuse("S3 keeps at most 2 KB of attributes", syscall.ENOSPC)
	}
	return nil
}

// Space implements backend.Store. A bucket has no capacity, so it reports ample room.
func (s *Store) Space(context.Context, string) (backend.Space, error) {
	return backend.Space{Total: 1 << 50, Free: 1 << 50}, nil
}

// Append implements backend.Store. S3 cannot.
func (s *Store) Append(context.Context, backend.Entry, *io.SectionReader, *backend.Attrs) (backend.Entry, error) {
	return backend.Entry{}, errors.ErrUnsupported
}

// Rename implements backend.Store. S3 cannot.
func (s *Store) Rename(context.Context, backend.Ref, backend.Target) (backend.Entry, error) {
	return backend.Entry{}, errors.ErrUnsupported
}

// Close implements backend.Store.
func (s *Store) Close() error {
	s.errands.Wait()
	s.client.transport.CloseIdleConnections()
	return nil
}

// failed names the call in which err, which may be nil, arose.
func (s *Store) failed(call, path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %q: %w", call, "s3://"+strings.TrimSuffix(s.config.Bucket+"/"+s.prefix+path, "/"), err)
}
