package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/mountfs/mountfs/internal/control"
	"github.com/mountfs/mountfs/internal/stores"
	"github.com/mountfs/mountfs/internal/term"
)

const (
	// bootWait is inside the 90 seconds that systemd gives a mount.
	bootWait = time.Minute
	// fstabPrefix makes the mount table's source differ from fstab's. `mount -a` passes over a line that it finds in
	// the table, and so would never replace a dead mount.
	fstabPrefix = "mountfs:"
)

// genericOptions are for mount(8) and systemd, or say what mountfs does anyway.
var genericOptions = []string{
	"defaults", "rw", "auto", "noauto", "_netdev", "nofail", "user", "nouser", "users", "owner", "group", "comment",
	"dev", "nodev", "suid", "nosuid", "exec", "async", "default_permissions", "nonempty",
	"atime", "noatime", "relatime", "norelatime", "strictatime", "diratime", "nodiratime", "lazytime", "nolazytime",
}

// isFstabForm recognises how mount.fuse runs a file system: SOURCE DIR [-o OPTIONS].
func isFstabForm(args []string) bool {
	return len(args) >= 2 && strings.Contains(args[0], "://") && (len(args) == 2 || args[2] == "-o")
}

func (a *app) mountFromFstab(ctx context.Context, args []string) error {
	m := a.newMountRun()
	m.config.Wait, m.config.Source = bootWait, fstabPrefix
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	m.addFlags(flags)
	for pair := range slices.Chunk(args[2:], 2) {
		if len(pair) != 2 || pair[0] != "-o" {
			return errors.New("usage: mountfs URL DIR [-o OPTION,...]; see `mountfs mount --help`")
		}
		if err := setOptions(flags, pair[1]); err != nil {
			return err
		}
	}
	urls := stores.SplitSource(args[0])
	if m.mustFork() && mountedAlready(ctx, urls, args[1]) {
		return nil
	}
	return m.start(ctx, urls, args[1])
}

// setOptions sets flags from mount options, in which _ stands for - as well.
func setOptions(flags *pflag.FlagSet, options string) error {
	for option := range strings.SplitSeq(options, ",") {
		name, value, hasValue := strings.Cut(option, "=")
		flagName := strings.ReplaceAll(name, "_", "-")
		switch {
		case name == "ro":
			flagName = "read-only"
		case name == "sync":
			flagName = "write-through"
		case name == "remount":
			return errors.New("a mount's options cannot be changed: unmount it and mount it again")
		case name == "noexec":
			return errors.New("the mount option noexec is not supported: remove it, or write exec after user or users, which imply it")
		case name == "" || strings.HasPrefix(strings.ToLower(name), "x-") || slices.Contains(genericOptions, name):
			continue
		}
		flag := flags.Lookup(flagName)
		if flag == nil {
			known := slices.Clone(genericOptions)
			flags.VisitAll(func(f *pflag.Flag) { known = append(known, strings.ReplaceAll(f.Name, "-", "_")) })
			return fmt.Errorf("unknown mount option %q%s", name, term.Suggest(name, known))
		}
		if !hasValue {
			if value = flag.NoOptDefVal; value == "" {
				return fmt.Errorf("the mount option %s needs a value: write %[1]s=VALUE", name)
			}
		}
		if err := flag.Value.Set(value); err != nil {
			return fmt.Errorf("the mount option %s: %w", name, err)
		}
	}
	return nil
}

// mountedAlready reports whether a live daemon serves these stores at dir, so that `mount -a` can be repeated.
func mountedAlready(ctx context.Context, urls []string, dir string) bool {
	specs, err := stores.ParseMount(urls)
	if err != nil {
		return false
	}
	m, path, err := locate(dir)
	if err != nil || m.Type != control.FSType || m.Dir != path || strings.TrimPrefix(m.Source, fstabPrefix) != stores.JoinSource(specs) {
		return false
	}
	_, err = m.Connect(ctx)
	return err == nil
}
