package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mountfs/mountfs/internal/daemon"
	"github.com/mountfs/mountfs/internal/demo"
	"github.com/mountfs/mountfs/internal/stores"
	"github.com/mountfs/mountfs/internal/term"
)

const demoGreeting = `%[2]s is now a mount of an S3 server at %[1]s. Try:

  ls -lR %[2]s
  echo hello > %[2]s/hello.txt
  %[3]s status %[2]s
  %[3]s unmount %[2]s

Unmounting ends the server, and its files go with it.
`

func (a *app) demoCommand() *cobra.Command {
	m := a.newMountRun()
	cmd := &cobra.Command{
		Use:   "demo [flags] [DIR]",
		Short: "Mount an embedded S3 server, to try mountfs without an account",
		Long: `Start an S3 server on loopback and mount its bucket at DIR (~/mountfs-demo by
default), which is made if need be. The bucket is in memory, and goes with the
mount.`,
		Example: "  mountfs demo\n  mountfs demo /tmp/try --foreground",
		Args:    takes(0, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case m.mustFork():
				return m.self.Background()
			case len(args) == 1:
				return m.demo(cmd.Context(), args[0])
			}
			home, err := daemon.Home()
			if err != nil {
				return err
			}
			return m.demo(cmd.Context(), filepath.Join(home, "mountfs-demo"))
		},
	}
	m.addForeground(cmd.Flags())
	return cmd
}

func (m *mountRun) demo(ctx context.Context, dir string) (err error) {
	if dir, err = filepath.Abs(dir); err != nil {
		return err
	}
	if _, err := os.Lstat(dir); os.IsNotExist(err) && os.MkdirAll(dir, 0o755) == nil { // the mount explains any failure
		defer os.Remove(dir)
	}
	folders, err := os.MkdirTemp("", "mountfs-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(folders)
	server, err := demo.Start()
	if err != nil {
		return err
	}
	defer server.Close()
	if m.config.Stores, err = stores.ParseMount([]string{server.URL}); err != nil {
		return err
	}
	useOnly(server, folders)
	m.config.Dir, m.config.Source = dir, server.URL
	m.config.StateDir, m.config.CacheDir = filepath.Join(folders, "state"), filepath.Join(folders, "cache")
	m.greeting = fmt.Sprintf(demoGreeting, server.Endpoint, term.ShellQuote(dir), term.ShellQuote(os.Args[0]))
	return m.serve(ctx)
}

// useOnly keeps this process away from the user's own accounts and settings.
func useOnly(server *demo.Server, noHadoop string) {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "AWS_") {
			os.Unsetenv(name)
		}
	}
	for name, value := range map[string]string{
		"AWS_ACCESS_KEY_ID": server.AccessKey, "AWS_SECRET_ACCESS_KEY": server.SecretKey,
		"AWS_ENDPOINT_URL": server.Endpoint, "AWS_REGION": server.Region, "AWS_EC2_METADATA_DISABLED": "true",
		"AWS_CONFIG_FILE": os.DevNull, "AWS_SHARED_CREDENTIALS_FILE": os.DevNull, "HADOOP_CONF_DIR": noHadoop,
	} {
		os.Setenv(name, value)
	}
}
