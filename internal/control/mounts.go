package control

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
)

// FSType is the type of a mountfs mount in the mount table.
const FSType = "fuse.mountfs"

// maxSymlinks is the kernel's limit on the links that one path may pass through.
const maxSymlinks = 40

// Mount is a line of the mount table.
type Mount struct {
	Dir    string // the mount point
	Source string
	Type   string
	Owner  uint32 // of a FUSE mount: the user who mounted it

	id, parent int
	device     string // unique on the host for as long as the file system is mounted in any namespace
	root       string // the part of the file system that shows at Dir: "/", unless this is a bind mount
}

// Table is the mount table of this process's namespace.
type Table []Mount

// ReadTable reads the mount table. It touches no mount.
func ReadTable() (Table, error) {
	infos, err := mountinfo.GetMounts(nil)
	if err != nil {
		return nil, fmt.Errorf("read the mount table: %w", err)
	}
	table := make(Table, len(infos))
	for i, info := range infos {
		table[i] = Mount{
			Dir: info.Mountpoint, Source: info.Source, Type: info.FSType,
			id: info.ID, parent: info.Parent, device: fmt.Sprintf("%d:%d", info.Major, info.Minor), root: info.Root,
		}
		for option := range strings.SplitSeq(info.VFSOptions, ",") {
			if id, found := strings.CutPrefix(option, "user_id="); found {
				owner, err := strconv.ParseUint(id, 10, 32)
				if err != nil {
					return nil, fmt.Errorf("read the mount table: %w", err)
				}
				table[i].Owner = uint32(owner)
			}
		}
	}
	return table, nil
}

// Served returns the mountfs mounts, each once however often it is bound.
func (t Table) Served() []Mount {
	var mounts []Mount
	seen := map[string]bool{}
	for _, m := range t {
		if m.Type == FSType && !seen[m.device] {
			seen[m.device] = true
			mounts = append(mounts, m)
		}
	}
	return mounts
}

// Covering returns the mount that a clean, absolute path lies in, passing over those that later mounts hide.
// In a chroot that can be the zero Mount.
func (t Table) Covering(path string) Mount {
	var top Mount
	for end := 1; end <= len(path); end++ {
		if end > 1 && end < len(path) && path[end] != '/' {
			continue
		}
		for climbed := true; climbed; {
			climbed = false
			for _, m := range t {
				if m.Dir == path[:end] && m.id != top.id && (top.Dir == "" || m.parent == top.id) {
					top, climbed = m, true
				}
			}
		}
	}
	return top
}

// Resolve makes path absolute and follows its symlinks, except those inside a mountfs mount: it never touches
// one, since that may be dead or hung. Names that do not exist are kept as they are.
func (t Table) Resolve(path string) (string, error) {
	if path == "" {
		return "", errors.New("the path is empty")
	}
	resolved := "/"
	if !filepath.IsAbs(path) {
		var err error
		if resolved, err = syscall.Getwd(); err != nil { // os.Getwd would stat the directory
			return "", fmt.Errorf("find the current directory: %w", err)
		}
	}
	for rest, links := path, 0; rest != ""; {
		var name string
		name, rest, _ = strings.Cut(rest, "/")
		next := filepath.Join(resolved, name)
		if t.Covering(next).Type != FSType {
			if target, err := os.Readlink(next); err == nil {
				if links++; links > maxSymlinks {
					return "", &fs.PathError{Op: "resolve", Path: path, Err: syscall.ELOOP}
				}
				if next, rest = resolved, target+"/"+rest; filepath.IsAbs(target) {
					next = "/"
				}
			}
		}
		resolved = next
	}
	return resolved, nil
}

// Inside returns the path, from the file system's root, of a resolved path that m covers.
func (m Mount) Inside(path string) string {
	return strings.TrimPrefix(filepath.Join(m.root, strings.TrimPrefix(path, m.Dir)), "/")
}

// Dead reports whether the daemon of a FUSE mount is gone. If it is not, this is one request to it.
func (m Mount) Dead() bool {
	err := syscall.Statfs(m.Dir, new(syscall.Statfs_t))
	return errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNABORTED)
}
