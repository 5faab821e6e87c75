package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"strings"

	"github.com/mountfs/mountfs/internal/control"
	"github.com/mountfs/mountfs/internal/daemon"
	"github.com/mountfs/mountfs/internal/term"
)

// place is where a daemon's files are, for naming them to the user.
type place struct {
	dir     string // the mount point
	state   string
	mounted bool
}

// name returns the full path of a file of the mount, safe to print.
func (p place) name(path string) string { return term.Quote(filepath.Join(p.dir, path)) }

// handle returns what to type to reach the daemon's changes.
func (p place) handle() string {
	if p.mounted {
		return term.ShellQuote(p.dir)
	}
	return term.ShellQuote(p.state)
}

// target is the daemon behind a path that the user gave.
type target struct {
	*control.Client
	place
	path       string        // within the mount
	mount      control.Mount // zero if the path is a state folder
	justOpened bool          // by this command, for a state folder that had no daemon
}

// locate resolves a path and finds the mount that it lies in, without touching a mount of ours.
func locate(path string) (control.Mount, string, error) {
	if scheme, _, found := strings.Cut(path, ":/"); found && !strings.Contains(scheme, "/") {
		return control.Mount{}, "", fmt.Errorf("%s is a URL: name a local path, such as the mount point", path)
	}
	table, err := control.ReadTable()
	if err != nil {
		return control.Mount{}, "", err
	}
	if path, err = table.Resolve(path); err != nil {
		return control.Mount{}, "", err
	}
	return table.Covering(path), path, nil
}

// find connects to the daemon of a path in a mount, or of a state folder. For a state folder that no daemon holds,
// it returns the folder with control.ErrNoDaemon.
func find(ctx context.Context, path string) (t target, err error) {
	m, path, err := locate(path)
	if err == nil && m.Type == control.FSType && m.Dir != path {
		followed, ok := control.Follow(path)
		if !ok {
			followed = m.Dir // the whole mount is sure to hold what was meant, if any of it does
		}
		m, path, err = locate(followed)
	}
	switch {
	case err != nil:
		return t, err
	case m.Type == control.FSType:
		return connect(ctx, m, path)
	case !daemon.IsStateDir(path):
		return t, fmt.Errorf("%s is in no mountfs mount, and is no state folder%s", term.Quote(path), leftBehind(path))
	}
	if t.Client, err = control.DialState(ctx, path); err != nil {
		return target{state: path}, err
	}
	return t.described(ctx)
}

func connect(ctx context.Context, m control.Mount, path string) (t target, err error) {
	t = target{mount: m, path: m.Inside(path)}
	if t.Client, err = m.Connect(ctx); errors.Is(err, control.ErrDead) {
		return t, fmt.Errorf("%w; run the same mount command again, which resumes its uploads%s", err, leftBehind(m.Dir))
	} else if err != nil {
		return t, err
	}
	return t.described(ctx)
}

func (t target) described(ctx context.Context) (target, error) {
	s, err := t.Status(ctx)
	t.place = placeOf(s)
	return t, err
}

func placeOf(s control.Status) place { return place{dir: s.Dir, state: s.StateDir, mounted: s.Mounted} }

// leftBehind points to the state folder of an earlier mount at dir, if that may hold changes.
func leftBehind(dir string) string {
	for state, m := range daemon.Undrained() {
		if m.MountPoint == dir {
			return fmt.Sprintf("; `mountfs flush %s` stores what its last mount left", term.ShellQuote(state))
		}
	}
	return ""
}

// opener starts a daemon for a state folder.
type opener func(context.Context, string, *slog.Logger) (*daemon.Daemon, error)

// with runs an action on the daemon of a path. For a state folder that has none, it opens one for that long.
func (a *app) with(ctx context.Context, path string, open opener, action func(target) error) (err error) {
	t, err := find(ctx, path)
	if t.state != "" && errors.Is(err, control.ErrNoDaemon) {
		own, openErr := open(ctx, t.state, a.log.Logger)
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, own.Close()) }()
		t, err = find(ctx, t.state)
		t.justOpened = true
	}
	if err != nil {
		return err
	}
	return action(t)
}
