package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/local"
	"github.com/mountfs/mountfs/backend/resilient"
	"github.com/mountfs/mountfs/backend/web"
	"github.com/mountfs/mountfs/internal/mirror"
	"github.com/mountfs/mountfs/internal/stores"
	"github.com/mountfs/mountfs/internal/term"
)

// A side is an argument of sync: an open directory, and what the argument has after that.
type side struct {
	store backend.Store
	url   string // of the store's root, without secrets
	rest  string // for a source a file or a glob; for a destination the directories that are yet to be made
}

func (s side) address(path string) string {
	if path == "" {
		return s.url
	}
	return strings.TrimSuffix(s.url, "/") + "/" + path
}

// likeURL matches what is more likely a URL, if a mistyped one, than the name of a local file.
var likeURL = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+]*://|^(?i:s3[an]?|s3block|hdfs|file|https?)(:|//)`)

func (f *syncFlags) parseSides(src, dst string) ([]stores.Spec, error) {
	specs := []stores.Spec{{Name: "src"}, {Name: "dst", Trash: true}}
	for i, arg := range []string{src, dst} {
		var err error
		switch u := &specs[i].URL; {
		case arg == "":
			err = errors.New("SRC or DST is empty: write . for the current directory")
		case i == 0 && web.IsURL(arg):
			u.Scheme = "file" // as for a local file, no store flag applies
		case likeURL.MatchString(arg):
			*u, err = stores.Parse(arg)
		default:
			u.Scheme = "file"
			u.Path, err = filepath.Abs(arg)
		}
		if err != nil {
			return nil, err
		}
	}
	if specs[1].URL.Kind() == stores.S3Block {
		return nil, errors.New("s3block:// can only be read: use s3:// for the destination")
	}
	return specs, f.stores.Apply(specs)
}

type sideOpener struct {
	bandwidth int64
	log       *slog.Logger
	special   func(path string) // told of each pipe, socket and device in a local source
}

func (o sideOpener) both(ctx context.Context, src string, specs []stores.Spec) (from, to side, err error) {
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		if web.IsURL(src) {
			from, err = o.webFile(ctx, src)
		} else {
			from, err = o.source(ctx, specs[0], specs[1].URL.Kind() == stores.Local)
		}
		return err
	})
	group.Go(func() (err error) {
		to, err = o.destination(ctx, specs[1])
		return err
	})
	if err = group.Wait(); err != nil {
		for _, s := range []side{from, to} {
			if s.store != nil {
				_ = s.store.Close() // nothing was written
			}
		}
	}
	return from, to, err
}

func (o sideOpener) webFile(ctx context.Context, url string) (side, error) {
	s, err := web.Open(ctx, url)
	if err != nil {
		return side{}, err
	}
	root := s.Locate("")
	return side{o.wrap(s, true), root.Site + root.Path, s.Name()}, nil
}

func (o sideOpener) wrap(s backend.Store, limited bool) backend.Store {
	options := resilient.Options{Log: o.log}
	if limited {
		options.Bandwidth = resilient.NewBandwidth(o.bandwidth)
	}
	return resilient.Wrap(s, options)
}

// open returns the store at spec, or nil if there is no directory there. --bandwidth is about the network, so
// it holds for a local store only if limited is set.
func (o sideOpener) open(ctx context.Context, spec stores.Spec, limited bool) (backend.Store, error) {
	var store backend.Store
	var err error
	if spec.URL.Kind() == stores.Local {
		var dir *local.Store
		if dir, err = local.Open(spec.URL.Path); err == nil {
			if store = o.wrap(dir, limited); spec.Name == "src" {
				dir.OnSpecial(o.special)
			}
		}
	} else {
		var opened []*stores.Store
		if opened, err = stores.OpenAll(ctx, []stores.Spec{spec}, stores.Options{Bandwidth: o.bandwidth, Log: o.log}); err == nil {
			store = opened[0]
		}
	}
	if (errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ENOTDIR)) && strings.Trim(spec.URL.Path, "/") != "" {
		return nil, nil
	}
	return store, err
}

// climb moves the last name of spec's path to the front of rest.
func climb(spec *stores.Spec, rest string) string {
	name := path.Base(spec.URL.Path)
	if spec.URL.Path = path.Dir(spec.URL.Path); spec.URL.Path == "." {
		spec.URL.Path = ""
	}
	return backend.Join(name, rest)
}

// source opens the deepest directory that the argument names as it stands. So a name wins over a pattern.
func (o sideOpener) source(ctx context.Context, spec stores.Spec, limited bool) (side, error) {
	missing := fmt.Errorf("the source %s does not exist: check the path", term.Quote(shown(spec.URL)))
	for rest := ""; ; rest = climb(&spec, rest) {
		store, err := o.open(ctx, spec, limited)
		if store != nil {
			var found bool
			if found, err = mirror.IsDir(ctx, store, ""); found {
				return side{store, shown(spec.URL), rest}, nil
			}
			_ = store.Close() // nothing was written
		}
		switch {
		case err != nil && rest != "" && errors.Is(err, fs.ErrPermission): // rights often end at the prefix
			return side{}, missing
		case err != nil:
			return side{}, err
		case rest != "" && !mirror.IsGlob(spec.URL.Path), strings.Trim(spec.URL.Path, "/") == "":
			return side{}, missing
		}
	}
}

// destination opens the deepest directory of the argument that exists.
func (o sideOpener) destination(ctx context.Context, spec stores.Spec) (side, error) {
	for rest := ""; ; rest = climb(&spec, rest) {
		if store, err := o.open(ctx, spec, false); store != nil || err != nil {
			return side{store, shown(spec.URL), rest}, err
		}
	}
}

func shown(u stores.URL) string { return strings.TrimPrefix(u.String(), "file://") }
