package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mountfs/mountfs/internal/control"
	"github.com/mountfs/mountfs/internal/daemon"
	"github.com/mountfs/mountfs/internal/process"
	"github.com/mountfs/mountfs/internal/stores"
	"github.com/mountfs/mountfs/internal/term"
)

// signalLimit is a little under the 90 seconds that systemd allows by default, so that what remains gets logged.
const signalLimit = 80 * time.Second

// mountRun is one run of a daemon.
type mountRun struct {
	*app
	config       daemon.Config
	storeFlags   *stores.Flags
	foreground   bool
	drainTimeout time.Duration
	command      []string // what to run on the mount, if anything
	greeting     string   // printed once the mount works
}

func (a *app) newMountRun() *mountRun {
	return &mountRun{app: a, config: daemon.Config{
		Memory: daemon.DefaultMemory, TTL: daemon.DefaultTTL, Log: a.log.Logger,
		UID: uint32(os.Geteuid()), GID: uint32(os.Getegid()), Umask: 0o022,
	}}
}

func (a *app) mountCommand() *cobra.Command {
	m := a.newMountRun()
	cmd := &cobra.Command{
		Use:   "mount [flags] [NAME=]URL... DIR [-- COMMAND...]",
		Short: "Mount one store at DIR, or named stores at DIR/NAME",
		Long: `Mount one store at DIR, or named stores at DIR/NAME, and return once DIR works.
After a crash, the same command clears the dead mount and resumes its uploads.

A URL is s3://BUCKET/PREFIX (or s3a://, s3n://), hdfs://HOST:PORT/PATH,
hdfs://NAMESERVICE/PATH, hdfs:///PATH, file:///PATH or s3block://BUCKET/PATH.
A store's flag applies to all stores, or to one as --endpoint NAME=VALUE.

With a COMMAND: mount, run it, store everything and unmount. The exit status is
0 only if the command's was and everything is stored.`,
		Example: `  mountfs mount s3://bucket/prefix /mnt/data
  mountfs mount lake=s3://bucket/raw cluster=hdfs://nn:8020/user/etl /mnt/data
  mountfs mount s3://bucket /mnt/data --endpoint http://localhost:9000
  mountfs mount s3://bucket /mnt/data -- python3 train.py --out /mnt/data/run`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if dash := cmd.ArgsLenAtDash(); dash >= 0 {
				if args, m.command = args[:dash], args[dash:]; len(m.command) == 0 {
					return errors.New("name a command after --")
				}
			}
			if len(args) < 2 {
				return usageError(cmd)
			}
			return m.start(cmd.Context(), args[:len(args)-1], args[len(args)-1])
		},
	}
	m.addFlags(cmd.Flags())
	return cmd
}

func (m *mountRun) addForeground(flags *pflag.FlagSet) {
	flags.BoolVarP(&m.foreground, "foreground", "f", false, "stay attached, and log to standard error")
}

func (m *mountRun) addFlags(flags *pflag.FlagSet) {
	c := &m.config
	m.addForeground(flags)
	flags.BoolVar(&c.ReadOnly, "read-only", false, "refuse every change")
	flags.BoolVar(&c.WriteThrough, "write-through", false, "make each change wait until it is stored")
	flags.BoolVar(&c.AllowOther, "allow-other", false, "let other users in, as file permissions allow")
	flags.Var(duration(&c.TTL), "ttl", "time within which others' changes show")
	flags.Var((*term.Size)(&c.Memory), "memory", "memory budget")
	flags.StringVar(&c.CacheDir, "cache-dir", "", "`DIR` for the cache, which is safe to delete")
	flags.Var((*term.Size)(&c.CacheSize), "cache-size", "bound of the cache on disk (default 10GiB, or a quarter of the free space)")
	flags.StringVar(&c.StateDir, "state-dir", "", "`DIR` for changes that are not stored yet")
	flags.Var((*term.Size)(&c.Bandwidth), "bandwidth", "most bytes a second to the stores, and from them")
	flags.Uint32Var(&c.UID, "uid", c.UID, "`ID` of the owner of files that have none")
	flags.Uint32Var(&c.GID, "gid", c.GID, "`ID` of the group of files that have none")
	flags.Var((*umask)(&c.Umask), "umask", "for files that have no mode")
	flags.Var(duration(&c.Wait), "wait", "how long to wait for a store that is not up yet")
	flags.Var(duration(&m.drainTimeout), "drain-timeout", "how long to go on storing after a signal (default 80s) or COMMAND")
	flags.StringVar(&c.Metrics, "metrics", "", "serve Prometheus metrics and pprof at `HOST:PORT`")
	flags.Lookup("uid").DefValue, flags.Lookup("gid").DefValue = "yours", "yours"
	m.storeFlags = stores.AddFlags(flags)
}

