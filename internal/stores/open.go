package stores

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/hdfs"
	"github.com/mountfs/mountfs/backend/local"
	"github.com/mountfs/mountfs/backend/resilient"
	"github.com/mountfs/mountfs/backend/s3"
	"github.com/mountfs/mountfs/backend/s3block"
	"github.com/mountfs/mountfs/backend/union"
	"github.com/mountfs/mountfs/internal/hadoopconf"
)

const waitPause = time.Second

// Options apply to all the stores of one command.
type Options struct {
	Bandwidth int64         // bytes a second each way, for all of them together; 0 is no limit
	Wait      time.Duration // for a store, or the source of its credentials, that is not up yet
	Log       *slog.Logger
}

// Store is an open store, with retries, limits and statistics.
type Store struct {
	*resilient.Store
	// Spec opens the same store again, also where the environment names no endpoint.
	Spec Spec
}

// OpenAll opens stores at once, and returns them in the same order. If one fails, none stays open.
func OpenAll(ctx context.Context, specs []Spec, o Options) ([]*Store, error) {
	bandwidth := resilient.NewBandwidth(o.Bandwidth)
	opened := make([]*Store, len(specs))
	group, ctx := errgroup.WithContext(ctx)
	for i, spec := range specs {
		group.Go(func() error {
			log := o.Log.With("store", spec.String())
			if spec.URL.HasKeys() {
				log.Warn("keys in a URL can be read from your shell's history: prefer a profile or the AWS_* variables")
			}
			bare, spec, err := spec.await(ctx, o.Wait, log)
			if err != nil {
				return err
			}
			if advice := spec.Advice(ctx, bare); advice != "" {
				log.Warn(advice)
			}
			opened[i] = &Store{resilient.Wrap(bare, resilient.Options{Bandwidth: bandwidth, Log: log}), spec}
			return nil
		})
	}
	err := group.Wait()
	if err == nil {
		return opened, nil
	}
	for _, s := range opened {
		if s != nil {
			_ = s.Close() // nothing was written
		}
	}
	return nil, err
}

// await opens a store, and for a time tries again after failures that a boot explains.
func (s Spec) await(ctx context.Context, wait time.Duration, log *slog.Logger) (backend.Store, Spec, error) {
	for deadline, first := time.Now().Add(wait), true; ; first = false {
		bare, settled, err := s.Open(ctx)
		switch early := backend.Transient(err) || errors.Is(err, s3.ErrNoCredentials); {
		case err != nil && ctx.Err() != nil:
			return nil, s, context.Cause(ctx)
		case !early || !time.Now().Before(deadline):
			return bare, settled, err
		case first:
			log.Warn("waiting for the store", "for", wait, "error", err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(waitPause):
		}
	}
}

// Open opens the bare store, which makes one attempt at each call. It also returns s as the host's settings complete it.
func (s Spec) Open(ctx context.Context) (backend.Store, Spec, error) {
	if s.URL.Kind() == Local {
		store, err := local.Open(s.URL.Path)
		return store, s, err
	}
	conf, err := hadoopconf.Load()
	if err != nil {
		return nil, s, err
	}
	if s.URL.Kind() == HDFS {
		store, err := hdfs.Open(ctx, hdfs.Config{Authority: s.URL.Host, Root: s.URL.Path, Conf: conf, User: s.HDFSUser, Trash: s.Trash})
		return store, s, err
	}
	config, err := s.s3Config(conf)
	if err != nil {
		return nil, s, fmt.Errorf("%s: %w", s.URL, err)
	}
	s.Endpoint = config.Endpoint
	if s.URL.Kind() == S3Block {
		store, err := s3block.Open(ctx, config)
		return store, s, err
	}
	store, err := s3.Open(ctx, config)
	return store, s, err
}

// Advice returns what to tell a user whose URL, which opened bare, probably does not show what they want, or "".
func (s Spec) Advice(ctx context.Context, bare backend.Store) string {
	// Only s3:// has changed its meaning.
	if plain, ok := bare.(*s3.Store); !ok || s.URL.Scheme != "s3" || !plain.InBlockFormat(ctx) {
		return ""
	}
	return "the bucket is in Hadoop's old block format, whose files s3:// does not show: write s3block:// to read them"
}

// Identity tells this store, under its name, from every other. It holds no secret.
func (s *Store) Identity() string {
	at := s.Locate("")
	return fmt.Sprintf("%s=%s %s", s.Spec.Name, at.Site, at.Path)
}

// Join returns the one store that a mount of these stores shows. Closing it closes them.
func Join(all []*Store) backend.Store {
	if len(all) == 1 && all[0].Spec.Name == "" {
		return all[0].Store
	}
	named := map[string]backend.Store{}
	for _, s := range all {
		named[s.Spec.Name] = s.Store
	}
	return union.New(named)
}
