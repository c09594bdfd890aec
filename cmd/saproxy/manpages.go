//go:build manpages

package main

import (
	"log"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// With this tag, the program only writes its man pages to the folder that it is given.
// That keeps the Markdown converter out of the real binary.
func init() {
	if len(os.Args) != 2 {
		log.Fatal("usage: go run -tags manpages ./cmd/saproxy FOLDER")
	}
	root := newRootCommand()
	root.InitDefaultCompletionCmd()
	root.DisableAutoGenTag = true
	escapeMarkdown(root)
	header := &doc.GenManHeader{Section: "1", Source: "saproxy " + root.Version, Manual: "saproxy manual"}
	if err := doc.GenManTree(root, header, os.Args[1]); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

// escapeMarkdown keeps the help's plain text from being read as Markdown.
func escapeMarkdown(cmd *cobra.Command) {
	if cmd.Name() == "completion" {
		return // Cobra's own text is Markdown
	}
	cmd.Long = strings.NewReplacer("_", `\_`, "*", `\*`, "<", `\<`).Replace(cmd.Long)
	for _, sub := range cmd.Commands() {
		escapeMarkdown(sub)
	}
}
