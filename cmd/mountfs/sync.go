package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/mountfs/mountfs/internal/daemon"
	"github.com/mountfs/mountfs/internal/mirror"
	"github.com/mountfs/mountfs/internal/stores"
	"github.com/mountfs/mountfs/internal/term"
)

// syncFlags are the flags of sync.
type syncFlags struct {
	mirror.Options
	stores                *stores.Flags
	bandwidth, targetSize term.Size
	filesFrom, groupBy    string
	manifest, cacheDir    string
	json                  bool
}

func (a *app) syncCommand() *cobra.Command {
	var f syncFlags
	cmd := &cobra.Command{
		Use:   "sync SRC DST",
		Short: "Copy what differs from one store to another, with no mount",
		Long: `The contents of SRC end up in the directory DST, whatever the flags and slashes.
Each is an s3:// or hdfs:// URL or a local path. SRC may also be one file, a
glob, an s3block:// URL or an http(s):// file.

Each file appears whole or not at all. Deletions follow the copies, _SUCCESS
goes last, and neither happens after a failure. A stopped run can be run again.
A store flag is for both sides, or as src=VALUE or dst=VALUE for one.`,
		Example: `  mountfs sync --delete hdfs:///warehouse/events s3://lake/events
  mountfs sync 's3://lake/logs/*.gz' ./logs
  parallel mountfs sync --shard {}/3 hdfs:///data s3://lake/data ::: 1 2 3`,
		Args: takes(2, 2),
		RunE: func(cmd *cobra.Command, args []string) error {
			// A script's unset variable must not turn a few files into all of them.
			for _, name := range []string{"files-from", "group-by", "manifest"} {
				if flag := cmd.Flag(name); flag.Changed && flag.Value.String() == "" {
					return fmt.Errorf("--%s is empty: give it a value, or leave it out", name)
				}
			}
			return a.sync(cmd.Context(), &f, args[0], args[1])
		},
	}
	set := cmd.Flags()
	set.SortFlags = false
	set.BoolVar(&f.Delete, "delete", false, "delete from DST what SRC lacks")
	set.BoolVarP(&f.DryRun, "dry-run", "n", false, "list what would be done, and do nothing")
	set.BoolVar(&f.Checksum, "checksum", false, "compare the bytes of files, not their times")
	set.BoolVar(&f.Overwrite, "overwrite", false, "copy every file, changed or not")
	set.BoolVar(&f.Move, "move", false, "delete each source file once its copy is verified")
	set.StringArrayVar(&f.Include, "include", nil, "take only what matches `GLOB`; can be repeated")
	set.StringArrayVar(&f.Exclude, "exclude", nil, "neither copy nor delete what matches `GLOB`; can be repeated")
	set.StringVar(&f.filesFrom, "files-from", "", "take only the paths listed in `FILE`, or with - on standard input")
	set.StringVar(&f.groupBy, "group-by", "", "join the files for which `REGEX` captures the same text, under that name")
	set.Var(&f.targetSize, "target-size", "start another output once a group's inputs reach this size")
	set.Var(&f.Codec, "codec", "recompress with gzip, zstd or none")
	set.Var(&f.Shard, "shard", "do share I of N, and leave out _SUCCESS")
	set.IntVarP(&f.Jobs, "jobs", "j", 0, "work on `N` files at once (default: what suits the stores)")
	set.Var(&f.bandwidth, "bandwidth", "bytes a second, such as 50MB (default: no limit)")
	set.StringVar(&f.manifest, "manifest", "", "record what was copied in `FILE`, as JSON Lines")
	set.BoolVar(&f.json, "json", false, "print the result as JSON")
	set.StringVar(&f.cacheDir, "cache-dir", "", "`DIR` for what makes a rerun cheap; safe to delete")
	f.stores = stores.AddFlags(set)
	return cmd
}

func (a *app) sync(ctx context.Context, f *syncFlags, src, dst string) error {
	specs, err := f.parseSides(src, dst)
	if err != nil {
		return err
	}
	if err := f.complete(specs[0].URL); err != nil {
		return err
	}
	out := newSyncOutput(f)
	opener := sideOpener{bandwidth: int64(f.bandwidth), log: a.log.Logger, special: out.special}
	from, to, err := opener.both(ctx, src, specs)
	if err != nil {
		return err
	}
	defer from.store.Close()
	defer to.store.Close()
	out.from, out.to = from, to

	m, err := mirror.New(ctx, mirror.Config{
		Source: from.store, Only: from.rest, Dest: to.store, Dir: to.rest,
		Options: f.Options, Cache: a.syncCache(f), Report: out.report,
	})
	if err == nil {
		err = out.show(ctx, m)
	}
	if errors.Is(err, mirror.ErrNoSource) {
		return fmt.Errorf("the source %s does not exist or matches nothing: check the path", term.Quote(from.address(from.rest)))
	}
	return cmp.Or(context.Cause(ctx), err)
}

// complete reads the flags that name files and patterns, and checks all.
func (f *syncFlags) complete(src stores.URL) (err error) {
	f.TargetSize = int64(f.targetSize)
	if f.groupBy != "" {
		if f.GroupBy, err = regexp.Compile(f.groupBy); err != nil {
			return fmt.Errorf("bad pattern for --group-by: %w", err)
		}
	}
	if f.filesFrom == "" {
		return f.Check()
	}
	list := os.Stdin
	if f.filesFrom != "-" {
		if list, err = os.Open(f.filesFrom); err != nil {
			return fmt.Errorf("--files-from: %w", err)
		}
		defer list.Close()
	}
	roots := []string{src.String()}
	if src.Kind() == stores.Local || src.Kind() == stores.HDFS {
		roots = append(roots, src.Path)
	}
	if f.Files, err = mirror.ReadList(list, roots...); err != nil {
		return fmt.Errorf("--files-from %s: %w", term.Quote(f.filesFrom), err)
	}
	return f.Check()
}

// syncCache returns the folder for what one run leaves the next, or "" if there can be none.
func (a *app) syncCache(f *syncFlags) (dir string) {
	var err error
	if dir = f.cacheDir; dir == "" {
		dir, err = daemon.CacheRoot()
	}
	if dir = filepath.Join(dir, "sync"); err == nil && !f.DryRun {
		err = os.MkdirAll(dir, 0o700)
	}
	if err == nil {
		return dir
	}
	a.log.Info("no cache, so a rerun will ask about each object; name a folder with --cache-dir", "error", err)
	return ""
}
