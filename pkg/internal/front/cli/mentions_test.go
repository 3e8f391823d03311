package cli

import (
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

var (
	quotedCommand = regexp.MustCompile("`mirage ([a-z][^`|\"\n]*)")
	longFlag      = regexp.MustCompile(`^--([a-z0-9-]+)`)
	lowerCaseWord = regexp.MustCompile(`^[a-z]+$`)
)

func TestHintsAndDocsQuoteRealCommands(t *testing.T) {
	root := Root()
	checkout := os.DirFS("../../../..")
	checked := 0
	root.InitDefaultCompletionCmd()
	root.InitDefaultHelpCmd()
	for _, folder := range []string{"pkg", "docs", "README.md"} {
		err := fs.WalkDir(checkout, folder, func(path string, _ fs.DirEntry, err error) error {
			kind := filepath.Ext(path)
			isSourceOrDoc := kind == ".md" || kind == ".go" && !strings.HasSuffix(path, "_test.go")
			if err != nil || !isSourceOrDoc {
				return err
			}
			text, err := fs.ReadFile(checkout, path)
			for _, quote := range quotedCommand.FindAllStringSubmatch(string(text), -1) {
				line, _, _ := strings.Cut(quote[1], " -- ")
				checked++
				if !isCommand(root, strings.Fields(line)) {
					t.Errorf("%s: there is no `mirage %s`", path, line)
				}
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
	if checked < 100 {
		t.Errorf("only %d commands were found", checked)
	}
}

// isCommand takes a plain word for a subcommand where one may stand, and after
// snapshot, which is easily confused with snapshots.
func isCommand(root *cobra.Command, words []string) bool {
	cmd, rest, err := root.Find(words)
	// A command of Docker's that Mirage lacks is in the tree only to say so.
	if err != nil || cmd.Hidden && cmd.DisableFlagParsing {
		return false
	}
	takesNoWord := cmd.HasSubCommands() && !strings.Contains(cmd.Use, " ") || cmd.Name() == "snapshot"
	if takesNoWord && len(rest) > 0 && lowerCaseWord.MatchString(rest[0]) {
		return false
	}
	cmd.InitDefaultHelpFlag()
	for _, word := range rest {
		if flag := longFlag.FindStringSubmatch(word); flag != nil && cmd.Flag(flag[1]) == nil {
			return false
		}
	}
	return true
}
