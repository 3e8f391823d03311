package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/hint"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func printJSON[T any](value T) error {
	result, err := op.NewResult(value)
	if err != nil {
		return err
	}
	var indented bytes.Buffer
	if err := json.Indent(&indented, result.Value, "", "  "); err != nil {
		return err
	}
	_, err = fmt.Println(indented.String())
	return err
}

func (a *app) printError(err error) {
	e := hint.Person().Error(err)
	if a.json {
		_ = printJSON(struct {
			Error *api.Error `json:"error"`
		}{e})
	}
	a.guest.endLine()
	first, rest, _ := strings.Cut(escape.Message(e.Message)+"\n", "\n")
	fmt.Fprintf(os.Stderr, "mirage: %s [%s]\n%s%s\n", first, e.Code, rest, escape.Line(e.Hint))
}

// notify prints Mirage's own words, which never go to stdout.
func (a *app) notify(notices ...string) {
	for _, text := range a.unlessQuiet(notices) {
		a.guest.endLine()
		fmt.Fprintln(os.Stderr, "mirage:", escape.Line(hint.Person()(text)))
	}
}

// unlessQuiet drops the remarks under --quiet, which never hides a failure or a loss.
func (a *app) unlessQuiet(notices []string) []string {
	if !a.quiet {
		return notices
	}
	return slices.DeleteFunc(slices.Clone(notices), notice.IsRemark)
}

// remark is notify for a message that --quiet hides.
func (a *app) remark(text string) {
	if !a.quiet {
		a.notify(text)
	}
}

// table lines up columns. Cells are escaped, since some hold a guest's words.
type table struct {
	writer *tabwriter.Writer
	text   *strings.Builder
}

func newTable(headings ...string) table {
	text := new(strings.Builder)
	t := table{tabwriter.NewWriter(text, 0, 0, 3, ' ', 0), text}
	if len(headings) > 0 {
		t.row(headings...)
	}
	return t
}

func (t table) row(cells ...string) {
	for i, cell := range cells {
		cells[i] = strings.ReplaceAll(escape.Line(cell), "\t", " ")
	}
	_, _ = fmt.Fprintln(t.writer, strings.Join(cells, "\t"))
}

// field adds a row of a label and a value, unless the value is empty.
func (t table) field(label, value string) {
	if value != "" {
		t.row(label, value)
	}
}

// flush prints the table at once, without the padding of empty last cells.
func (t table) flush() {
	_ = t.writer.Flush()
	var trimmed strings.Builder
	for line := range strings.Lines(t.text.String()) {
		trimmed.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	t.text.Reset()
	fmt.Print(trimmed.String())
}

// shorten marks where it cuts a text of more than limit characters.
func shorten(text string, limit int) string {
	if characters := []rune(text); len(characters) > limit {
		return string(characters[:limit]) + "…"
	}
	return text
}

func megabytes(n int) string { return vm.FormatBytes(int64(n) << 20) }

// relative says how far a time is from now, as in "5m ago" or "in 2h".
func relative(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	span := time.Since(t)
	format := "%d%s ago"
	if span < 0 {
		span = -span
		format = "in %d%s"
	}
	units := []struct {
		length time.Duration
		suffix string
	}{{24 * time.Hour, "d"}, {time.Hour, "h"}, {time.Minute, "m"}}
	for _, unit := range units {
		if span >= 2*unit.length {
			return fmt.Sprintf(format, span.Round(unit.length)/unit.length, unit.suffix)
		}
	}
	return fmt.Sprintf(format, span.Round(time.Second)/time.Second, "s")
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// verb has the two ways to report an action: as done, and as a dry run would do it.
type verb struct{ done, planned string }

var deleteVerb = verb{"Deleted", "Would delete"}

func (v verb) tense(dryRun bool) string {
	if dryRun {
		return v.planned
	}
	return v.done
}

// yesOrBlank is a table's cell for a switch.
func yesOrBlank(on bool) string {
	if on {
		return "yes"
	}
	return ""
}

func (a *app) printChanged(v api.VMResult) {
	a.notify(v.Notices...)
	if v.Host != "" {
		fmt.Printf("%s is %s on %s\n", v.Name, v.State, v.Host)
		return
	}
	fmt.Printf("%s is %s\n", v.Name, v.State)
}

// hostHeading is the heading of a table's last column, which is empty outside a fleet.
func hostHeading(inFleet bool) string {
	if inFleet {
		return "HOST"
	}
	return ""
}
