package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mountfs/mountfs/internal/control"
	"github.com/mountfs/mountfs/internal/term"
)

// checkMountPoint says why dir cannot be mounted on, or that a dead mount of ours must be cleared from it first.
func checkMountPoint(ctx context.Context, table control.Table, dir string) (dead bool, err error) {
	name, word := term.Quote(dir), term.ShellQuote(dir)
	switch m := table.Covering(dir); {
	case m.Type == control.FSType && m.Dir == dir:
		if _, err := m.Connect(ctx); errors.Is(err, control.ErrDead) {
			return true, nil
		}
		return false, fmt.Errorf("the mount point %s is busy: %s is already mounted there; run `mountfs unmount %s` first",
			name, term.Quote(m.Source), word)
	case m.Dir == dir && m.Type != "autofs": // systemd's automount waits for us to mount over it
		return false, fmt.Errorf("the mount point %s is busy: a file system of type %s is mounted there; unmount it, or use a folder inside it",
			name, term.Quote(m.Type))
	}

	folder, err := os.OpenFile(dir, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, fmt.Errorf("the mount point %s does not exist: create it with `mkdir -p %s`", name, word)
	case errors.Is(err, syscall.ENOTDIR):
		return false, fmt.Errorf("the mount point %s is not a directory: name an empty one", name)
	case err != nil || os.Geteuid() != 0 && unix.Access(dir, unix.W_OK) != nil:
		folder.Close()
		return false, fmt.Errorf("you may not write to the mount point %s: use a folder that you own", name)
	}
	defer folder.Close()
	if names, _ := folder.Readdirnames(1); len(names) > 0 {
		return false, fmt.Errorf("the mount point %s is not empty, and the mount would hide its files: name an empty folder", name)
	}
	return false, nil
}
