package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/mountfs/mountfs/internal/control"
	"github.com/mountfs/mountfs/internal/daemon"
	"github.com/mountfs/mountfs/internal/term"
)

func (a *app) queueCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:   "queue",
		Short: "Deal with changes that a store has refused",
		Long: `Deal with changes that a store has refused, for want of rights or quota. They
stay readable through the mount, and are retried until they are stored or
discarded. mountfs status lists them.

PATH is a file or directory in a mount, or a state folder.`,
		Example: `  mountfs queue retry /mnt/data
  mountfs queue export /mnt/data/out ./rescued
  mountfs queue discard /mnt/data/out`,
	}, a.retryCommand(), a.exportCommand(), a.discardCommand())
}

func (a *app) retryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "retry [flags] PATH",
		Short:   "Send the refused changes under PATH again, and wait",
		Example: "  mountfs queue retry /mnt/data",
		Args:    takes(1, 1),
	}
	timeout := addTimeout(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		return a.with(ctx, args[0], daemon.OpenState, func(t target) error {
			if _, err := t.Retry(ctx, t.path); err != nil {
				return err
			}
			return t.flush(ctx, *timeout)
		})
	}
	return cmd
}

func (a *app) exportCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "export PATH DIR",
		Short: "Copy the refused files under PATH into a local folder",
		Long: `Copy the refused files under PATH into DIR, under their paths in the mount.
They stay in the queue. No file in DIR is overwritten.

From a state folder with no mount, this works even if the store is gone.`,
		Example: "  mountfs queue export /mnt/data/out ./rescued",
		Args:    takes(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withRefused(cmd.Context(), args[0], daemon.RescueState, func(t target) error { return t.export(cmd.Context(), args[1]) })
		},
	}
}

func (a *app) discardCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "discard PATH",
		Short:   "Drop the refused changes under PATH for good",
		Long:    "Drop the refused changes under PATH for good. Export them first to keep a copy.",
		Example: "  mountfs queue discard /mnt/data/out",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withRefused(cmd.Context(), args[0], daemon.OpenState, func(t target) error {
				dropped, err := t.Discard(cmd.Context(), t.path)
				for _, c := range dropped {
					fmt.Println("discarded:", t.change(c))
				}
				if err == nil && len(dropped) == 0 {
					return t.nothingRefused("change")
				}
				return err
			})
		},
	}
}

// withRefused is with, but a daemon that has only just started first finds out what the store refuses.
func (a *app) withRefused(ctx context.Context, path string, open opener, action func(target) error) error {
	return a.with(ctx, path, open, func(t target) error {
		if t.justOpened {
			report, err := t.Flush(ctx, "", waitLimit(0))
			if err != nil {
				return err
			}
			_ = t.explain(os.Stderr, control.Report{Conflicts: report.Conflicts}) // no later flush will name them
		}
		return action(t)
	})
}

func (t target) nothingRefused(what string) error {
	return fmt.Errorf("no %s of yours under %s has been refused", what, t.name(t.path))
}

func (t target) export(ctx context.Context, dir string) error {
	count := 0
	err := t.Export(ctx, t.path, func(c control.Change, body io.Reader) error {
		count++
		if err := saveUnder(dir, c.Path, body); err != nil {
			return fmt.Errorf("export %s: %w", t.name(c.Path), err)
		}
		fmt.Println("exported:", term.Quote(filepath.Join(dir, c.Path)))
		return nil
	})
	if err == nil && count == 0 {
		return t.nothingRefused("file")
	}
	return err
}

// saveUnder writes a new file, whole and synced or not at all. No path leads out of dir.
func saveUnder(dir, path string, body io.Reader) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := root.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	file, err := root.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, body)
	if err = errors.Join(err, file.Sync(), file.Close()); err != nil {
		return errors.Join(err, root.Remove(path))
	}
	return nil
}
