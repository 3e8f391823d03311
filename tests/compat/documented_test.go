package compat_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestNothingDocumentedGoesWithoutAnUpgradeStep(t *testing.T) {
	changelog := readFile(t, rig.Checkout(), "CHANGELOG.md")
	today := readReference(t, func(page string) string {
		return readFile(t, rig.Checkout(), "docs/reference", page) // pkg/internal/front/reference keeps it current
	})
	for _, r := range releases {
		then := readReference(t, func(page string) string {
			text, err := r.git(t.Context(), "show", r.commit+":docs/reference/"+page)
			rig.Must(t, err)
			return text
		})
		// One of each kind shows that the real pages are understood.
		for _, name := range []string{
			"mirage --json", "mirage job get", "mirage run -i", "mirage run --cold", "vm_run", "vm_run(argv)",
			"vm_logs(source=console)", "vm_list.vms.state", "setting trash_retention", "error not_found",
		} {
			if _, ok := then[name]; !ok {
				t.Errorf("`%s` was not found in the reference of %s", name, r.heading)
			}
		}
		gone, err := goneWithoutAStep(then, today, changelog, r.heading)
		rig.Must(t, err)
		for _, name := range gone {
			t.Errorf("%s documents `%s`, which has gone. Bring it back, or add to the upgrade steps "+
				"in CHANGELOG.md:\n- Removed `%[2]s`. WHAT TO DO INSTEAD", r.heading, name)
		}
	}
}

// reference has the name of each thing that docs/reference documents. Its value is
// the name of what the thing is part of, such as a flag's command, or else empty.
type reference map[string]string

func readReference(t *testing.T, read func(page string) string) reference {
	r := reference{}
	r.addCommands(read("commands.md"))
	r.addRows("setting", read("settings.md"))
	r.addRows("error", read("errors.md"))

	var tools []struct {
		Name                      string
		InputSchema, OutputSchema schema
	}
	rig.Must(t, json.Unmarshal([]byte(read("tools.json")), &tools))
	for _, tool := range tools {
		r[tool.Name] = ""
		r.addArguments(tool.Name, "", tool.Name, tool.InputSchema)
		r.addResultFields(tool.Name, tool.OutputSchema)
	}
	return r
}

var (
	firstCell = regexp.MustCompile("(?m)^\\| `([^`]+)` \\|")
	flagNames = regexp.MustCompile(`^(?:(-\w), )?(--[\w-]+)`)
)

// addCommands adds names such as "mirage job get" and "mirage job get --follow".
func (r reference) addCommands(page string) {
	// The flags before the first heading belong to every command.
	for section := range strings.SplitSeq("mirage\n"+page, "\n## ") {
		command, text, _ := strings.Cut(section, "\n")
		r[command] = ""
		for _, cell := range firstCell.FindAllStringSubmatch(text, -1) {
			flag := flagNames.FindStringSubmatch(cell[1])
			if flag == nil {
				continue
			}
			short, long := flag[1], flag[2]
			r[command+" "+long] = command
			if short != "" {
				r[command+" "+short] = command + " " + long
			}
		}
	}
}

// addRows adds the first column of a table, as in "error not_found".
func (r reference) addRows(kind, page string) {
	for _, cell := range firstCell.FindAllStringSubmatch(page, -1) {
		r[kind+" "+cell[1]] = ""
	}
}

type schema struct {
	Properties map[string]schema
	Items      *schema
	Enum       []string
}

// element looks through lists, whose items are named as the list is.
func (s schema) element() schema {
	if s.Items == nil {
		return s
	}
	return s.Items.element()
}

// addArguments adds names such as "vm_run(mounts.host)" and "vm_run(net=none)".
func (r reference) addArguments(tool, prefix, parent string, s schema) {
	for field, property := range s.Properties {
		name := fmt.Sprintf("%s(%s%s)", tool, prefix, field)
		r[name] = parent
		for _, value := range property.element().Enum {
			r[fmt.Sprintf("%s(%s%s=%s)", tool, prefix, field, value)] = name
		}
		r.addArguments(tool, prefix+field+".", name, property.element())
	}
}

// addResultFields adds names such as "vm_list.vms.state".
func (r reference) addResultFields(parent string, s schema) {
	for field, property := range s.Properties {
		r[parent+"."+field] = parent
		r.addResultFields(parent+"."+field, property.element())
	}
}

// goneWithoutAStep returns what a release documented, today does not, and no later
// upgrade step names. The parts of something that has gone need no step of their own.
func goneWithoutAStep(then, today reference, changelog, heading string) ([]string, error) {
	later, _, found := strings.Cut(changelog, "\n## "+heading+"\n")
	if !found {
		return nil, fmt.Errorf("CHANGELOG.md has no heading %q", heading)
	}
	explained := removals(later)
	var gone []string
	for _, name := range slices.Sorted(maps.Keys(then)) {
		_, remains := today[name]
		_, parentRemains := today[then[name]]
		if !remains && (then[name] == "" || parentRemains) && !slices.Contains(explained, name) {
			gone = append(gone, name)
		}
	}
	return gone, nil
}

