package daemon

import (
	"context"
	"errors"
	"fmt"
	"syscall"
	"time"

	"github.com/mountfs/mountfs/internal/control"
	"github.com/mountfs/mountfs/internal/term"
)

// kernelGrace is how long the kernel is given to let go of a mount. After that, somebody still uses it.
const kernelGrace = 2 * time.Second

// Serve returns when ctx ends, or when the mount is gone and no more of the queue can be stored. After a lazy
// unmount that may take as long as an outage lasts. If ctx has ended, the caller goes on to Stop.
func (d *Daemon) Serve(ctx context.Context) control.Report {
	select {
	case <-ctx.Done():
		return control.Report{}
	case <-d.kernel.Done():
	}
	d.release()
	d.unmounting.Lock() // let an Unmount finish, since a conflict is reported only once
	defer d.unmounting.Unlock()
	select {
	case <-d.unmounted:
		return d.unstored()
	default:
		return d.flush(ctx, "", self())
	}
}

// unstored returns what is left in the queue just now.
func (d *Daemon) unstored() control.Report {
	ended, cancel := context.WithCancel(context.Background())
	cancel()
	return d.flush(ended, "", self())
}

// Stop unmounts, though the mount be in use, and stores what it can before ctx ends or the limit is reached.
func (d *Daemon) Stop(ctx context.Context, limit control.Limit) control.Report {
	ctx, cancel := d.bounded(ctx, limit)
	defer cancel()
	var first control.Report
	if d.inTree() {
		if err := d.kernel.Detach(); err != nil {
			d.cfg.Log.Warn("cannot unmount", "dir", d.cfg.Dir, "error", err)
		}
	}
	if d.serving() {
		first = d.flush(ctx, "", self()) // meanwhile, programs that are ending too can close their files
		d.awaitKernel(ctx)
	}
	d.release()
	return first.Then(d.flush(ctx, "", self()))
}

// Unmount implements control.Service.
func (d *Daemon) Unmount(ctx context.Context, limit control.Limit) (r control.Report, leaving bool, err error) {
	ctx, cancel := d.bounded(ctx, limit)
	defer cancel()
	if r = d.flush(ctx, "", self()); !r.Stored() || !d.unmounting.TryLock() {
		return r, false, nil
	}
	defer d.unmounting.Unlock()
	if !d.inTree() {
		return r, false, nil
	}
	if err := d.kernel.Unmount(); errors.Is(err, syscall.EBUSY) {
		return r, false, fmt.Errorf("%s is busy: a program has a file or its current directory there; `fuser -vm %s` names it",
			term.Quote(d.cfg.Dir), term.ShellQuote(d.cfg.Dir))
	} else if err != nil {
		return r, false, err
	}
	// A bind mount, or a copy in another namespace, keeps the kernel attached and so the daemon at work.
	if leaving = d.awaitKernel(context.WithoutCancel(ctx)); leaving {
		d.release()
	}
	r = r.Then(d.flush(ctx, "", self()))
	if leaving = leaving && r.Stored(); leaving {
		close(d.unmounted)
	}
	return r, leaving, nil
}

func (d *Daemon) awaitKernel(ctx context.Context) (done bool) {
	select {
	case <-d.kernel.Done():
		return true
	case <-time.After(kernelGrace):
	case <-ctx.Done():
	}
	return false
}

// releaseKernel ends the kernel's requests and closes the files that are still open.
func (d *Daemon) releaseKernel() {
	var err error
	if d.kernel != nil {
		err = d.kernel.Close()
	}
	if d.fsys != nil {
		err = errors.Join(err, d.fsys.Close())
	}
	if d.released.Store(true); err != nil {
		d.cfg.Log.Error("cannot close the mount", "dir", d.cfg.Dir, "error", err)
	}
}
