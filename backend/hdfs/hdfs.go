// Package hdfs stores files in Hadoop's distributed file system.
//
// A file is written under a hidden name beside its own, closed, given its attributes, and then renamed, so nobody
// sees a part of one. A write to a new name is atomic. Any other condition is checked just before the change.
package hdfs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"net"
	"net/http"
	"os"
	"path"
	"strings"
	"sync"
	"syscall"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/internal/hadoopconf"
)

const (
	openTimeout  = 9 * time.Second
	tidyInterval = 5 * time.Second
)

// Config says which directory of which cluster a Store is.
type Config struct {
	Authority string // a nameservice, HOST[:PORT], or empty for fs.defaultFS
	Root      string // a directory that exists
	Conf      hadoopconf.Conf
	// User defaults to $HADOOP_USER_NAME and then to the login name. With Kerberos the ticket says who the user is.
	User string
	// Trash makes Remove move files to the user's trash, if the cluster keeps one.
	Trash bool
}

// Store is a directory of HDFS.
type Store struct {
	root   string
	site   string
	pool   *pool
	owners *owners
	web    *http.Client
	quotas *lru.Cache[string, quota]
	settings

	stop    context.CancelFunc
	workers sync.WaitGroup

	mu        sync.Mutex          // guards the fields below
	uploads   map[string]*upload  // by hidden path
	litter    map[string]struct{} // hidden paths that a failure may have left
	appenders map[string]string   // by path, the client of ours that died holding its lease
}

// settings are what Open learns of the cluster.
type settings struct {
	replication int
	blockSize   int64
	appends     bool
	trash       bool
	inodePaths  bool // files can be named by id, which a router does not allow
}

var _ backend.Store = (*Store)(nil)

// Open connects to the cluster and checks the root. It gives up within ten seconds. Its error names a remedy,
// and wraps ErrUnreachable, ErrStandby, ErrNoTicket, fs.ErrNotExist or fs.ErrPermission if that is the cause.
func Open(ctx context.Context, cfg Config) (*Store, error) {
	cluster, err := cfg.Conf.Cluster(cfg.Authority)
	if err != nil {
		return nil, err
	}
	s := &Store{
		root: path.Join("/", cfg.Root), site: "hdfs://" + cluster.Name, web: newWebClient(),
		uploads: map[string]*upload{}, litter: map[string]struct{}{}, appenders: map[string]string{},
	}
	s.quotas, _ = lru.New[string, quota](rememberedQuotas) // only a size below 1 fails
	ctx, cancel := context.WithTimeoutCause(ctx, openTimeout, fmt.Errorf("%w: no answer in %v", ErrUnreachable, openTimeout))
	defer cancel()
	if s.pool, err = newPool(ctx, cluster, cfg); err != nil {
		return nil, fmt.Errorf("%s: %w", s.site, err)
	}
	s.owners = newOwners(s.pool.user)
	if err := s.pool.do(ctx, func(c *client) error { return s.survey(c, cfg) }); err != nil {
		s.pool.close()
		return nil, s.explain(err, cfg)
	}
	background, stop := context.WithCancel(context.WithoutCancel(ctx))
	s.stop = stop
	s.workers.Go(func() { every(background, s.pool.tidy) })
	s.workers.Go(func() { every(background, s.sweep) })
	return s, nil
}

func every(ctx context.Context, work func(context.Context)) {
	for {
		select {
		case <-time.After(tidyInterval):
			work(ctx)
		case <-ctx.Done():
			return
		}
	}
}

func (s *Store) survey(c *client, cfg Config) error {
	root, err := c.status(s.root)
	if err != nil {
		return err
	}
	if !isDir(root) {
		return syscall.ENOTDIR
	}
	byID, err := c.status(inodePath(root.GetFileId()))
	if backend.Transient(classify(err)) {
		return err
	}
	s.inodePaths = err == nil && byID.GetFileId() == root.GetFileId()

	// Only a superuser may ask for a trusted attribute. Anyone else is refused before it is found missing.
	_, err = c.GetXAttrs(s.root, "trusted.mountfs")
	s.owners.super = err == nil || strings.Contains(err.Error(), "keys not found") || !cfg.Conf.Bool("dfs.permissions.enabled", true)

	replication, err := cfg.Conf.Int("dfs.replication", int64(c.defaults.Replication))
	if err != nil {
		return refusal{err}
	}
	if s.blockSize, err = cfg.Conf.Int("dfs.blocksize", c.defaults.BlockSize); err != nil {
		return refusal{err}
	}
	s.replication = int(max(replication, 1))
	// The library checksums 512 bytes at a time, and a DataNode will not mix chunk sizes in one block.
	s.appends = c.defaults.BytesPerChecksum == 512
	s.trash = cfg.Trash && (c.defaults.TrashInterval > 0 || strings.Trim(cfg.Conf["fs.trash.interval"], "0.") != "")
	return nil
}