var (
	headings    = regexp.MustCompile(`(?m)^#+ `)
	removalStep = regexp.MustCompile("^Removed ((?:`[^`]+`(?:, and |, | and )?)+)[.:] \\S")
	codeSpan    = regexp.MustCompile("`([^`]+)`")
)

// removals returns the names in upgrade steps of the form
// "- Removed `NAME` and `NAME`. What to do instead." A mere mention does not count.
func removals(changelog string) (names []string) {
	for _, section := range headings.Split(changelog, -1) {
		if !strings.HasPrefix(section, "Upgrade steps\n") {
			continue
		}
		for step := range strings.SplitSeq(section, "\n- ") {
			match := removalStep.FindStringSubmatch(strings.Join(strings.Fields(step), " "))
			if match == nil {
				continue
			}
			for _, span := range codeSpan.FindAllStringSubmatch(match[1], -1) {
				names = append(names, span[1])
			}
		}
	}
	return names
}

// sample returns a small made-up reference in which one text is replaced.
func sample(t *testing.T, text, replacement string) reference {
	pages := map[string]string{
		"commands.md": "# Commands\n| `--json` | |\n\n## mirage run\n| `-t, --tty` | |\n| `--cold` | |\n" +
			"\n## mirage exec\n| `-u, --user USER` | |\n",
		"settings.md": "| Key | Default |\n| `mirror` | `a` |\n",
		"errors.md":   "| `timeout` | |\n",
		"tools.json": `[{"name": "vm_run",
			"inputSchema": {"properties": {"net": {"enum": ["none", "open"]},
				"mounts": {"items": {"properties": {"host": {}}}}}},
			"outputSchema": {"properties": {"runs": {"items": {"properties": {"stdout": {}}}}}}}]`,
	}
	return readReference(t, func(page string) string { return strings.ReplaceAll(pages[page], text, replacement) })
}

func TestEachKindOfRemovalIsNoticed(t *testing.T) {
	for _, test := range []struct{ text, replacement, gone string }{
		{"| `--cold` | |", "| `--cold` | |\n| `--new` | |", ""},
		{"mirage exec", "mirage execute", "mirage exec"},
		{"--json", "--yaml", "mirage --json"},
		{"--tty", "--terminal", "mirage run --tty"},
		{"-t, ", "", "mirage run -t"},
		{"| `--cold` | |\n\n## mirage exec", "\n## mirage exec\n| `--cold` | |", "mirage run --cold"},
		{"vm_run", "run", "vm_run"},
		{`"net"`, `"network"`, "vm_run(net)"},
		{`, "open"`, "", "vm_run(net=open)"},
		{`"host"`, `"source"`, "vm_run(mounts.host)"},
		{`"runs"`, `"results"`, "vm_run.runs"},
		{`"stdout"`, `"output"`, "vm_run.runs.stdout"},
		{"mirror", "source", "setting mirror"},
		{"timeout", "late", "error timeout"},
	} {
		gone, err := goneWithoutAStep(sample(t, "", ""), sample(t, test.text, test.replacement), "\n## One\n", "One")
		if got := strings.Join(gone, ", "); err != nil || got != test.gone {
			t.Errorf("%+v: got %q, %v", test, got, err)
		}
	}
}

func TestOnlyALaterUpgradeStepExplainsARemoval(t *testing.T) {
	const (
		steps   = "\n## Unreleased\n\n### Upgrade steps\n"
		step    = "\n- Removed `mirage run --cold`. Leave it out.\n"
		release = "\n## One\n"
	)
	then, today := sample(t, "", ""), sample(t, "--cold", "--fresh")
	for changelog, explained := range map[string]bool{
		steps + step + release: true,
		steps + "\n## Two\n\n### Upgrade steps\n" + step + release:             true,
		steps + "- Removed `a`, `b` and\n  `mirage run --cold`: go." + release: true,

		steps + release: false,
		steps + "\n### Changes\n" + step + release:                  false,
		steps + release + "\n### Upgrade steps\n" + step:            false,
		steps + "- Removed `mirage run --cold`.\n" + release:        false,
		steps + "- Removed `mirage exec --cold`. Go." + release:     false,
		steps + "- Removed `a`. Use `mirage run --cold`." + release: false,
		steps + "- `mirage run --cold` is slower now." + release:    false,
	} {
		gone, err := goneWithoutAStep(then, today, changelog, "One")
		if err != nil || (len(gone) == 0) != explained {
			t.Errorf("%q: got %q, %v", changelog, gone, err)
		}
	}
	if _, err := goneWithoutAStep(then, today, steps+step, "One"); err == nil {
		t.Error("a changelog without the release's heading was accepted")
	}
}
