// Package diffstat shows a list of changed files as a table, like git diff --stat.
package diffstat

import (
	"bufio"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	// maxNameColumn keeps one long name from widening every row. No name is ever cut,
	// since a reviewer must see all of it.
	maxNameColumn = 50
	// maxBar is the most plus and minus signs in a row.
	maxBar = 20
)

// The colours are Git's.
const (
	red    = "\x1b[31m"
	green  = "\x1b[32m"
	yellow = "\x1b[33m"
	reset  = "\x1b[m"
)

// WriteStat writes a row for each file, and then the Sentence. The summary may count
// more files than are listed.
func WriteStat(w io.Writer, files []api.FileChange, summary api.DiffSummary, color bool) error {
	t := table{color: color}
	for _, file := range files {
		if width := utf8.RuneCountInString(name(file)); width <= maxNameColumn {
			t.nameWidth = max(t.nameWidth, width)
		}
		t.mostLines = max(t.mostLines, file.Insertions+file.Deletions)
	}

	out := bufio.NewWriter(w)
	for _, file := range files {
		fmt.Fprintln(out, t.row(file))
	}
	if unlisted := summary.Files - len(files); unlisted > 0 && len(files) > 0 {
		fmt.Fprintf(out, "… and %d more\n", unlisted)
	}
	fmt.Fprintln(out, Sentence(summary))
	return out.Flush()
}

// Sentence sums up changes, as in "3 files changed, 10 insertions(+), 2 deletions(-)".
func Sentence(summary api.DiffSummary) string {
	if summary.Files == 0 {
		return "No files changed"
	}
	sentence := plural(summary.Files, "file") + " changed"
	if summary.Insertions > 0 {
		sentence += ", " + plural(summary.Insertions, "insertion") + "(+)"
	}
	if summary.Deletions > 0 {
		sentence += ", " + plural(summary.Deletions, "deletion") + "(-)"
	}
	return sentence
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

type table struct {
	color                bool
	nameWidth, mostLines int
}

func (t table) row(file api.FileChange) string {
	details := t.details(file)
	if len(details) == 0 {
		return t.letter(file.Change) + " " + name(file)
	}
	return fmt.Sprintf("%s %-*s | %s", t.letter(file.Change), t.nameWidth, name(file), strings.Join(details, ", "))
}

func (t table) letter(change api.ChangeKind) string {
	switch change {
	case api.Added:
		return t.paint(green, "A")
	case api.Deleted:
		return t.paint(red, "D")
	case api.Renamed:
		return t.paint(yellow, "R")
	}
	return t.paint(yellow, "M")
}

func name(file api.FileChange) string {
	path := file.Path
	if file.Type == api.KindFolder && !strings.HasSuffix(path, "/") {
		path += "/"
	}
	if file.Change == api.Renamed {
		return quote(file.OldPath) + " -> " + quote(path)
	}
	return quote(path)
}

// quote also quotes a name that could pass for a rename, or for a name and its details.
func quote(path string) string {
	if strings.Contains(path, "->") || strings.Contains(path, "|") {
		return strconv.QuoteToGraphic(path)
	}
	return escape.Name(path)
}

func (t table) details(file api.FileChange) []string {
	var details []string
	lines := file.Insertions + file.Deletions
	if lines > 0 {
		bar := t.paint(green, t.bar("+", file.Insertions)) + t.paint(red, t.bar("-", file.Deletions))
		details = append(details, fmt.Sprintf("%*d %s", len(strconv.Itoa(t.mostLines)), lines, bar))
	}
	switch {
	case file.Type == api.KindLink:
		details = append(details, "link")
	case file.Type == api.KindOther:
		details = append(details, "special file")
	case file.Binary:
		details = append(details, "binary")
	}
	if lines == 0 && file.Type == "" && file.Bytes > 0 {
		details = append(details, vm.FormatBytes(file.Bytes))
	}
	if mode := describeMode(file); mode != "" {
		details = append(details, escape.Line(mode))
	}
	if owner := describeOwner(file); owner != "" {
		details = append(details, escape.Line(owner))
	}
	return details
}

// describeOwner leaves out that a new file is root's.
func describeOwner(file api.FileChange) string {
	if file.OldOwner != "" {
		return "owner " + file.OldOwner + " -> " + file.Owner
	}
	if file.Owner == "" || file.Owner == "0:0" {
		return ""
	}
	return "owner " + file.Owner
}

// describeMode leaves out the mode that a new file, folder or link usually has.
func describeMode(file api.FileChange) string {
	if file.Mode == "" {
		return ""
	}
	if file.OldMode != "" {
		return "mode " + file.OldMode + " -> " + file.Mode
	}
	usual := "644"
	if file.Type == api.KindFolder {
		usual = "755"
	}
	if file.Type == api.KindLink || strings.TrimLeft(file.Mode, "0") == usual {
		return ""
	}
	return "mode " + file.Mode
}

// bar repeats a sign for each line, or to scale. One line is enough for one sign.
func (t table) bar(sign string, lines int) string {
	if lines <= 0 {
		return ""
	}
	if t.mostLines > maxBar {
		lines = max(1, lines*maxBar/t.mostLines)
	}
	return strings.Repeat(sign, min(lines, maxBar))
}

func (t table) paint(color, text string) string {
	if !t.color || text == "" {
		return text
	}
	return color + text + reset
}
