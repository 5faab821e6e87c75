package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// manPagesCommand is for packagers.
func manPagesCommand() *cobra.Command {
	return &cobra.Command{
		Use:    "man-pages DIR",
		Short:  "Write the manual pages into DIR",
		Hidden: true,
		Args:   takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			cmd.Root().DisableAutoGenTag = true
			return doc.GenManTree(cmd.Root(), &doc.GenManHeader{Section: "1", Source: "mountfs " + buildVersion()}, args[0])
		},
	}
}
