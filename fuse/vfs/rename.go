package vfs

import (
	"cmp"
	"context"
	"slices"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/cache/meta"
	"github.com/mountfs/mountfs/cache/writeback"
)

// renaming is a rename in progress.
type renaming struct {
	from, to     place
	source, over *node
	take, give   writeback.Permit // to delete at from, and to write at to
}

// Rename moves an entry, within a store or between two.
func (fs *FS) Rename(ctx context.Context, who Caller, dir NodeID, name string, newDir NodeID, newName string) error {
	from, fromPath, err := fs.place(dir, name)
	if err != nil {
		return err
	}
	to, toPath, err := fs.place(newDir, newName)
	switch {
	case err != nil:
		return err
	case len(newName) > nameMax:
		return syscall.ENAMETOOLONG
	case fromPath != toPath && backend.Within(toPath, fromPath):
		return syscall.EINVAL
	}
	r := renaming{from: from, to: to}
	defer func() {
		fs.putBack(r.source)
		fs.putBack(r.over)
	}()
	if err := fs.prepare(ctx, who, &r, toPath); err != nil || r.source == r.over {
		return err
	}
	switch {
	case r.source.file.Info().Kind == backend.Dir:
		err = fs.renameDir(ctx, r)
	case fs.cfg.Store.Locate(fromPath) == fs.cfg.Store.Locate(toPath):
		return fs.respell(ctx, fromPath, toPath)
	default:
		err = fs.renameFile(ctx, r)
	}
	if err != nil {
		return err
	}
	r.source.change()
	from.node.touch()
	to.node.touch()

	if meta.IsAttempt(fromPath) {
		fs.taskWrote()
	}
	// A task that renames its output is about to tell other hosts that it is done.
	if fs.cfg.WriteThrough || meta.IsStaging(fromPath) || r.source.published.Load() {
		r.source.file.Firm()
		var waits errgroup.Group
		for _, dir := range fs.attemptDirsAbove(fromPath) { // made later, they would outlive the driver's cleanup
			waits.Go(func() error { return dir.Wait(ctx) })
		}
		err = cmp.Or(fs.queue.WaitBeneath(ctx, toPath), waits.Wait())
		// A driver moves one file after another, and nobody looks again at where they were.
		if err == nil && (fs.cfg.WriteThrough || !meta.IsCommitted(fromPath)) {
			err = fs.queue.WaitBeneath(ctx, fromPath)
		}
		if err != nil {
			fs.mu.Lock()
			fs.forgetLaterLocked(fromPath, 0)
			fs.mu.Unlock()
		}
	}
	return fs.awaitChange(r.source, err)
}

func (fs *FS) prepare(ctx context.Context, who Caller, r *renaming, toPath string) (err error) {
	if r.source, err = fs.find(ctx, r.from); err != nil {
		return err
	}
	if r.source == nil {
		return syscall.ENOENT
	}
	// A temporary file that is renamed before it leaves is no delete, and needs no right to one.
	var asking errgroup.Group
	if r.source.file.InStore() {
		asking.Go(func() (err error) {
			r.take, err = fs.admit(ctx, who, r.from, backend.Delete)
			return err
		})
	}
	r.give, err = fs.admit(ctx, who, r.to, backend.Write)
	if err := cmp.Or(err, asking.Wait()); err != nil {
		return err
	}
	if r.over, err = fs.find(ctx, r.to); err != nil || r.over == nil || r.over == r.source {
		return err
	}
	return fs.checkReplaceable(ctx, r.over, toPath, r.source.file.Info().Kind == backend.Dir)
}

// lockFor takes fs.mu, and returns the file that r replaces, unless what r found has been replaced since.
func (fs *FS) lockFor(ctx context.Context, r renaming) (over *writeback.File, err error) {
	if err := fs.lock(ctx, r.from, r.to); err != nil {
		return nil, err
	}
	if r.source.detached || r.to.node.detached || fs.atLocked(r.to.pathLocked()) != r.over {
		fs.mu.Unlock()
		return nil, syscall.ESTALE
	}
	if r.over != nil {
		over = r.over.file
	}
	return over, nil
}

func (fs *FS) renameFile(ctx context.Context, r renaming) error {
	if err := fs.carryXattrs(ctx, r); err != nil {
		return err
	}
	over, err := fs.lockFor(ctx, r)
	if err != nil {
		return err
	}
	defer fs.mu.Unlock()
	path := r.to.pathLocked()
	if err := r.source.file.Rename(r.take, r.give, path, over); err != nil {
		return err
	}
	fs.moveLocked(r.source, path)
	return nil
}

// respell renames a file between its own name and the one that it has while a directory shadows it. Both are one
// object, which a copy and a delete would destroy.
func (fs *FS) respell(ctx context.Context, from, to string) error {
	for _, path := range []string{from, to} {
		if err := fs.queue.WaitBeneath(ctx, path); err != nil {
			return err
		}
	}
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.forgetLaterLocked(from, 0)
	fs.forgetLaterLocked(to, 0)
	return nil
}

// carryXattrs loads the user attributes of a file that is to leave its store.
func (fs *FS) carryXattrs(ctx context.Context, r renaming) error {
	fs.mu.Lock()
	from, to := r.from.pathLocked(), r.to.pathLocked()
	fs.mu.Unlock()
	if fs.cfg.Store.Caps(from).Root == fs.cfg.Store.Caps(to).Root {
		return nil
	}
	return r.source.file.LoadXattrs(ctx)
}

func (fs *FS) renameDir(ctx context.Context, r renaming) error {
	over, err := fs.lockFor(ctx, r)
	if err != nil {
		return err
	}
	f := &freeze{from: r.source.path, to: r.to.pathLocked(), thawed: make(chan struct{})}
	if slices.ContainsFunc(fs.frozen, func(other *freeze) bool {
		return backend.Within(other.from, f.from) || backend.Within(other.to, f.from)
	}) {
		inner := fs.frozen[len(fs.frozen)-1].thawed
		fs.mu.Unlock()
		<-inner
		return fs.renameDir(ctx, r)
	}
	fs.frozen = append(fs.frozen, f)
	var open []*writeback.File
	for h := range fs.writers {
		if !h.node.detached && backend.Within(h.node.path, f.from) {
			open = append(open, h.node.file)
		}
	}
	fs.mu.Unlock()

	move, err := fs.queue.PlanMove(ctx, f.from, f.to, open)

	fs.mu.Lock()
	defer fs.mu.Unlock()
	defer close(f.thawed)
	fs.frozen = slices.DeleteFunc(fs.frozen, func(other *freeze) bool { return other == f })
	if err != nil {
		return err
	}
	nodes := slices.Collect(fs.withinLocked(f.from))
	files := make([]*writeback.File, len(nodes))
	for i, n := range nodes {
		files[i] = n.file
	}
	if err := move.Accept(r.take, r.give, files, over); err != nil {
		return err
	}
	for _, n := range slices.Collect(fs.withinLocked(f.to)) {
		fs.detachLocked(n)
	}
	for _, n := range nodes {
		fs.moveLocked(n, backend.Rebase(n.path, f.from, f.to))
	}
	return nil
}
