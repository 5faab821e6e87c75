package daemon

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/mountfs/mountfs/cache/block"
	"github.com/mountfs/mountfs/fuse"
	"github.com/mountfs/mountfs/fuse/vfs"
	"github.com/mountfs/mountfs/internal/control"
	"github.com/mountfs/mountfs/internal/stores"
	"github.com/mountfs/mountfs/internal/term"
)

// leastMemory is the smallest budget in which every share is of use.
const leastMemory = 32 << 20

// Mount returns once the mount works. If it fails, it leaves no mount.
func Mount(ctx context.Context, cfg Config) (*Daemon, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	d := newDaemon(cfg)
	if err := d.mount(ctx); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (cfg Config) check() error {
	if cfg.Memory < leastMemory {
		return fmt.Errorf("--memory %s is too little: give at least %s", term.Bytes(cfg.Memory), term.Bytes(leastMemory))
	}
	for _, spec := range cfg.Stores {
		if spec.URL.Kind() == stores.HDFS && cfg.AllowOther && !cfg.ReadOnly && spec.HDFSUser == "" {
			return fmt.Errorf("with --allow-other every local user would write to %s as one Hadoop user: "+
				"name that user with --hdfs-user, or add --read-only", spec.URL)
		}
	}
	return nil
}

// mount makes the checks that need no network first, and clears a dead mount last: until then it keeps writers out
// of the folder beneath.
func (d *Daemon) mount(ctx context.Context) error {
	table, err := control.ReadTable()
	if err != nil {
		return err
	}
	folders, err := chooseFolders(d.cfg, table)
	if err != nil {
		return err
	}
	d.cfg.Dir = folders.mountPoint
	dead, err := checkMountPoint(ctx, table, d.cfg.Dir)
	if err != nil {
		return err
	}
	if err := fuse.Available(); err != nil {
		return err
	}
	if d.cfg.Metrics != "" {
		if d.metrics, err = listenForMetrics(d.cfg.Metrics, d.cfg.Log); err != nil {
			return err
		}
	}
	if err := d.openStores(ctx); err != nil {
		return err
	}
	if d.cfg.StateDir, d.cfg.CacheDir, err = folders.create(d.identities); err != nil {
		return err
	}
	if err := d.openQueue(ctx); err != nil {
		return err
	}
	if err := d.openFS(); err != nil {
		return err
	}
	if dead {
		if err := fuse.Detach(d.cfg.Dir); err != nil {
			return fmt.Errorf("cannot clear the dead mount at %s: %w", term.Quote(d.cfg.Dir), err)
		}
	}
	return d.attach()
}

func (d *Daemon) openFS() (err error) {
	cfg := d.cfg
	d.blocks, err = block.New(d.store, block.Options{
		Memory: d.share(blockShare), Dir: filepath.Join(cfg.CacheDir, "blocks"), DiskSize: cfg.CacheSize, Log: cfg.Log,
	})
	if err != nil {
		return fmt.Errorf("cannot use the cache folder: %w; name another with --cache-dir", err)
	}
	d.closers = append(d.closers, d.blocks)
	d.fsys = vfs.New(vfs.Config{
		Store: d.store, Meta: d.meta, Blocks: d.blocks, Queue: d.queue, TTL: cfg.TTL, Memory: d.share(vfsShare),
		ReadOnly: cfg.ReadOnly, WriteThrough: cfg.WriteThrough, UID: cfg.UID, GID: cfg.GID, Umask: cfg.Umask, Log: cfg.Log,
	})
	return nil
}

// attach mounts, and opens the control sockets.
func (d *Daemon) attach() (err error) {
	d.kernel, err = fuse.Mount(d.cfg.Dir, d.fsys, fuse.Options{
		Source: d.cfg.Source, AllowOther: d.cfg.AllowOther, ReadOnly: d.cfg.ReadOnly, Log: d.cfg.Log,
	})
	if err != nil {
		return err
	}
	table, err := control.ReadTable()
	if err == nil {
		d.entry = table.Covering(d.cfg.Dir)
		err = d.control.Listen(d.entry.Address(), d.kernel.Done()) // after that, its device number may be another mount's
	}
	if err == nil {
		err = d.listenAtState()
	}
	if err != nil {
		return errors.Join(err, d.kernel.Detach())
	}
	if d.metrics != nil {
		d.metrics.start(func() control.Status { return d.Status(self()) })
	}
	return nil
}
