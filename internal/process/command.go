package process

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"syscall"

	"golang.org/x/sys/unix"
)

// execWord, as the first argument, makes this program turn into another.
const execWord = "__exec"

// Run runs a command with this process's input and output, and passes signals on to it. A failure of the command is
// an ExitStatus, numbered as a shell would.
//
// The command may itself lie on the mount that this process serves, which must never be opened from here. So it is
// looked up and loaded by a second copy of this program.
func Run(command []string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	child := exec.Command(program, append([]string{execWord}, command...)...)
	child.Stdin, child.Stdout, child.Stderr = os.Stdin, os.Stdout, os.Stderr
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2)
	defer signal.Stop(signals)
	if err := child.Start(); err != nil {
		return err
	}
	ended := make(chan error, 1)
	go func() { ended <- child.Wait() }()
	for {
		select {
		case sig := <-signals:
			if !fromKeyboard(sig) {
				_ = child.Process.Signal(sig) // it may just have ended
			}
		case err := <-ended:
			if err == nil || child.ProcessState == nil {
				return err
			}
			if status := child.ProcessState.Sys().(syscall.WaitStatus); status.Signaled() {
				return ExitStatus(128 + int(status.Signal()))
			}
			return ExitStatus(child.ProcessState.ExitCode())
		}
	}
}

// fromKeyboard reports whether the terminal will have sent sig to the command as well.
func fromKeyboard(sig os.Signal) bool {
	group, err := unix.IoctlGetInt(syscall.Stdin, unix.TIOCGPGRP)
	return (sig == syscall.SIGINT || sig == syscall.SIGQUIT) && err == nil && group == syscall.Getpgrp()
}

func become(command []string) error {
	path, err := exec.LookPath(command[0])
	if err == nil {
		err = syscall.Exec(path, command, os.Environ())
	}
	status := ExitStatus(126)
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		status = 127
	}
	return WithStatus(fmt.Errorf("cannot run the command: %w", err), status)
}
