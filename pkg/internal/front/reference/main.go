// Command reference writes docs/reference from the definitions of the tools, the
// commands, the errors and the settings. `make generate` runs it, and its test
// fails when a page is stale.
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
)

func main() {
	pages, err := generate()
	if err != nil {
		log.Fatal(err)
	}
	for name, text := range pages {
		path := filepath.Join("docs", "reference", name)
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil { //nolint:gosec // public docs
			log.Fatal(err)
		}
	}
}

// generate returns the text of each file by its name.
func generate() (map[string]string, error) {
	list, err := toolsJSON()
	if err != nil {
		return nil, err
	}
	settings, err := settingsPage()
	if err != nil {
		return nil, err
	}
	return map[string]string{
		"tools.json":  list,
		"tools.md":    toolsPage(),
		"commands.md": commandsPage(),
		"errors.md":   errorsPage(),
		"settings.md": settings,
	}, nil
}

// page builds Markdown.
type page struct{ strings.Builder }

func newPage(title, introduction string) *page {
	p := &page{}
	p.WriteString("<!-- Written by `make generate`. Change the definitions, not this file. -->\n")
	p.block("# %s", title)
	p.block("%s", introduction)
	return p
}

func (p *page) block(format string, args ...any) { fmt.Fprintf(p, "\n"+format+"\n", args...) }

// table writes nothing when there are no rows.
func (p *page) table(rows [][]string, headings ...string) {
	if len(rows) == 0 {
		return
	}
	p.block("| %s |\n%s|", strings.Join(headings, " | "), strings.Repeat("|---", len(headings)))
	for _, row := range rows {
		for _, cell := range row {
			fmt.Fprintf(p, "| %s ", strings.ReplaceAll(cell, "|", `\|`))
		}
		p.WriteString("|\n")
	}
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

// prose keeps globs and placeholders from being read as markup.
func prose(text string) string { return strings.NewReplacer("*", `\*`, "<", "&lt;").Replace(text) }
