package daemon

import (
	"context"
	"errors"
	"log/slog"

	"github.com/mountfs/mountfs/internal/stores"
)

// OpenState starts storing the changes in a state folder that has no mount. It answers at the folder's address.
func OpenState(ctx context.Context, dir string, log *slog.Logger) (*Daemon, error) {
	return openState(ctx, dir, log, func(d *Daemon, _ Manifest) error { return d.openStores(ctx) })
}

// RescueState is OpenState for exporting: if the stores cannot be opened, every change counts as refused.
func RescueState(ctx context.Context, dir string, log *slog.Logger) (*Daemon, error) {
	return openState(ctx, dir, log, func(d *Daemon, m Manifest) error {
		err := d.openStores(ctx)
		if err == nil || ctx.Err() != nil {
			return err
		}
		log.Warn("going on without the store", "error", err)
		d.cfg.Log = slog.New(slog.DiscardHandler) // it would say the same of each change
		var standIns []*stores.Store
		for _, spec := range m.Stores {
			standIns = append(standIns, stores.StandIn(spec, d.cfg.Log))
		}
		d.identities = m.Identities
		d.useStores(standIns)
		return nil
	})
}

func openState(ctx context.Context, dir string, log *slog.Logger, openStores func(*Daemon, Manifest) error) (*Daemon, error) {
	if err := checkOwner(dir); err != nil {
		return nil, err
	}
	m, err := ReadManifest(dir)
	if err != nil {
		return nil, err
	}
	d := newDaemon(Config{
		Stores: m.Stores, Dir: m.MountPoint, StateDir: dir, Bandwidth: m.Bandwidth, Memory: DefaultMemory, TTL: DefaultTTL, Log: log,
	})
	if err = openStores(d, m); err == nil {
		err = d.openQueue(ctx)
	}
	if err == nil {
		err = d.listenAtState()
	}
	if err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}
