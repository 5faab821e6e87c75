package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/mountfs/mountfs/internal/control"
	"github.com/mountfs/mountfs/internal/term"
)

func warmCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "warm PATH...",
		Short: "Load files into the block cache",
		Long: `Load files, and all beneath directories, into the block cache on disk. Each PATH
is looked up afresh, so a file that another host has just stored shows at once.`,
		Example: "  mountfs warm /mnt/data/train /mnt/data/model.bin",
		Args:    takes(1, -1),
		RunE:    func(cmd *cobra.Command, args []string) error { return warm(cmd.Context(), args) },
	}
}

func warm(ctx context.Context, paths []string) error {
	var done control.Progress
	var shown atomic.Pointer[control.Progress]
	shown.Store(&control.Progress{})
	progress := term.ShowProgress(os.Stderr, func() string {
		p := shown.Load()
		return fmt.Sprintf("%s  %d/%s, %s/%s", term.Bar(p.Bytes, p.TotalBytes),
			p.Files, term.Count(p.TotalFiles, "file"), term.Bytes(p.Bytes), term.Bytes(p.TotalBytes))
	})
	var err error
	for _, path := range paths {
		err = errors.Join(err, warmPath(ctx, path, func(p control.Progress) { shown.Store(new(done.Plus(p))) }))
		if done = *shown.Load(); ctx.Err() != nil {
			break
		}
	}
	if progress.Stop(); err == nil {
		fmt.Printf("Loaded %s, %s.\n", term.Count(done.Files, "file"), term.Bytes(done.Bytes))
	}
	return err
}

func warmPath(ctx context.Context, path string, progress func(control.Progress)) error {
	t, err := find(ctx, path)
	if t.mount.Dir == "" && (err == nil || t.state != "") {
		return fmt.Errorf("%s is a state folder: name files in a mount", term.Quote(path))
	} else if err != nil {
		return err
	}
	if err = t.Warm(ctx, t.path, progress); errors.Is(err, control.ErrGuest) {
		return readThrough(ctx, path, progress)
	} else if err != nil {
		return err
	}
	_, err = os.Stat(path)
	return err
}

// readThrough warms another user's mount by reading it, so that the kernel checks each permission.
func readThrough(ctx context.Context, root string, progress func(control.Progress)) error {
	var sum control.Progress
	return filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		n, err := io.Copy(io.Discard, file)
		sum = sum.Plus(control.Progress{Files: 1, TotalFiles: 1, Bytes: n, TotalBytes: n})
		progress(sum)
		return errors.Join(err, context.Cause(ctx))
	})
}
