// Command manpages writes a manual page for each of mirage's commands into a folder.
package main

import (
	"log"
	"os"

	"github.com/spf13/cobra/doc"

	"github.com/mirage/mirage/pkg/internal/front/cli"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: manpages FOLDER")
	}
	root := cli.Root()
	root.DisableAutoGenTag = true
	header := &doc.GenManHeader{Section: "1", Source: "Mirage", Manual: "Mirage manual"}
	if err := doc.GenManTree(root, header, os.Args[1]); err != nil {
		log.Fatal(err)
	}
}
