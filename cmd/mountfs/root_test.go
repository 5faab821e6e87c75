package main

import (
	"os"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mountfs/mountfs/internal/process"
	"github.com/mountfs/mountfs/internal/testcluster"
)

func TestMistakesGetSuggestions(t *testing.T) {
	t.Parallel()
	m := testcluster.NewMountPoint(t)
	for args, text := range map[string]string{
		"stauts":                       "did you mean status?",
		"monut s3://b dir --read-only": "did you mean mount?",
		"queue exprot a b":             "did you mean export?",
		"frobnicate":                   "see `mountfs --help`",
		"mount s3://b dir --readonly":  "did you mean --read-only?",
		"mount s3://b dir -read-only":  "did you mean --read-only?",
		"status --jsno":                "did you mean --json?",
		"mount hfds://nn/ dir":         "did you mean hdfs?",
		"mount s3://b dir --memory x":  "a size such as 512MiB",
		"mount s3://b":                 "usage: mountfs mount",
		"flush":                        "usage: mountfs flush",
	} {
		want(t, m.Run(strings.Fields(args)...), 1, text)
	}
	want(t, m.Run("--version"), 0, "mountfs ")
	want(t, m.Try("mountfs man-pages . && cat mountfs-queue-export.1"), 0, "Copy the refused files")
}

func TestEveryCommandHasHelpThatFitsATerminal(t *testing.T) {
	var visit func(*cobra.Command)
	visit = func(cmd *cobra.Command) {
		if cmd.Example == "" && !cmd.Hidden {
			t.Errorf("%s has no example", cmd.CommandPath())
		}
		for line := range strings.Lines(cmd.Long + "\n" + cmd.UsageString()) {
			if len(line) > 81 {
				t.Errorf("%s: this line is too long: %s", cmd.CommandPath(), line)
			}
		}
		for _, child := range cmd.Commands() {
			visit(child)
		}
	}
	visit((&app{log: process.NewLog()}).rootCommand())
}

func TestEveryMountFlagIsInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	(&app{log: process.NewLog()}).mountCommand().Flags().VisitAll(func(f *pflag.Flag) {
		if !strings.Contains(string(manual), "`--"+f.Name+"`") {
			t.Errorf("docs/configuration.md lacks --%s", f.Name)
		}
	})
}
