// Package daemon puts a mount together from its stores, caches and queue, answers commands about it, and ends it.
//
// However a daemon ends, it first tries to store what it has accepted, and says what it could not. That stays in the
// state folder, for the next mount or for a daemon with no mount.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/transfer"
	"github.com/mountfs/mountfs/cache/block"
	"github.com/mountfs/mountfs/cache/meta"
	"github.com/mountfs/mountfs/cache/writeback"
	"github.com/mountfs/mountfs/fuse"
	"github.com/mountfs/mountfs/fuse/vfs"
	"github.com/mountfs/mountfs/internal/control"
	"github.com/mountfs/mountfs/internal/stores"
	"github.com/mountfs/mountfs/internal/term"
)

// The defaults that a daemon with no mount uses too.
const (
	DefaultMemory = 512 << 20
	DefaultTTL    = 5 * time.Second
)

// Shares of the memory budget, in percent. What is left over is for the runtime and for requests in flight.
const (
	blockShare = 45
	metaShare  = 15
	moverShare = 10
	vfsShare   = 15
	queueShare = 10
)

const (
	// lockWait lets the daemon of a mount that has just been unmounted finish leaving.
	lockWait = 3 * time.Second
	lockPoll = 20 * time.Millisecond
)

// Config describes a mount.
type Config struct {
	Stores []stores.Spec
	Dir    string // the mount point
	Source string // for the mount table

	StateDir, CacheDir           string // empty for the defaults
	Memory, CacheSize, Bandwidth int64
	TTL                          time.Duration
	Wait                         time.Duration // for stores that are not up yet

	ReadOnly, WriteThrough, AllowOther bool
	UID, GID, Umask                    uint32 // of files that the store has none for

	Metrics string // the address to serve metrics at, if any
	Log     *slog.Logger
}

// Daemon serves one state folder, and usually a mount.
type Daemon struct {
	cfg        Config // with its folders resolved
	started    time.Time
	stores     []*stores.Store
	identities []string
	store      backend.Store
	meta       *meta.Cache
	queue      *writeback.Queue
	traffic    *traffic
	control    *control.Server
	metrics    *metricsServer // nil unless asked for
	closers    []io.Closer    // in the order they were opened

	// These are nil without a mount, and are set before any command is answered.
	blocks *block.Cache
	fsys   *vfs.FS
	kernel *fuse.Server

	entry    control.Mount // in the mount table
	logFile  atomic.Pointer[string]
	released atomic.Bool // the kernel's requests have ended, and open files are sealed
	release  func()      // brings that about, once

	unmounting sync.Mutex    // held by the one Unmount under way
	unmounted  chan struct{} // closed once an Unmount has told its caller all there is to tell
}

func newDaemon(cfg Config) *Daemon {
	limitMemory(cfg.Memory)
	d := &Daemon{cfg: cfg, started: time.Now(), unmounted: make(chan struct{})}
	d.control = control.NewServer(d, cfg.AllowOther)
	d.release = sync.OnceFunc(d.releaseKernel)
	return d
}

// limitMemory keeps the Go heap inside what the block cache, which lies outside it, leaves of the budget. Well
// under that limit, collections are rare.
func limitMemory(budget int64) {
	const leastHeap, growth = 64 << 20, 400
	if os.Getenv("GOMEMLIMIT") == "" {
		debug.SetMemoryLimit(max(budget/100*(100-blockShare), leastHeap))
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(growth)
	}
}

func (d *Daemon) share(percent int64) int64 { return d.cfg.Memory / 100 * percent }

func (d *Daemon) openStores(ctx context.Context) error {
	opened, err := stores.OpenAll(ctx, d.cfg.Stores, stores.Options{Bandwidth: d.cfg.Bandwidth, Wait: d.cfg.Wait, Log: d.cfg.Log})
	if err != nil {
		return err
	}
	for _, s := range opened {
		d.identities = append(d.identities, s.Identity())
	}
	slices.Sort(d.identities)
	d.useStores(opened)
	return nil
}

