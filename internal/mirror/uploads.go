package mirror

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/mountfs/mountfs/backend"
)

// An upload log is this line, and then a quoted path and handle to a line.
const uploadsHeader = "mountfs sync uploads 1\n"

// An uploadLog lists the uploads that a run began, so that the next can abort them if this one is killed: an
// unfinished upload is billed but never listed. The run holds a lock on it. Without one, a run only cleans up less.
type uploadLog struct {
	prefix string
	file   func() *os.File // made at first use; nil if it cannot be
	used   atomic.Bool
}

func (m *Mirror) newUploadLog() *uploadLog {
	l := &uploadLog{prefix: m.cacheFile()}
	l.file = sync.OnceValue(func() *os.File {
		f, err := os.CreateTemp(filepath.Dir(l.prefix), filepath.Base(l.prefix)+"-*.uploads")
		if err != nil {
			return nil
		}
		_ = syscall.Flock(int(f.Fd()), syscall.LOCK_EX) // where there are no locks, no log is taken for abandoned
		_, _ = f.WriteString(uploadsHeader)
		l.used.Store(true)
		return f
	})
	return l
}

func (l *uploadLog) add(path, handle string) {
	if l.prefix != "" && l.file() != nil {
		fmt.Fprintf(l.file(), "%q %q\n", path, handle)
	}
}

// close removes the log if every upload is known to have ended.
func (l *uploadLog) close(ended bool) {
	if !l.used.Load() {
		return
	}
	if ended {
		_ = os.Remove(l.file().Name())
	}
	_ = l.file().Close()
}

// abortAbandoned aborts the uploads into dir of the runs that are over.
func (l *uploadLog) abortAbandoned(ctx context.Context, s backend.Store, dir string) {
	if l.prefix == "" {
		return
	}
	cache, start := filepath.Split(l.prefix)
	files, _ := os.ReadDir(cache)
	for _, f := range files {
		if strings.HasPrefix(f.Name(), start) && strings.HasSuffix(f.Name(), ".uploads") {
			abortLogged(ctx, s, dir, filepath.Join(cache, f.Name()))
		}
	}
}

func abortLogged(ctx context.Context, s backend.Store, dir, log string) {
	f, err := os.Open(log)
	if err != nil {
		return
	}
	defer f.Close()
	if syscall.Flock(int(f.Fd()), syscall.LOCK_SH|syscall.LOCK_NB) != nil {
		return
	}
	text, err := io.ReadAll(f)
	if err != nil || !strings.HasPrefix(string(text), uploadsHeader) {
		return
	}
	ctx, giveUp := context.WithCancel(ctx)
	defer giveUp()
	each(ctx, max(s.Caps(dir).Concurrency, 1), parseUploads(string(text)), func(id backend.UploadID) {
		id.Path = backend.Join(dir, id.Path)
		if backend.Transient(s.Abort(ctx, id)) {
			giveUp()
		}
	})
	if ctx.Err() == nil {
		_ = os.Remove(log)
	}
}

func parseUploads(text string) (ids []backend.UploadID) {
	for line := range strings.Lines(text) {
		var id backend.UploadID
		if _, err := fmt.Sscanf(line, "%q %q", &id.Path, &id.Handle); err == nil {
			ids = append(ids, id)
		}
	}
	return ids
}
