// Package doctor finds out whether a mount would work on this host, and if not why. It leaves nothing in the store.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountfs/mountfs/backend"
	"github.com/mountfs/mountfs/backend/hdfs"
	"github.com/mountfs/mountfs/backend/s3"
	"github.com/mountfs/mountfs/fuse"
	"github.com/mountfs/mountfs/internal/stores"
	"github.com/mountfs/mountfs/internal/term"
)

const (
	// skewWarning is well short of the 15 minutes at which S3 refuses requests.
	skewWarning = time.Minute
	// ampleSpace holds a full queue and as much again.
	ampleSpace = 1 << 30
)

// Grade is the outcome of a check.
type Grade string

// The grades. A mount works in spite of a Warn.
const (
	OK   Grade = "ok"
	Warn Grade = "warn"
	Fail Grade = "FAIL"
)

// Finding is what one check found. Unless all is well, Text ends in the remedy.
type Finding struct {
	Check string
	Grade Grade
	Text  string
}

// Report takes each finding as it is made.
type Report func(Finding)

func (r Report) add(check string, grade Grade, format string, args ...any) {
	r(Finding{check, grade, fmt.Sprintf(format, args...)})
}

// Host checks FUSE and the disk of a state folder, which need not exist yet.
func Host(stateDir string, report Report) {
	if err := fuse.Available(); err != nil {
		report.add("FUSE", Fail, "%v", err)
	} else {
		report.add("FUSE", OK, "/dev/fuse and fusermount3 are there")
	}
	grade, text := stateDisk(stateDir)
	report.add("state disk", grade, "%s: %s", stateDir, text)
}

func stateDisk(dir string) (Grade, string) {
	const remedy = "name a folder on a disk that lasts with --state-dir"
	var disk unix.Statfs_t
	err := unix.Statfs(dir, &disk)
	for ; errors.Is(err, fs.ErrNotExist) && dir != filepath.Dir(dir); err = unix.Statfs(dir, &disk) {
		dir = filepath.Dir(dir)
	}
	if info, statErr := os.Stat(dir); err == nil && statErr == nil && !info.IsDir() {
		err = unix.ENOTDIR
	}
	if err == nil {
		err = unix.Access(dir, unix.W_OK|unix.X_OK)
	}
	free, reserved := int64(disk.Bavail)*disk.Frsize, int64(disk.Blocks)*disk.Frsize/20
	switch {
	case err != nil:
		return Fail, fmt.Sprintf("%v: %s", err, remedy)
	case free <= reserved:
		return Fail, "the disk is down to its last 5%, which mountfs leaves alone: free some space, or " + remedy
	case disk.Type == unix.TMPFS_MAGIC || disk.Type == unix.RAMFS_MAGIC:
		return Warn, "it is in memory, so a reboot loses what is queued: " + remedy
	case disk.Type == unix.OVERLAYFS_SUPER_MAGIC:
		return Warn, "it is in a container's own layer, and goes with it: " + remedy
	case free-reserved < ampleSpace:
		return Warn, "only " + term.Bytes(free-reserved) + " to spare, which slows writers: free some space, or " + remedy
	}
	return OK, term.Bytes(free-reserved) + " to spare"
}

// Store checks that a store can be reached, and what may be done in it.
func Store(ctx context.Context, spec stores.Spec, readOnly bool, report Report) {
	s, _, err := spec.Open(ctx)
	if err != nil {
		report.add(checkFailedBy(err), Fail, "%v", err)
		return
	}
	defer s.Close()
	report.add("reach", OK, "%s", s.Locate("").Site)
	if advice := spec.Advice(ctx, s); advice != "" {
		report.add("bucket", Warn, "%s", advice)
	}
	switch s := s.(type) {
	case *s3.Store:
		report.add("credentials", OK, "from %s", s.CredentialSource())
		report.add("region", OK, "%s", s.Region())
		checkClock(s.Caps("").ClockSkew.Abs(), report)
	case *hdfs.Store:
		report.add("credentials", OK, "acting as %s", s.User())
	}
	checkRights(ctx, s, readOnly || s.Caps("").ReadOnly, report)
}

func checkClock(skew time.Duration, report Report) {
	if skew >= skewWarning {
		report.add("clock", Warn, "%v off the server's: synchronise it, as with `timedatectl set-ntp true`", skew.Round(time.Second))
	} else {
		report.add("clock", OK, "agrees with the server's")
	}
}

// checkFailedBy names the check that an error from opening a store belongs to.
func checkFailedBy(err error) string {
	for _, c := range []struct {
		cause error
		check string
	}{
		{s3.ErrNoCredentials, "credentials"}, {s3.ErrBadCredentials, "credentials"}, {hdfs.ErrNoTicket, "credentials"},
		{s3.ErrWrongRegion, "region"}, {s3.ErrNoBucket, "bucket"}, {s3.ErrClockSkew, "clock"}, {s3.ErrUntrusted, "certificate"},
		{backend.ErrUnavailable, "reach"}, {fs.ErrPermission, "list"},
	} {
		if errors.Is(err, c.cause) {
			return c.check
		}
	}
	return "store"
}