func (d *Daemon) useStores(all []*stores.Store) {
	d.stores, d.store, d.traffic = all, stores.Join(all), watchTraffic(all)
	d.closers = append(d.closers, d.store, d.traffic)
}

// openQueue takes the state folder, and resumes what it holds.
func (d *Daemon) openQueue(ctx context.Context) (err error) {
	options := meta.Options{TTL: d.cfg.TTL, Memory: d.share(metaShare), Log: d.cfg.Log}
	if d.cfg.CacheDir != "" {
		options.Dir = filepath.Join(d.cfg.CacheDir, "attributes")
	}
	if d.meta, err = meta.New(d.store, options); err != nil {
		return fmt.Errorf("cannot use the cache folder: %w; name another with --cache-dir", err)
	}
	d.closers = append(d.closers, d.meta)
	config := writeback.Config{
		Dir: d.cfg.StateDir, Stores: d.identities, Store: d.store, Meta: d.meta, Memory: d.share(queueShare), Log: d.cfg.Log,
		Mover: transfer.New(transfer.Options{Memory: d.share(moverShare)}),
	}
	for start := time.Now(); ; time.Sleep(lockPoll) {
		if d.queue, err = writeback.Open(config); !errors.Is(err, writeback.ErrLocked) {
			break
		} else if time.Since(start) > lockWait {
			return lockedError(ctx, d.cfg.StateDir)
		}
	}
	if err != nil {
		return err
	}
	d.closers = append(d.closers, d.queue)
	return d.manifest().write(d.cfg.StateDir)
}

func (d *Daemon) manifest() Manifest {
	m := Manifest{MountPoint: d.cfg.Dir, Identities: d.identities, Bandwidth: d.cfg.Bandwidth}
	for _, s := range d.stores {
		m.Stores = append(m.Stores, s.Spec)
	}
	return m
}

// lockedError says who holds a state folder.
func lockedError(ctx context.Context, dir string) error {
	remedy := "give each mount its own with --state-dir"
	if client, err := control.DialState(ctx, dir); err == nil {
		if s, err := client.Status(ctx); err == nil && s.Mounted {
			remedy = fmt.Sprintf("process %d serves %s from it; %s", s.PID, term.Quote(s.Dir), remedy)
		} else if err == nil {
			remedy = fmt.Sprintf("process %d is storing what it holds; wait with `mountfs flush %s`, or end it with `kill %[1]d`",
				s.PID, term.ShellQuote(dir))
		}
	}
	return fmt.Errorf("the state folder %s is in use: %s", term.Quote(dir), remedy)
}

func (d *Daemon) listenAtState() error {
	address, err := control.StateAddress(d.cfg.StateDir)
	if err == nil {
		err = d.control.Listen(address, nil)
	}
	return err
}

// Dir returns the mount point.
func (d *Daemon) Dir() string { return d.cfg.Dir }

// StateDir returns the state folder.
func (d *Daemon) StateDir() string { return d.cfg.StateDir }

// UseLogFile returns the file for the log of a daemon in the background, which Status names from now on.
func (d *Daemon) UseLogFile() string {
	path := filepath.Join(d.cfg.StateDir, logName)
	d.logFile.Store(&path)
	return path
}

// Close ends the daemon without waiting for the stores.
func (d *Daemon) Close() (err error) {
	d.release()
	d.control.Close(func() {
		if d.metrics != nil {
			err = d.metrics.Close()
		}
		if d.queue != nil {
			m, s := d.manifest(), d.queue.Status(self())
			if m.Drained = s.PendingOps == 0 && s.FailedOps == 0; m.Drained {
				_ = m.write(d.cfg.StateDir) // only a hint
			}
		}
		for _, closer := range slices.Backward(d.closers) {
			err = errors.Join(err, closer.Close())
		}
	})
	return err
}

func self() uint32 { return uint32(os.Geteuid()) }
