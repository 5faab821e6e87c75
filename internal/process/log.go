package process

import (
	"log/slog"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// logLimit is the size at which a log file becomes FILE.1, in place of the one before.
const logLimit = 8 << 20

// Log writes to standard error, which Ready may turn into a file. A panic therefore lands in the same place.
type Log struct {
	*slog.Logger
	level slog.LevelVar

	mu   sync.Mutex // guards path and size
	path string
	size int64
}

// NewLog returns a log of warnings and errors, or of the level that $MOUNTFS_LOG names.
func NewLog() *Log {
	l := &Log{}
	l.Logger = slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: &l.level}))
	l.SetDefaultLevel(slog.LevelWarn)
	return l
}

// SetDefaultLevel sets the level, unless $MOUNTFS_LOG names one.
func (l *Log) SetDefaultLevel(level slog.Level) {
	if l.level.UnmarshalText([]byte(os.Getenv("MOUNTFS_LOG"))) != nil {
		l.level.Set(level)
	}
}

// Write implements io.Writer.
func (l *Log) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.path != "" && l.size > logLimit && os.Rename(l.path, l.path+".1") == nil {
		_ = l.openLocked(l.path) // or else go on in the renamed file
	}
	l.size += int64(len(line))
	return os.Stderr.Write(line)
}

func (l *Log) moveTo(path string) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.openLocked(path)
}

func (l *Log) openLocked(path string) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	l.path, l.size = path, info.Size()
	return unix.Dup2(int(file.Fd()), syscall.Stderr)
}
