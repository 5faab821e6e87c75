package stores

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"log/slog"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/resilient"
)

// StandIn takes the place of a store that cannot be opened, and refuses every call. With it a queue can be read
// although its store is gone.
func StandIn(spec Spec, log *slog.Logger) *Store {
	return &Store{resilient.Wrap(unopened{flat: spec.URL.Kind() == S3}, resilient.Options{Log: log}), spec}
}

// errUnopened says nothing of what the store holds.
var errUnopened = fmt.Errorf("the store is not open: %w", fs.ErrPermission)

type unopened struct {
	backend.NoWrites
	flat bool
}

func (u unopened) Caps(string) backend.Caps {
	return backend.Caps{Flat: u.flat, Rename: !u.flat, MinPart: 5 << 20, MaxPart: 5 << 30, MaxParts: 10_000, MaxSize: 1 << 62, Concurrency: 32}
}

func (unopened) Locate(path string) backend.Address { return backend.Address{Path: path} }
func (unopened) Close() error                       { return nil }

func (unopened) Space(context.Context, string) (backend.Space, error) {
	return backend.Space{}, errUnopened
}

func (unopened) Stat(context.Context, string, backend.Kind) (backend.Entry, error) {
	return backend.Entry{}, errUnopened
}

func (unopened) Xattrs(context.Context, string) (map[string][]byte, error) { return nil, errUnopened }

func (unopened) Read(context.Context, backend.Ref, int64, int64) (io.ReadCloser, error) {
	return nil, errUnopened
}

func (unopened) List(context.Context, backend.Query) iter.Seq2[backend.Page, error] {
	return func(yield func(backend.Page, error) bool) { yield(backend.Page{}, errUnopened) }
}
