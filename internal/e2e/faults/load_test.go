package faults

import (
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// tree maps each file to its bytes, and each directory, whose name ends in a slash, to nil.
type tree map[string][]byte

// worker makes random changes in a directory of its own, one at a time, so that it knows what was accepted.
type worker struct {
	mount, home string
	random      *rand.Rand
	pool        []byte // of which every file is a piece

	accepted    tree
	doubtful    tree // accepted, plus the call that the kill cut short; nil if there was none
	calls       int
	largeWrites int
	// history has the states that the store may show, of the files written since it was last drained.
	history []state
}

// state is a file's bytes at a close. An append may also be seen in part, from its old length on.
type state struct {
	data  []byte
	least int
}

// work makes changes until one fails.
func (w *worker) work(enough func() bool) error {
	for !enough() {
		next := maps.Clone(w.accepted)
		if err := w.change(next); err != nil {
			w.doubtful = next
			return err
		}
		w.accepted = next
		w.calls++
	}
	return nil
}

// change makes one change, both in t and in the mount.
func (w *worker) change(t tree) error {
	const fewFiles, manyFiles, manyDirs = 3, 25, 5
	var files, dirs []string
	for _, name := range slices.Sorted(maps.Keys(t)) {
		if strings.HasSuffix(name, "/") {
			dirs = append(dirs, name)
		} else {
			files = append(files, name)
		}
	}
	dir := dirs[w.random.IntN(len(dirs))]
	fresh := fmt.Sprintf("%sf%d", dir, w.random.IntN(30)) // names come back, and sometimes exist
	if len(files) < fewFiles {
		return w.write(t, fresh)
	}
	file := files[w.random.IntN(len(files))]
	switch kind := w.random.IntN(100); {
	case kind < 25 && len(files) < manyFiles:
		return w.write(t, fresh)
	case kind < 35:
		delete(t, file)
		return syscall.Unlink(w.at(file))
	case kind < 50:
		return w.write(t, file)
	case kind < 65:
		return w.add(t, file)
	case kind < 70:
		return w.patch(t, file)
	case kind < 88:
		return w.rename(t, file, fresh)
	default:
		return w.changeDir(t, dir, len(dirs) < manyDirs)
	}
}

func (w *worker) changeDir(t tree, dir string, mayAdd bool) error {
	fresh := fmt.Sprintf("%sd%d/", w.home, w.random.IntN(8))
	if dir != w.home && w.random.IntN(2) == 0 {
		fresh = dir + path.Base(fresh) + "/"
	}
	_, taken := t[fresh]
	entries := 0
	for name := range t {
		if strings.HasPrefix(name, dir) {
			entries++
		}
	}
	switch {
	case dir != w.home && entries == 1:
		delete(t, dir)
		return syscall.Rmdir(w.at(dir))
	case taken:
		return nil
	case dir != w.home && !strings.HasPrefix(fresh, dir):
		return w.rename(t, dir, fresh)
	case mayAdd:
		t[fresh] = nil
		return os.Mkdir(w.at(fresh), 0o755)
	}
	return nil
}

func (w *worker) at(name string) string { return filepath.Join(w.mount, name) }

// piece returns some bytes, of which there are rarely enough for a multipart upload or a stream.
func (w *worker) piece(mayBeLarge bool) []byte {
	size := 1 + w.random.IntN(1<<(4+w.random.IntN(14)))
	if mayBeLarge && w.random.IntN(150) == 0 {
		size = 1 + w.random.IntN(len(w.pool)-1)
		w.largeWrites++
	}
	return w.pool[w.random.IntN(len(w.pool)-size):][:size:size]
}

func (w *worker) write(t tree, name string) error {
	t[name] = w.piece(true)
	w.history = append(w.history, state{t[name], len(t[name])})
	return writeFile(w.at(name), os.O_CREATE|os.O_TRUNC, 0, t[name])
}

func (w *worker) add(t tree, name string) error {
	old, more := t[name], w.piece(false)
	t[name] = slices.Concat(old, more)
	w.history = append(w.history, state{t[name], len(old)})
	return writeFile(w.at(name), os.O_APPEND, 0, more)
}

func (w *worker) patch(t tree, name string) error {
	data, off := slices.Clone(t[name]), w.random.IntN(len(t[name]))
	n := copy(data[off:], w.piece(false))
	t[name] = data
	w.history = append(w.history, state{data, len(data)})
	return writeFile(w.at(name), 0, int64(off), data[off:off+n])
}

func (w *worker) rename(t tree, from, to string) error {
	for name, data := range maps.Clone(t) {
		if name == from || strings.HasSuffix(from, "/") && strings.HasPrefix(name, from) {
			delete(t, name)
			t[to+name[len(from):]] = data
		}
	}
	return syscall.Rename(w.at(from), w.at(to))
}

func writeFile(name string, flags int, off int64, data []byte) error {
	// A child that another test started now would close a copy of the descriptor, and so seal half a file.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	f, err := os.OpenFile(name, os.O_WRONLY|flags, 0o644)
	if err != nil {
		return err
	}
	if flags&os.O_APPEND != 0 {
		_, err = f.Write(data)
	} else {
		_, err = f.WriteAt(data, off)
	}
	return errors.Join(err, f.Close())
}