func (m *mountRun) start(ctx context.Context, urls []string, dir string) (err error) {
	if strings.Contains(dir, "://") {
		return errors.New("the mount point comes last: write mountfs mount [NAME=]URL... DIR")
	}
	if m.config.Stores, err = stores.ParseMount(urls); err != nil {
		return err
	}
	if err := m.storeFlags.Apply(m.config.Stores); err != nil {
		return err
	}
	if m.mustFork() {
		return m.self.Background()
	}
	m.config.Dir = dir
	m.config.Source += stores.JoinSource(m.config.Stores)
	return m.serve(ctx)
}

func (m *mountRun) mustFork() bool {
	return !m.foreground && m.command == nil && !m.self.InBackground()
}

// serve mounts, and returns when the daemon has ended.
func (m *mountRun) serve(ctx context.Context) error {
	// From here on no signal ends the process before it has said what is not stored.
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGHUP, syscall.SIGPIPE)
	d, err := daemon.Mount(ctx, m.config)
	if err != nil {
		return err
	}
	fmt.Print(m.greeting)
	var report control.Report
	if err = m.ready(d); err == nil && m.command != nil {
		err = process.Run(m.command)
	} else if err == nil {
		report = d.Serve(ctx)
		if ctx.Err() != nil {
			<-signals
		}
	}
	if err != nil || m.command != nil || ctx.Err() != nil {
		report = report.Then(m.stop(d, signals, ctx.Err() != nil))
	}
	at := place{dir: d.Dir(), state: d.StateDir()}
	m.log.Info("ended", "dir", at.dir, "unstored", len(report.Unstored))
	return outcome(err, errors.Join(at.explain(os.Stderr, report), d.Close()))
}

func (m *mountRun) ready(d *daemon.Daemon) error {
	logFile := ""
	if m.self.InBackground() {
		logFile = d.UseLogFile()
	}
	if err := m.self.Ready(m.log, logFile); err != nil {
		return err
	}
	if m.command == nil {
		m.log.SetDefaultLevel(slog.LevelInfo)
	}
	m.log.Info("mounted", "source", m.config.Source, "dir", d.Dir(), "state", d.StateDir(), "version", buildVersion())
	return nil
}

// stop unmounts and drains. Another SIGINT ends the wait.
func (m *mountRun) stop(d *daemon.Daemon, signals <-chan os.Signal, signalled bool) control.Report {
	for m.command != nil && len(signals) > 0 {
		<-signals // that was for the command
	}
	limit := waitLimit(m.drainTimeout)
	if signalled && m.drainTimeout == 0 {
		limit.Total = signalLimit
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	go func() {
		for sig := range signals {
			// systemd and container runtimes may repeat a SIGTERM, and follow it with SIGKILL when they mean it.
			if sig == syscall.SIGINT {
				cancel(errInterrupted)
				return
			}
		}
	}()
	status := func() control.Status { return d.Status(uint32(os.Geteuid())) }
	m.log.Info("unmounting", "dir", d.Dir(), "pending", status().PendingOps)
	defer showStoring(status).Stop()
	return d.Stop(ctx, limit)
}

// outcome prefers the exit status of a command, and the message about its files.
func outcome(command, storing error) error {
	var status process.ExitStatus
	switch {
	case storing == nil:
		return command
	case errors.As(command, &status):
		return process.WithStatus(storing, status)
	}
	return errors.Join(command, storing)
}

// umask is an octal flag.
type umask uint32

func (u *umask) String() string { return fmt.Sprintf("%03o", uint32(*u)) }
func (*umask) Type() string     { return "MASK" }

func (u *umask) Set(text string) error {
	mask, err := strconv.ParseUint(text, 8, 9)
	if err != nil {
		return errors.New("write three octal digits, such as 022")
	}
	*u = umask(mask)
	return nil
}