// explain adds the remedy to a failure of Open.
func (s *Store) explain(err error, cfg Config) error {
	remedy := ""
	dns, _ := errors.AsType[*net.DNSError](err)
	switch known := strings.Join(cfg.Conf.Nameservices(), ", "); {
	case errors.Is(err, ErrNoTicket):
	case dns != nil && cfg.Authority != "" && !strings.Contains(cfg.Authority, ":"):
		return fmt.Errorf("%w: %q is neither a host nor a nameservice (known: %s): correct it, or set HADOOP_CONF_DIR",
			ErrUnreachable, cfg.Authority, cmp.Or(known, "none"))
	case errors.Is(err, ErrStandby):
		remedy = ": name the nameservice in place of one NameNode, or make one active with `hdfs haadmin`"
	case backend.Transient(err), errors.Is(err, ErrUnreachable):
		remedy = ": check that the NameNode is up, and that this is its RPC port (often 8020)"
	case errors.Is(err, fs.ErrNotExist):
		remedy = ": correct the path, or make it with `hadoop fs -mkdir -p`"
	case errors.Is(err, syscall.ENOTDIR):
		remedy = ": name a directory"
	case errors.Is(err, fs.ErrPermission):
		remedy = fmt.Sprintf(": give user %q access, or act as another (HADOOP_USER_NAME, or kinit)", s.User())
	}
	return fmt.Errorf("%s%s: %w%s", s.site, s.root, err, remedy)
}

// User returns the name under which the store acts.
func (s *Store) User() string { return s.pool.user }

// Caps implements backend.Store.
func (s *Store) Caps(string) backend.Caps {
	return backend.Caps{
		Rename: true, Append: s.appends, OrderedParts: true, WeakConditions: true,
		MinPart: 1, MaxPart: 1 << 30, MaxParts: math.MaxInt32, MaxSize: s.maxSize(),
		Concurrency: callsAtOnce / 2, TimeGrain: time.Millisecond,
	}
}

// Locate implements backend.Store.
func (s *Store) Locate(path string) backend.Address {
	return backend.Address{Site: s.site, Path: s.abs(path)[1:]}
}

// Copy implements backend.Store. HDFS has no copy of its own.
func (s *Store) Copy(context.Context, backend.Origin, backend.Target) (backend.Entry, error) {
	return backend.Entry{}, errors.ErrUnsupported
}

// Close implements backend.Store. Open uploads stay in the cluster, for Abort.
func (s *Store) Close() error {
	s.stop()
	s.workers.Wait()
	for _, u := range s.uploads {
		u.end()
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	s.sweep(ctx)
	s.pool.close()
	s.web.CloseIdleConnections()
	return nil
}

// abs returns the cluster's name for a path of the store.
func (s *Store) abs(name string) string { return path.Join(s.root, name) }

// do makes one call about path.
func (s *Store) do(ctx context.Context, op, path string, call func(*client) error) error {
	return s.failed(op, path, s.pool.do(ctx, call))
}

// describe is do for a call that returns an entry.
func (s *Store) describe(ctx context.Context, op, path string, call func(*client) (*status, error)) (backend.Entry, error) {
	var st *status
	err := s.do(ctx, op, path, func(c *client) (err error) {
		st, err = call(c)
		return err
	})
	if err != nil {
		return backend.Entry{}, err
	}
	return s.entry(path, st), nil
}

func (s *Store) failed(op, path string, err error) error {
	if err == nil {
		return nil
	}
	return &os.PathError{Op: op, Path: fmt.Sprintf("%q", s.site+s.abs(path)), Err: err}
}
