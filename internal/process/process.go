// Package process does what a daemon must do to its own process: go to the background, keep secrets off its
// command line, move its log to a file, and run a command.
package process

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sys/unix"
)

// These name inherited descriptors. They are for one process only, and are removed from its environment.
const (
	argsVariable  = "_MOUNTFS_ARGS_FD"
	readyVariable = "_MOUNTFS_READY_FD"
)

// Self is this process.
type Self struct {
	// Args are the arguments that the user gave, of which the visible command line may show only a part.
	Args []string
	// Hidden is set if Args came from an earlier process, or an earlier life of this one.
	Hidden bool

	parent *os.File // waits to hear that the daemon is ready; nil in the foreground
}

// Start takes over what an earlier process handed down. It is the first thing that main calls.
func Start() (*Self, error) {
	if os.Getenv("PATH") == "" { // as under mount(8)
		os.Setenv("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin")
	}
	if len(os.Args) > 2 && os.Args[1] == execWord {
		return nil, become(os.Args[2:])
	}
	self := &Self{Args: os.Args[1:], parent: inherited(readyVariable)}
	if file := inherited(argsVariable); file != nil {
		defer file.Close()
		text, err := io.ReadAll(file)
		if err != nil {
			return nil, err
		}
		self.Args, self.Hidden = strings.Split(string(text), "\x00"), true
	}
	return self, nil
}

func inherited(variable string) *os.File {
	fd, err := strconv.Atoi(os.Getenv(variable))
	if err != nil {
		return nil
	}
	os.Unsetenv(variable)
	syscall.CloseOnExec(fd)
	return os.NewFile(uintptr(fd), variable)
}

// argsFile returns a file that holds s.Args and exists only in memory.
func (s *Self) argsFile(flags int) (*os.File, error) {
	fd, err := unix.MemfdCreate("args", flags)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "args")
	if _, err := file.WriteAt([]byte(strings.Join(s.Args, "\x00")), 0); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Hide starts the program again in this process, with the same Args but with shown as its command line.
// It returns only if that fails.
func (s *Self) Hide(shown []string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	args, err := s.argsFile(0)
	if err != nil {
		return err
	}
	defer args.Close()
	env := append(os.Environ(), fmt.Sprintf("%s=%d", argsVariable, args.Fd()))
	return syscall.Exec(program, append([]string{os.Args[0]}, shown...), env)
}

// InBackground reports whether Background started this process.
func (s *Self) InBackground() bool { return s.parent != nil }

// Background runs the same command in a child, and returns when that calls Ready or ends. Until then the child
// shares this process's output, so its errors reach the user as they are.
func (s *Self) Background() error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	args, err := s.argsFile(unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	defer args.Close()
	hear, tell, err := os.Pipe()
	if err != nil {
		return err
	}
	defer hear.Close()
	closeInheritedOnExec()
	child := &exec.Cmd{
		Path: program, Args: os.Args, Stdout: os.Stdout, Stderr: os.Stderr, ExtraFiles: []*os.File{args, tell},
		Env: append(environment(), argsVariable+"=3", readyVariable+"=4"),
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(signals)
	err = child.Start()
	if tell.Close(); err != nil {
		return err
	}
	ready := make(chan bool, 1)
	go func() {
		n, _ := hear.Read(make([]byte, 1))
		ready <- n == 1
	}()
	for {
		select {
		case sig := <-signals:
			_ = child.Process.Signal(sig) // if it is gone, the pipe says so
		case ok := <-ready:
			if ok {
				return nil
			}
			if err := child.Wait(); !child.ProcessState.Exited() {
				return fmt.Errorf("the daemon ended before the mount was ready: %w", err)
			}
			return ExitStatus(max(child.ProcessState.ExitCode(), 1))
		}
	}
}

// closeInheritedOnExec keeps the daemon from holding its caller's pipes and locks for as long as it lives.
func closeInheritedOnExec() {
	open, _ := os.ReadDir("/proc/self/fd")
	for _, entry := range open {
		if fd, _ := strconv.Atoi(entry.Name()); fd > syscall.Stderr {
			syscall.CloseOnExec(fd)
		}
	}
}

// environment makes absolute the files that a daemon reads again after it has left the current directory.
func environment() []string {
	env := os.Environ()
	for _, name := range []string{
		"AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "AWS_WEB_IDENTITY_TOKEN_FILE",
		"KRB5_CONFIG", "KRB5CCNAME", "KRB5KEYTAB", "KRB5_CLIENT_KTNAME",
	} {
		if value := os.Getenv(name); value != "" && !strings.Contains(value, ":") {
			if path, err := filepath.Abs(value); err == nil {
				env = append(env, name+"="+path)
			}
		}
	}
	return env
}

// Ready says that the mount works. A daemon in the background first leaves its caller's terminal and directory, and
// sends its log to logFile. It leaves the process group only now, as an automounter lets no other near the mount point.
func (s *Self) Ready(log *Log, logFile string) error {
	if s.parent == nil {
		_, _ = systemd.SdNotify(true, systemd.SdNotifyReady) // if systemd does not hear, it times out and says so
		return nil
	}
	null, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	defer null.Close()
	_, sessionErr := syscall.Setsid()
	if err := errors.Join(sessionErr, os.Chdir("/"), unix.Dup2(int(null.Fd()), syscall.Stdout)); err != nil {
		return err
	}
	if err := log.moveTo(logFile); err != nil {
		return err
	}
	defer s.parent.Close()
	_, err = s.parent.Write([]byte{1})
	return err
}

// ExitStatus is an error that needs no message: the process that failed has given its own.
type ExitStatus int

func (s ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }

// WithStatus returns an error that reads as err does, and that errors.As finds a status in.
func WithStatus(err error, status ExitStatus) error { return withStatus{err, status} }

type withStatus struct {
	error
	status ExitStatus
}

func (e withStatus) Unwrap() []error { return []error{e.error, e.status} }
