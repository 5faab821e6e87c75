package daemon

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/mountfs/mountfs/internal/control"
	"github.com/mountfs/mountfs/internal/stores"
	"github.com/mountfs/mountfs/internal/term"
)

// cacheTag marks a cache folder, for backup tools (https://bford.info/cachedir/) and for checkFolders.
const (
	cacheTag     = "CACHEDIR.TAG"
	cacheTagText = "Signature: 8a477f597d28d172789f06886806bc55\n# A mountfs cache. It is safe to delete at any time.\n"
)

// StateRoot returns the folder that holds this user's default state folders.
func StateRoot() (string, error) { return defaultRoot("/var/lib", "XDG_STATE_HOME", ".local/state") }

// CacheRoot returns the folder that holds this user's default cache folders.
func CacheRoot() (string, error) { return defaultRoot("/var/cache", "XDG_CACHE_HOME", ".cache") }

func defaultRoot(forRoot, variable, underHome string) (string, error) {
	if os.Geteuid() == 0 {
		return filepath.Join(forRoot, "mountfs"), nil
	}
	if dir := os.Getenv(variable); filepath.IsAbs(dir) {
		return filepath.Join(dir, "mountfs"), nil
	}
	home, err := Home()
	return filepath.Join(home, underHome, "mountfs"), err
}

// Home returns the user's home folder, with or without $HOME.
func Home() (string, error) {
	if home := os.Getenv("HOME"); filepath.IsAbs(home) {
		return home, nil
	}
	me, err := user.Current()
	if err != nil || !filepath.IsAbs(me.HomeDir) {
		return "", errors.New("this user has no home folder: set HOME, or give --state-dir and --cache-dir")
	}
	return me.HomeDir, nil
}

// folderName is the same for every mount of the same stores at the same place, so that it finds its folders again.
func folderName(mountPoint string, identities []string) string {
	sum := sha256.Sum256([]byte(mountPoint + "\x00" + strings.Join(identities, "\x00")))
	label := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' {
			return r
		}
		return '_'
	}, filepath.Base(mountPoint))
	return fmt.Sprintf("%.32s-%x", label, sum[:8])
}

// folders are where a mount keeps its files, with symlinks resolved.
type folders struct {
	mountPoint string
	state      string // or, if stateIsRoot, the folder that will hold it
	cache      string // always holds one folder for each mount

	stateIsRoot bool
}

// chooseFolders resolves and checks a mount's folders. It creates nothing.
func chooseFolders(cfg Config, table control.Table) (f folders, err error) {
	resolve := func(path string, byDefault func() (string, error)) string {
		if path == "" && byDefault != nil && err == nil {
			path, err = byDefault()
		}
		if err == nil {
			path, err = table.Resolve(path)
		}
		return path
	}
	f = folders{resolve(cfg.Dir, nil), resolve(cfg.StateDir, StateRoot), resolve(cfg.CacheDir, CacheRoot), cfg.StateDir == ""}
	for _, spec := range cfg.Stores {
		if spec.URL.Kind() != stores.Local {
			continue
		}
		if root := resolve(spec.URL.Path, nil); err == nil && overlap(root, f.mountPoint) {
			return f, fmt.Errorf("%s and the mount point lie one inside the other: mount it somewhere else", spec.URL)
		}
	}
	if err != nil {
		return f, err
	}
	return f, f.check(table)
}

func (f folders) check(table control.Table) error {
	for _, folder := range []struct{ kind, dir string }{{"state", f.state}, {"cache", f.cache}} {
		if inside(folder.dir, f.mountPoint) || table.Covering(folder.dir).Type == control.FSType {
			return fmt.Errorf("the %[1]s folder %[2]s is under a mount point of mountfs: name one on a local disk with --%[1]s-dir",
				folder.kind, term.Quote(folder.dir))
		}
	}
	mixed := overlap(f.state, f.cache) || IsStateDir(f.cache)
	for dir := f.state; dir != "/"; dir = filepath.Dir(dir) {
		tag, _ := os.ReadFile(filepath.Join(dir, cacheTag))
		mixed = mixed || string(tag) == cacheTagText
	}
	if mixed {
		return errors.New("a cache may be deleted at any time and a state folder must not be: " +
			"give --state-dir and --cache-dir separate folders, neither inside the other")
	}
	if f.stateIsRoot {
		return nil
	}
	entries, _ := os.ReadDir(f.state)
	entries = slices.DeleteFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "lost+found" })
	if len(entries) > 0 && !IsStateDir(f.state) {
		return fmt.Errorf("%s holds other files: give --state-dir a folder of its own", term.Quote(f.state))
	}
	return nil
}

// create makes the mount's own state and cache folders.
func (f folders) create(identities []string) (state, cache string, err error) {
	name := folderName(f.mountPoint, identities)
	if state, cache = f.state, filepath.Join(f.cache, name); f.stateIsRoot {
		state = filepath.Join(f.state, name)
	}
	if err := makePrivate(state); err != nil {
		return "", "", fmt.Errorf("cannot use the state folder: %w; name another with --state-dir", err)
	}
	if err = makePrivate(cache); err == nil {
		err = os.WriteFile(filepath.Join(cache, cacheTag), []byte(cacheTagText), 0o600)
	}
	if err != nil {
		return "", "", fmt.Errorf("cannot use the cache folder: %w; name another with --cache-dir", err)
	}
	return state, cache, nil
}

// makePrivate leaves dir as a folder that only this user can enter.
func makePrivate(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if err := checkOwner(dir); err != nil {
		return err
	}
	return os.Chmod(dir, 0o700)
}

// checkOwner refuses another user's folder, whose files this user must neither trust nor leave unreadable to them.
func checkOwner(dir string) error {
	info, err := os.Lstat(dir)
	switch {
	case err != nil:
		return err
	case !info.IsDir():
		return fmt.Errorf("%s is a symlink", term.Quote(dir))
	case int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid():
		return fmt.Errorf("%s belongs to another user (uid %d)", term.Quote(dir), info.Sys().(*syscall.Stat_t).Uid)
	}
	return nil
}

func inside(path, dir string) bool { return dir == "/" || strings.HasPrefix(path+"/", dir+"/") }

func overlap(a, b string) bool { return inside(a, b) || inside(b, a) }
