package hdfs

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/mountfs/mountfs/backend"
)

// The NameNode's limits, at their defaults: it does not tell clients of them.
const (
	maxName      = 255
	maxPath      = 8000
	maxDepth     = 1000
	maxBlocks    = 10_000
	maxXattrs    = 32
	maxXattrSize = 16384 // of a name and its value
	snapshotName = ".snapshot"
)

func (s *Store) maxSize() int64 { return maxBlocks * s.blockSize }

// Validate implements backend.Store.
func (s *Store) Validate(e backend.Entry) error {
	err := s.validateName(e.Path, e.Kind)
	switch {
	case err != nil:
	case e.Size > s.maxSize():
		err = fmt.Errorf("%w: HDFS allows %d blocks: raise dfs.blocksize", syscall.EFBIG, maxBlocks)
	case e.Attrs == nil:
	case !s.owners.allows(e.Attrs):
		err = fmt.Errorf("%w: user %q may not give a file to that owner or group", syscall.EPERM, s.User())
	default:
		err = validateXattrs(e.Attrs.Xattrs)
	}
	return s.failed("store", e.Path, err)
}

func (s *Store) validateName(name string, kind backend.Kind) error {
	full := s.abs(name)
	switch {
	case kind == backend.Symlink:
		return fmt.Errorf("%w: HDFS has no symbolic links", syscall.EPERM)
	case !utf8.ValidString(name):
		return fmt.Errorf("%w: a name on HDFS must be UTF-8", syscall.EILSEQ)
	case strings.Contains(name, ":"):
		return fmt.Errorf("%w: a name on HDFS cannot hold a colon", syscall.EINVAL)
	case len(full) > maxPath-len(hiddenPrefix)-32 || strings.Count(full, "/") >= maxDepth:
		return syscall.ENAMETOOLONG
	}
	for part := range strings.SplitSeq(name, "/") {
		if len(part) > maxName {
			return syscall.ENAMETOOLONG
		}
		if part == snapshotName || isHidden(part) || backend.Within(full, "/.reserved") {
			return fmt.Errorf("%w: the name %q is reserved", syscall.EINVAL, part)
		}
	}
	return nil
}

func validateXattrs(xattrs map[string][]byte) error {
	if len(xattrs) > maxXattrs {
		return fmt.Errorf("%w: HDFS keeps %d attributes for a file", syscall.ENOSPC, maxXattrs)
	}
	for name, value := range xattrs {
		short, ok := strings.CutPrefix(name, userPrefix)
		switch {
		case !ok:
			return fmt.Errorf("%w: only user attributes are stored", syscall.EOPNOTSUPP)
		case short == "" || !utf8.ValidString(short):
			return fmt.Errorf("%w: the name of an attribute must be UTF-8 and not empty", syscall.EINVAL)
		case len(short)+len(value) > maxXattrSize:
			return fmt.Errorf("%w: an attribute on HDFS holds %d bytes", syscall.E2BIG, maxXattrSize)
		}
	}
	return nil
}

// Check implements backend.Store. Writing replaces a name, so it takes the same rights as deleting does.
func (s *Store) Check(ctx context.Context, name string, _ backend.Access) error {
	return s.do(ctx, "check", name, func(c *client) error {
		dir := s.abs(backend.Parent(name))
		if strings.Contains(dir+"/", "/"+snapshotName+"/") {
			return refuse(syscall.EROFS, "it is in a snapshot")
		}
		if err := c.mayChange(dir); err != nil || s.owners.super {
			return err
		}
		file, err := c.status(s.abs(name))
		if missing(err) || err == nil && file.GetOwner() == s.User() {
			return nil
		}
		if err != nil {
			return err
		}
		parent, err := c.status(dir)
		if err == nil && modeOf(parent)&stickyBit != 0 && parent.GetOwner() != s.User() {
			return fs.ErrPermission
		}
		return err
	})
}

const (
	rememberedQuotas = 256
	// quotaRest is how many times longer a quota is remembered than it took to fetch. To answer, the NameNode
	// visits everything beneath the directory.
	quotaRest = 100
)

// quota is a directory's allowance, counting every replica. Its limit is negative if it has none.
type quota struct {
	limit, used int64
	expires     time.Time
}

// Space implements backend.Store. It counts the bytes of files, not of their replicas.
func (s *Store) Space(ctx context.Context, name string) (space backend.Space, err error) {
	err = s.do(ctx, "measure", name, func(c *client) error {
		cluster, err := c.StatFs()
		if err != nil {
			return err
		}
		total, free := int64(cluster.Capacity), int64(cluster.Remaining)
		// Above the root, directories such as / and /user are too large to ask about.
		for dir := s.abs(name); dir != "/" && (len(dir) >= len(s.root) || strings.Count(dir, "/") > 1); dir = path.Dir(dir) {
			q, err := s.quota(c, dir)
			if err != nil {
				return err
			}
			if q.limit >= 0 {
				total, free = min(total, q.limit), min(free, max(q.limit-q.used, 0))
				break
			}
		}
		space = backend.Space{Total: total / int64(s.replication), Free: free / int64(s.replication)}
		return nil
	})
	return space, err
}

func (s *Store) quota(c *client, dir string) (quota, error) {
	if q, ok := s.quotas.Get(dir); ok && time.Now().Before(q.expires) {
		return q, nil
	}
	start, q := time.Now(), quota{limit: -1}
	summary, err := c.GetContentSummary(dir)
	if err == nil {
		q = quota{limit: summary.SpaceQuota(), used: summary.SizeAfterReplication()}
	}
	q.expires = time.Now().Add(quotaRest * time.Since(start))
	s.quotas.Add(dir, q)
	if backend.Transient(classify(err)) {
		return q, err
	}
	return q, nil // one that the user may not read shows none
}
