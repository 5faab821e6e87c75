package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mountfs/mountfs/internal/daemon"
	"github.com/mountfs/mountfs/internal/doctor"
	"github.com/mountfs/mountfs/internal/stores"
	"github.com/mountfs/mountfs/internal/term"
)

func doctorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [flags] URL",
		Short: "Check FUSE, credentials, reach, rights and conditional writes",
		Long: `Check that a mount of URL would work, and give the remedy for each failure.
Where it may both write and delete, it makes one hidden file and removes it.`,
		Example: `  mountfs doctor s3://bucket/prefix
  mountfs doctor hdfs://namenode:8020/data --read-only`,
		Args: takes(1, 1),
	}
	readOnly := cmd.Flags().Bool("read-only", false, "check only what a read-only mount needs")
	stateDir := cmd.Flags().String("state-dir", "", "check the disk of `DIR`, not of the default state folder")
	storeFlags := stores.AddFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		specs, err := stores.ParseMount(args)
		if err == nil {
			err = storeFlags.Apply(specs)
		}
		if err == nil && *stateDir == "" {
			*stateDir, err = daemon.StateRoot()
		}
		if err != nil {
			return err
		}
		return examine(cmd.Context(), specs[0], *stateDir, *readOnly)
	}
	return cmd
}

func examine(ctx context.Context, spec stores.Spec, stateDir string, readOnly bool) error {
	const indent, width = 19, 80
	failures := 0
	report := func(f doctor.Finding) {
		if f.Grade == doctor.Fail {
			failures++
		}
		lines := []string{term.Safe(f.Text)}
		if term.NewLive(os.Stdout) != nil { // elsewhere, a finding is one line to grep for
			lines = term.Wrap(strings.Fields(lines[0]), width-indent)
		}
		fmt.Printf("%-4s  %-11s  %s\n", f.Grade, f.Check, strings.Join(lines, "\n"+strings.Repeat(" ", indent)))
	}
	doctor.Host(stateDir, report)
	doctor.Store(ctx, spec, readOnly, report)
	if failures > 0 {
		return fmt.Errorf("%s failed", term.Count(failures, "check"))
	}
	return nil
}
