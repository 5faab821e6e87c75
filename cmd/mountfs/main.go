// Command mountfs mounts S3 and HDFS as a file system.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/mountfs/mountfs/internal/process"
	"github.com/mountfs/mountfs/internal/stores"
	"github.com/mountfs/mountfs/internal/term"
)

// errInterrupted is the cause of a command's context ending at SIGINT or SIGTERM.
var errInterrupted = errors.New("interrupted")

// app is what every command shares.
type app struct {
	self *process.Self
	log  *process.Log
}

func main() {
	self, err := process.Start()
	if err == nil {
		err = redacted(run(self), self.Args)
	}
	if err == nil {
		return
	}
	status := process.ExitStatus(1)
	if _, silent := err.(process.ExitStatus); !silent { //nolint:errorlint // a wrapped status comes with a message
		fmt.Fprintln(os.Stderr, "mountfs:", term.Safe(err.Error()))
	}
	errors.As(err, &status)
	os.Exit(int(status))
}

func run(self *process.Self) error {
	shown := make([]string, len(self.Args))
	for i, arg := range self.Args {
		shown[i] = stores.Redact(arg)
	}
	if !self.Hidden && !slices.Equal(shown, self.Args) {
		return self.Hide(shown)
	}
	a := &app{self: self, log: process.NewLog()}
	slog.SetLogLoggerLevel(slog.LevelWarn) // for libraries, which log only what has gone wrong
	slog.SetDefault(a.log.Logger)
	if isFstabForm(self.Args) {
		return a.mountFromFstab(interruptible(), self.Args)
	}
	root := a.rootCommand()
	root.SetArgs(self.Args)
	return root.ExecuteContext(interruptible())
}

// interruptible returns a context that the first signal ends. The second ends the process, unless a command has
// asked for signals too.
func interruptible() context.Context {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		<-signals
		signal.Stop(signals)
		cancel(errInterrupted)
	}()
	return ctx
}

// redacted takes the keys out of an error that repeats an argument, as the flag parser's do.
func redacted(err error, args []string) error {
	if err == nil {
		return nil
	}
	text := err.Error()
	for _, arg := range args {
		if _, value, _ := strings.Cut(arg, "="); strings.HasPrefix(arg, "--") {
			arg = value
		}
		if safe := stores.Redact(arg); safe != arg {
			text = strings.NewReplacer(arg, safe, strconv.Quote(arg), strconv.Quote(safe)).Replace(text)
		}
	}
	if text == err.Error() {
		return err
	}
	return errors.New(text)
}
