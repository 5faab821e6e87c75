package main

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mountfs/mountfs/internal/term"
)

// version is set by the linker in a release.
var version string

func (a *app) rootCommand() *cobra.Command {
	cobra.EnableCommandSorting = false
	root := &cobra.Command{
		Use:   "mountfs",
		Short: "Mount S3 and HDFS as a file system",
		Long: `mountfs mounts S3 and HDFS as a file system. Each file is one ordinary object or
HDFS file. Changes go through a journal on the local disk and are stored in the
background; flush and unmount wait for them.`,
		Example: `  mountfs mount s3://bucket/prefix /mnt/data
  cp -r results /mnt/data/
  mountfs unmount /mnt/data`,
		Version:       buildVersion(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetVersionTemplate("mountfs {{.Version}}\n")
	root.SetFlagErrorFunc(flagError)
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages ", ".FlagUsagesWrapped 80 "))
	return group(root, a.mountCommand(), a.flushCommand(), a.unmountCommand(), statusCommand(), a.queueCommand(),
		a.syncCommand(), warmCommand(), doctorCommand(), a.demoCommand(), manPagesCommand())
}

// group makes parent a command that only holds others.
func group(parent *cobra.Command, children ...*cobra.Command) *cobra.Command {
	parent.AddCommand(children...)
	parent.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			return nil
		}
		return unknownCommand(cmd, args[0])
	}
	parent.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
	return parent
}

func unknownCommand(parent *cobra.Command, typed string) error {
	var names []string
	for _, child := range parent.Commands() {
		if !child.Hidden {
			names = append(names, child.Name())
		}
	}
	return fmt.Errorf("unknown command %q%s", typed, suggestOrHelp(parent, typed, names))
}

func flagError(cmd *cobra.Command, err error) error {
	var unknown *pflag.NotExistError
	switch {
	case !errors.As(err, &unknown):
		return err
	case cmd.HasSubCommands() && cmd.Flags().NArg() > 0: // the flag may be right, and the command wrong
		return unknownCommand(cmd, cmd.Flags().Arg(0))
	}
	var names []string
	cmd.Flags().VisitAll(func(f *pflag.Flag) { names = append(names, "--"+f.Name) })
	typed := unknown.GetSpecifiedShortnames()
	if typed == "" {
		typed = unknown.GetSpecifiedName()
	}
	return fmt.Errorf("%w%s", err, suggestOrHelp(cmd, "--"+typed, names))
}

func suggestOrHelp(cmd *cobra.Command, typed string, known []string) string {
	if suggestion := term.Suggest(typed, known); suggestion != "" {
		return suggestion
	}
	return fmt.Sprintf("; see `%s --help`", cmd.CommandPath())
}

// takes accepts from least to most arguments, or with a negative most any number from least.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return usageError(cmd)
		}
		return nil
	}
}

func usageError(cmd *cobra.Command) error {
	return fmt.Errorf("usage: %s; see `%s --help`", cmd.UseLine(), cmd.CommandPath())
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); ok && version == "" {
		return info.Main.Version
	}
	return version
}
