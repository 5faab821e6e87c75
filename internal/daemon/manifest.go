package daemon

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/mountfs/mountfs/internal/stores"
	"github.com/mountfs/mountfs/internal/term"
)

const (
	manifestName   = "mount.json"
	manifestFormat = 1
	logName        = "mountfs.log"
)

// Manifest is what a state folder says of its mount: enough to store its changes without one. It holds no secret.
type Manifest struct {
	Format     int           `json:"format"`
	MountPoint string        `json:"mount_point"`
	Stores     []stores.Spec `json:"stores"`
	Identities []string      `json:"identities"` // of the stores, as the journal knows them
	Bandwidth  int64         `json:"bandwidth,omitempty"`
	// Drained is set when a daemon leaves with everything stored. It is a hint for people; the journal decides.
	Drained bool `json:"drained"`
}

// IsStateDir reports whether a daemon has ever used dir as its state folder.
func IsStateDir(dir string) bool {
	holds := func(name string) bool {
		info, err := os.Lstat(filepath.Join(dir, name))
		return err == nil && info.Mode().IsRegular()
	}
	// The queue's files come first, so a crash can leave them without a manifest.
	return holds(manifestName) || holds("journal") || holds("journal.new")
}

// ReadManifest reads the manifest of a state folder.
func ReadManifest(dir string) (Manifest, error) {
	path := filepath.Join(dir, manifestName)
	text, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Manifest{}, fmt.Errorf("%s is missing: run the mount command again, which rewrites it", term.Quote(path))
	} else if err != nil {
		return Manifest{}, err
	}
	var m Manifest
	err = json.Unmarshal(text, &m)
	switch {
	case m.Format > manifestFormat:
		return Manifest{}, fmt.Errorf("%s is of format %d: use the newer mountfs that wrote it", term.Quote(path), m.Format)
	case err != nil || m.Format < 1 || len(m.Stores) == 0 || slices.ContainsFunc(m.Stores, func(s stores.Spec) bool { return s.URL.Scheme == "" }):
		return Manifest{}, fmt.Errorf("%s is damaged: run the mount command again, which rewrites it", term.Quote(path))
	}
	return m, nil
}

// Undrained returns this user's default state folders that may hold changes, by path. A daemon may be using them.
func Undrained() map[string]Manifest {
	found := map[string]Manifest{}
	root, err := StateRoot()
	if err != nil {
		return found
	}
	entries, _ := os.ReadDir(root) // it may never have been made
	for _, entry := range entries {
		dir := filepath.Join(root, entry.Name())
		if m, err := ReadManifest(dir); err == nil && !m.Drained {
			found[dir] = m
		}
	}
	return found
}

// write replaces the manifest, whole or not at all. The caller holds the folder's lock.
func (m Manifest) write(dir string) error {
	m.Format = manifestFormat
	text, err := json.MarshalIndent(m, "", "  ")
	if err != nil {
		return err
	}
	path := filepath.Join(dir, manifestName)
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(append(text, '\n'))
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
