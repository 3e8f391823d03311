package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/access/audit"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/redact"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// auditBlock is how much text is lined up and printed together, which bounds the memory.
const auditBlock = 256 << 10

// auditTable prints calls, each on a row with more lines below it if it needs them. Unlike a
// table, it keeps the tabs of a command and lines up rows that are not next to each other.
type auditTable struct {
	catalog op.Catalog
	// namesakes is as in audit.VMSet.
	namesakes map[string][]string

	rows []auditRow
	size int
}

type auditRow struct {
	cells []string
	// details has a line for the last column, and then those that go below the row.
	details []string
}

func (t *auditTable) addHeadings() {
	cells := []string{"TIME", "CALLER", "PROFILE", "OPERATION", "VM", "RESULT"}
	t.rows = append(t.rows, auditRow{cells: cells, details: []string{"ARGUMENTS"}})
}

func (t *auditTable) add(entry audit.Entry) {
	result := entry.Result
	if entry.ExitCode != nil {
		result = fmt.Sprintf("exit %d", *entry.ExitCode)
	}
	when := entry.Time.Local().Format(time.DateTime)
	row := auditRow{
		cells:   []string{when, entry.Caller, entry.Profile, entry.Op, t.describeVMs(entry), result},
		details: slices.Concat(t.describeArguments(entry), describeOutcome(entry)),
	}
	for _, texts := range [][]string{row.cells, row.details} {
		for i, text := range texts {
			texts[i] = escape.Line(text)
			t.size += len(text)
		}
	}
	t.rows = append(t.rows, row)
	if t.size > auditBlock {
		t.flush()
	}
}

func (t *auditTable) flush() {
	// A cell that is wider than widestColumn, such as that of many clones, moves only its own row.
	const widestColumn = 100
	widths := map[int]int{}
	for _, row := range t.rows {
		for i, cell := range row.cells {
			widths[i] = max(widths[i], min(utf8.RuneCountInString(cell), widestColumn))
		}
	}
	var text strings.Builder
	for _, row := range t.rows {
		var cells strings.Builder
		for i, cell := range row.cells {
			fmt.Fprintf(&cells, "%-*s   ", widths[i], cell)
		}
		if row.details[0] == "" {
			text.WriteString(strings.TrimRight(cells.String(), " "))
		} else {
			text.WriteString(cells.String())
		}
		text.WriteString(strings.Join(row.details, "\n    ") + "\n")
	}
	fmt.Print(text.String())
	t.rows = nil
	t.size = 0
}

// describeVMs adds the start of the id to a name that several VMs have had.
func (t *auditTable) describeVMs(entry audit.Entry) string {
	var names []string
	for _, name := range entry.VMs {
		id, hasID := op.Needs{Targets: entry.Targets}.ID(op.VMTarget, name)
		if hasID && t.namesakes[strings.ToLower(name)] != nil {
			name += "(" + shortID(id) + ")"
		}
		names = append(names, name)
	}
	return strings.Join(names, ",")
}

func shortID(id string) string { return id[:min(len(id), store.MinIDPrefix)] }

// describeArguments returns at least one line: those of the call's command if it has one, and
// then its other arguments as JSON.
func (t *auditTable) describeArguments(entry audit.Entry) []string {
	var members op.Members
	operation, err := t.catalog.Find(entry.Op)
	if err != nil || json.Unmarshal(entry.Args, &members) != nil {
		return []string{readableJSON(entry.Args)}
	}
	command := takeCommand(members, operation.Contents())
	for name, value := range members {
		property := operation.InputSchema().Properties[name]
		isDefault := property != nil && bytes.Equal(value, property.Default)
		isInVMColumn := name == "name" && slices.Contains(entry.VMs, strings.Trim(string(value), `"`))
		if isDefault || isInVMColumn {
			delete(members, name)
		}
	}
	others := ""
	if len(members) > 0 {
		others = readableJSON(op.Encode(members))
	}
	if command == "" {
		return []string{others}
	}
	// The margin keeps a line of a script from passing for one of Mirage's.
	lines := strings.Split(strings.ReplaceAll(command, "\n", "\n| "), "\n")
	if others != "" {
		lines = append(lines, "with "+others)
	}
	return lines
}

// takeCommand removes the command from a call's arguments, and returns it as a shell takes it.
func takeCommand(members op.Members, contents op.Contents) (command string) {
	unescape := func(text string) string {
		exact, err := url.PathUnescape(text)
		if err != nil || string(members["escaped"]) != "true" {
			return text
		}
		return exact
	}
	for name, value := range members {
		var line string
		var words []string
		switch holds := contents[name].Holds; {
		case holds == api.HoldsCommand && json.Unmarshal(value, &line) == nil:
			command += unescape(line)
		case holds == api.HoldsArgv && json.Unmarshal(value, &words) == nil:
			for i, word := range words {
				words[i] = quoteForShell(unescape(word))
			}
			command += strings.Join(words, " ")
		default:
			continue
		}
		delete(members, name)
	}
	return command
}

var plainWord = regexp.MustCompile(`^[\pL\pN_@%+=:,./-]+$`)

// quoteForShell quotes a word only if a shell would not take it as it is.
func quoteForShell(word string) string {
	if plainWord.MatchString(strings.ReplaceAll(word, redact.Mark, "x")) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
}

// readableJSON undoes the escapes, such as \u003e for >, that an earlier release recorded.
func readableJSON(encoded json.RawMessage) string {
	var tree any
	if json.Unmarshal(encoded, &tree) != nil {
		return ""
	}
	return string(op.Encode(tree))
}

// describeOutcome returns a line for each host path of a call, and for what went wrong.
func describeOutcome(entry audit.Entry) (lines []string) {
	const mostShown = 50 // --json has more.
	shown := entry.Written[:min(len(entry.Written), mostShown)]
	for _, path := range shown {
		lines = append(lines, "wrote "+escape.Name(path))
	}
	if more := entry.WrittenCount - len(shown); more > 0 {
		lines = append(lines, "and "+plural(more, "more file"))
	}
	if entry.WrittenCount == 0 {
		for _, path := range entry.Writes {
			lines = append(lines, "asked to write "+escape.Name(path))
		}
	}
	for line := range strings.Lines(entry.Error) {
		lines = append(lines, "error: "+strings.TrimSuffix(line, "\n"))
	}
	return lines
}
