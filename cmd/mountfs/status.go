package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mountfs/mountfs/internal/control"
	"github.com/mountfs/mountfs/internal/daemon"
	"github.com/mountfs/mountfs/internal/term"
)

const (
	watchEvery = time.Second
	// statusLimit keeps one stopped daemon from hiding the others.
	statusLimit = 10 * time.Second
)

func statusCommand() *cobra.Command {
	var asJSON, watch bool
	cmd := &cobra.Command{
		Use:   "status [flags] [DIR]",
		Short: "Show what is queued, failed or in conflict",
		Long: `Show what is queued, failed or in conflict, and each store's health and traffic:
for the mount at DIR, or for every mount of this user. The exit status is
non-zero only if a daemon has died or does not answer.`,
		Example: `  mountfs status
  mountfs status /mnt/data --watch
  mountfs status /mnt/data --json | jq .pending_bytes`,
		Args: takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if watch {
				return watchStatus(cmd.Context(), args, asJSON)
			}
			return printStatus(cmd.Context(), os.Stdout, args, asJSON)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print an object for DIR, or else an array")
	cmd.Flags().BoolVarP(&watch, "watch", "w", false, "keep it up to date until Ctrl-C")
	return cmd
}

func watchStatus(ctx context.Context, args []string, asJSON bool) error {
	live := term.NewLive(os.Stdout)
	for {
		var frame strings.Builder
		err := printStatus(ctx, &frame, args, asJSON)
		switch {
		case ctx.Err() != nil:
			return nil
		case err != nil && (len(args) > 0 || asJSON):
			return err
		case err != nil:
			fmt.Fprintln(&frame, term.Safe(err.Error()))
		}
		if live == nil || asJSON {
			fmt.Println(frame.String())
		} else {
			live.Draw(frame.String())
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(watchEvery):
		}
	}
}

func printStatus(ctx context.Context, out io.Writer, args []string, asJSON bool) error {
	all, err := gatherStatus(ctx, args)
	if asJSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		if len(args) == 0 {
			return errors.Join(err, encoder.Encode(all))
		} else if err == nil {
			return encoder.Encode(all[0])
		}
		return err
	}
	describeAll(out, all, time.Now())
	if len(all) == 0 && err == nil {
		fmt.Fprintln(out, "Nothing is mounted.")
	}
	return err
}

// gatherStatus asks the daemons of paths. With none, it asks those of this user's mounts and default state folders.
func gatherStatus(ctx context.Context, paths []string) (all []control.Status, err error) {
	all = []control.Status{}
	if len(paths) == 0 {
		var mounts []control.Mount
		mounts, err = ownMounts()
		for _, m := range mounts {
			paths = append(paths, m.Dir)
		}
		paths = append(paths, slices.Sorted(maps.Keys(daemon.Undrained()))...)
	}
	for _, path := range paths {
		s, askErr := statusOf(ctx, path)
		if askErr == nil && !slices.ContainsFunc(all, func(seen control.Status) bool { return seen.StateDir == s.StateDir }) {
			all = append(all, s)
		}
		err = errors.Join(err, askErr)
	}
	return all, err
}

func statusOf(ctx context.Context, path string) (control.Status, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, statusLimit, fmt.Errorf("%s: its daemon does not answer", term.Quote(path)))
	defer cancel()
	t, err := find(ctx, path)
	if t.state != "" && errors.Is(err, control.ErrNoDaemon) {
		return control.Status{}, fmt.Errorf("the state folder %s has no daemon: `mountfs flush %s` stores whatever it holds",
			term.Quote(t.state), t.handle())
	} else if err != nil {
		return control.Status{}, err
	}
	return t.Status(ctx)
}
