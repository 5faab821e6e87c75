package control

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/internal/term"
)

// ErrDead means that a mount's daemon is gone.
var ErrDead = errors.New("its daemon has died")

const (
	// A mount shows in the table a moment before its daemon can know which name to listen on.
	startGrace = 2 * time.Second
	startPoll  = 10 * time.Millisecond
	// touchLimit bounds a call through a mount, which waits for as long as the store is down.
	touchLimit = 3 * time.Second
)

// Connect finds the daemon that serves m. It touches the mount only if no daemon answers.
func (m Mount) Connect(ctx context.Context) (*Client, error) {
	for start := time.Now(); ; time.Sleep(startPoll) {
		client, err := Dial(ctx, m.Address())
		if !errors.Is(err, ErrNoDaemon) {
			return client, err
		}
		if dead, _ := within(touchLimit, m.Dead); dead {
			return nil, fmt.Errorf("%s: %w", term.Quote(m.Dir), ErrDead)
		}
		if time.Since(start) > startGrace {
			return nil, fmt.Errorf("%s: %w: it has died, or runs in another network namespace, from which `sync DIR` flushes it",
				term.Quote(m.Dir), ErrNoDaemon)
		}
	}
}

// Settle sends a request through m, so that files closed before now have been released to its daemon. The kernel
// hands over requests in order, and a directory is opened without asking the store.
func (m Mount) Settle() {
	_, _ = within(touchLimit, func() error { // a caller who may not open the root has closed nothing there
		fd, err := syscall.Open(m.Dir, syscall.O_RDONLY|syscall.O_DIRECTORY|syscall.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		return syscall.Close(fd)
	})
}

// Follow resolves the symlinks in a path that lies in a live mount. A path that cannot be followed, such as that of
// a deleted file, is returned as it is. If the mount does not answer in time, ok is false.
func Follow(path string) (followed string, ok bool) {
	return within(touchLimit, func() string {
		for dir, rest := path, ""; dir != "/"; dir, rest = filepath.Dir(dir), filepath.Join(filepath.Base(dir), rest) {
			if resolved, err := filepath.EvalSymlinks(dir); err == nil {
				return filepath.Join(resolved, rest)
			}
		}
		return path
	})
}

// within gives up on a system call that cannot be cancelled. The call then ends with the command that made it.
func within[T any](limit time.Duration, call func() T) (result T, ok bool) {
	done := make(chan T, 1)
	go func() { done <- call() }()
	select {
	case result = <-done:
		return result, true
	case <-time.After(limit):
		return result, false
	}
}
