package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/mountfs/mountfs/fuse"
	"github.com/mountfs/mountfs/internal/control"
	"github.com/mountfs/mountfs/internal/daemon"
	"github.com/mountfs/mountfs/internal/term"
)

// stallLimit is how long a command waits on a store that fails and takes nothing.
const stallLimit = 30 * time.Second

// waitLimit returns the limit for a timeout flag. Without one, a wait lasts as long as the store makes headway.
func waitLimit(timeout time.Duration) control.Limit {
	if timeout > 0 {
		return control.Limit{Total: timeout}
	}
	return control.Limit{Stall: stallLimit}
}

func addTimeout(cmd *cobra.Command) *time.Duration {
	timeout := new(time.Duration)
	cmd.Flags().Var(duration(timeout), "timeout", "give up after this long (default: when the store has failed for 30s)")
	return timeout
}

func (a *app) flushCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "flush [flags] PATH",
		Short: "Wait until all that was accepted under PATH is stored",
		Long: `Wait until all that was accepted under PATH is stored. Otherwise name what is
not, and exit non-zero. A conflict with another writer also fails one flush.

PATH may be a state folder, with or without a mount.`,
		Example: `  mountfs flush /mnt/data/out && notify-the-next-job
  mountfs flush /var/lib/mountfs/data-1f0c9e5b7a2d4c68 --timeout 10m`,
		Args: takes(1, 1),
	}
	timeout := addTimeout(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error { return a.flush(cmd.Context(), args[0], *timeout) }
	return cmd
}

func (a *app) flush(ctx context.Context, path string, timeout time.Duration) error {
	return a.with(ctx, path, daemon.OpenState, func(t target) error { return t.flush(ctx, timeout) })
}

func (t target) flush(ctx context.Context, timeout time.Duration) error {
	progress := t.startWaiting(ctx)
	report, err := t.Flush(ctx, t.path, waitLimit(timeout))
	if progress.Stop(); err != nil {
		return err
	}
	return t.explain(os.Stderr, report)
}

func (t target) startWaiting(ctx context.Context) *term.Progress {
	if t.mount.Dir != "" {
		t.mount.Settle()
	}
	return showStoring(func() control.Status {
		s, _ := t.Status(ctx) // the call that is being waited for reports a daemon that has gone
		return s
	})
}

func (a *app) unmountCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "unmount [flags] DIR",
		Aliases: []string{"umount"},
		Short:   "Store everything, then unmount",
		Long: `Store everything, then unmount. If something cannot be stored, name it, leave
the mount in place and exit non-zero.

--all also stores what earlier mounts left in this user's default state folders.`,
		Example: `  mountfs unmount /mnt/data
  mountfs unmount --all --timeout 10m`,
	}
	timeout := addTimeout(cmd)
	all := cmd.Flags().Bool("all", false, "unmount every mount of this user, or for root of every user")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		switch {
		case *all && len(args) == 0:
			return a.unmountAll(cmd.Context(), *timeout)
		case *all || len(args) != 1:
			return usageError(cmd)
		}
		m, path, err := locate(args[0])
		switch {
		case err != nil:
			return err
		case m.Type != control.FSType:
			return fmt.Errorf("%s is not a mountfs mount%s", term.Quote(path), leftBehind(path))
		case m.Dir != path:
			return fmt.Errorf("%s is not a mount point; did you mean %s?", term.Quote(path), term.Quote(m.Dir))
		}
		return a.unmount(cmd.Context(), m, *timeout)
	}
	return cmd
}

func (a *app) unmount(ctx context.Context, m control.Mount, timeout time.Duration) error {
	t, err := connect(ctx, m, m.Dir)
	switch {
	case errors.Is(err, control.ErrDead):
		return a.unmountDead(ctx, m.Dir, timeout)
	case err != nil:
		return err
	case t.dir != m.Dir:
		return errors.Join(t.flush(ctx, timeout), fmt.Errorf("%s is a bind mount of %s: remove it with umount", term.Quote(m.Dir), term.Quote(t.dir)))
	}
	progress := t.startWaiting(ctx)
	report, err := t.Unmount(ctx, waitLimit(timeout))
	progress.Stop()
	now, _, tableErr := locate(m.Dir)
	t.mounted = now == m
	if err = errors.Join(t.explain(os.Stderr, report), err, tableErr); err == nil && t.mounted {
		return fmt.Errorf("%s is still mounted: another unmount is under way", term.Quote(m.Dir))
	}
	return err
}

// unmountDead clears a mount whose daemon has died, and stores what that left if its state folder can be found.
func (a *app) unmountDead(ctx context.Context, dir string, timeout time.Duration) error {
	if err := fuse.Detach(dir); err != nil {
		return err
	}
	found := false
	for state, m := range daemon.Undrained() {
		if m.MountPoint == dir {
			found = true
			if err := a.flush(ctx, state, timeout); err != nil {
				return err
			}
		}
	}
	if !found {
		return fmt.Errorf("%s is unmounted, but its daemon had died and may have left changes: "+
			"mount it again, or run `mountfs flush` on its --state-dir", term.Quote(dir))
	}
	return nil
}

func (a *app) unmountAll(ctx context.Context, timeout time.Duration) error {
	start := time.Now()
	remaining := func() time.Duration {
		if timeout == 0 {
			return 0
		}
		return max(timeout-time.Since(start), time.Second)
	}
	mounts, err := ownMounts()
	err = errors.Join(err, together(mounts, func(m control.Mount) error { return a.unmount(ctx, m, timeout) }))
	states := slices.Collect(maps.Keys(daemon.Undrained()))
	return errors.Join(err, together(states, func(state string) error { return a.drain(ctx, state, remaining) }))
}

// together works on all items at once, so that one store's outage does not use up the others' time.
func together[T any](items []T, do func(T) error) error {
	failures := make([]error, len(items))
	var all sync.WaitGroup
	for i, item := range items {
		all.Go(func() { failures[i] = do(item) })
	}
	all.Wait()
	return errors.Join(failures...)
}

// drain stores what an unmounted state folder holds. At shutdown its daemon gets less time than this command, which
// then takes the folder over.
func (a *app) drain(ctx context.Context, state string, timeout func() time.Duration) error {
	if t, err := find(ctx, state); err == nil {
		if t.mounted { // its unmount has said why
			return nil
		}
		report, err := t.Flush(ctx, "", waitLimit(timeout()))
		if err == nil && report.GaveUp != control.ErrEnded.Error() {
			return t.explain(os.Stderr, report)
		}
	}
	return a.flush(ctx, state, timeout())
}

// ownMounts returns this user's mounts, or for root all.
func ownMounts() ([]control.Mount, error) {
	table, err := control.ReadTable()
	var own []control.Mount
	for _, m := range table.Served() {
		if me := uint32(os.Geteuid()); me == 0 || me == m.Owner {
			own = append(own, m)
		}
	}
	return own, err
}
