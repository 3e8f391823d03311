package hint_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/cli"
	"github.com/mirage/mirage/pkg/internal/front/fleet"
	"github.com/mirage/mirage/pkg/internal/front/hint"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/tests/rig"
)

// Some code has only one kind of reader. Paths are prefixes, within pkg/internal.
var (
	onlyForPeople = []string{"front/cli/", "front/mcpinstall/", "front/bugreport/", "net/secret/store.go"}
	onlyForAgents = []string{"front/mcpserver/"}
	// These are about tools, or about the rules that name them.
	notHints = []string{"front/reference/", "state/config/checks.go"}
)

var (
	formatVerb  = regexp.MustCompile(`%(\[\d\])?[+.\d]*[a-z]`)
	inBackticks = regexp.MustCompile("`[^`]*`")
	bareFlag    = regexp.MustCompile(`(^| )--[a-z][a-z-]*`)
	// leftOver is a name in brackets after a command or a flag.
	leftOver  = regexp.MustCompile("(`|--[a-z-]+( \\S+)?) \\([a-z_]+(\\)|,| with | in )")
	snakeCase = regexp.MustCompile(`\b[a-z]+_[a-z_]+\b`)
)

// literal is a string of the source, or several that are joined by +.
type literal struct {
	path string
	line int
	text string
	// isMessage is set for the format of an error, which no face renders.
	isMessage bool
}

// That each quoted command exists is checked by a test of the package cli.
func TestEveryHintInTheSourceRendersForBothFaces(t *testing.T) {
	operations := fleet.WithHostArgument(ops.Catalog())
	rendered := 0
	for _, l := range sourceLiterals(t) {
		for _, fault := range faultsOf(l, operations) {
			t.Errorf("%s:%d: %s\n\t%s", l.path, l.line, fault, l.text)
		}
		if hint.Person()(l.text) != l.text {
			rendered++
		}
	}
	rig.Equal(t, "the scan found the hints", rendered > 150, true)
}

func TestTheScanFindsFaults(t *testing.T) {
	for text, want := range map[string]string{
		"See them with vm_list.":                        "a person would read the tool vm_list",
		"Follow it with job_get (`mirage job get %s`).": "a person would read the tool job_get",
		"See `mirage ls` (vm_lst).":                     "there is no tool vm_lst",
		"Use `mirage view` (vm_screenshot, vm_input).":  "a person would read the tool",
		"Leave out --arch.":                             "an agent would read the flag --arch",
		"Give it more with --memory (ram).":             "a person would read",
		"Give it more with --ram (ram).":                "no tool has the argument ram",
		"Use `mirage forward %s --rm 80` (vm_forward).": "an agent would not learn of [--rm 80]",
	} {
		rig.Contains(t, fmt.Sprint(faultsOf(literal{text: text}, ops.Catalog())), want)
	}
	message := literal{text: "it cannot apply --gitignore (gitignore)", isMessage: true}
	rig.Contains(t, fmt.Sprint(faultsOf(message, ops.Catalog())), "belongs in its hint")
}

func TestGroupsAreTheCommandsWithSubcommands(t *testing.T) {
	var groups []string
	for _, cmd := range cli.Root().Commands() {
		if cmd.HasSubCommands() {
			groups = append(groups, cmd.Name())
		}
	}
	slices.Sort(groups)
	rig.Equal(t, "groups", fmt.Sprint(hint.Groups), fmt.Sprint(groups))
}

func faultsOf(l literal, operations op.Catalog) []string {
	isIn := func(prefixes []string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(l.path, prefix) })
	}
	text := formatVerb.ReplaceAllString(l.text, "X")
	if isIn(notHints) || !strings.Contains(text, " ") {
		return nil
	}
	if l.isMessage && hint.Person()(text) != text {
		return []string{"an error's message is shown as it is, so a step belongs in its hint"}
	}
	var faults []string
	if !isIn(onlyForAgents) {
		faults = faultsForPerson(text, operations)
	}
	if !isIn(onlyForPeople) && !isIn(onlyForAgents) {
		faults = append(faults, faultsForAgent(text, operations)...)
	}
	return faults
}

func faultsForPerson(text string, operations op.Catalog) (faults []string) {
	shown := hint.Person()(text)
	for _, word := range snakeCase.FindAllString(shown, -1) {
		if _, err := operations.Find(word); err == nil {
			faults = append(faults, "a person would read the tool "+word+
				"; write \"`mirage COMMAND` ("+word+")\"")
		}
	}
	if rest := leftOver.FindString(shown); rest != "" && !strings.HasSuffix(rest, "(repeatable)") {
		faults = append(faults, fmt.Sprintf("a person would read %q; "+
			"name one tool or argument, and see renamedFlags", rest))
	}
	return faults
}

var (
	namedTool     = regexp.MustCompile("`mirage [^`]*` \\(([a-z]+_[a-z_]+)")
	namedArgument = regexp.MustCompile(`--[a-z-]+ (?:\S+ )?\(([a-z_]+)\)`)
)

func faultsForAgent(text string, operations op.Catalog) (faults []string) {
	for _, named := range namedTool.FindAllStringSubmatch(text, -1) {
		if tool, err := operations.Find(named[1]); err != nil || !tool.Facts().IsTool() {
			faults = append(faults, "there is no tool "+named[1])
		}
	}
	for _, named := range namedArgument.FindAllStringSubmatch(namedTool.ReplaceAllString(text, ""), -1) {
		hasIt := func(tool op.Description) bool { return tool.InputSchema().Properties[named[1]] != nil }
		if !slices.ContainsFunc(operations, hasIt) {
			faults = append(faults, "no tool has the argument "+named[1])
		}
	}
	if lost := hint.LostWords(text, operations); len(lost) > 0 {
		faults = append(faults, fmt.Sprintf("an agent would not learn of %v; write (TOOL with ARGUMENTS)", lost))
	}
	// What is no sentence may be a script. Other programs' commands stand in backticks.
	shown := hint.Agent(operations, func(op.Description) bool { return true })(text)
	flag := bareFlag.FindString(inBackticks.ReplaceAllString(shown, ""))
	if flag != "" && strings.HasSuffix(text, ".") {
		faults = append(faults, "an agent would read the flag "+strings.TrimSpace(flag)+"; write --FLAG (ARGUMENT)")
	}
	return faults
}

// sourceLiterals returns the strings of the programs, but for tools' descriptions and examples.
func sourceLiterals(t *testing.T) (all []literal) {
	t.Helper()
	const internal = "../.."
	err := filepath.WalkDir(internal+"/..", func(path string, _ fs.DirEntry, err error) error {
		isSkipped := strings.HasSuffix(path, "_test.go") || strings.HasSuffix(path, ".pb.go")
		if err != nil || isSkipped || filepath.Ext(path) != ".go" {
			return err
		}
		files := token.NewFileSet()
		file, err := parser.ParseFile(files, path, nil, parser.SkipObjectResolution)
		if err != nil {
			return err
		}
		_, name, _ := strings.Cut(path, "../../../")
		messages := map[ast.Expr]bool{}
		ast.Inspect(file, func(node ast.Node) bool {
			switch node := node.(type) {
			case *ast.Field:
				return false
			case *ast.KeyValueExpr:
				return !slices.Contains([]string{"Description", "Example"}, types.ExprString(node.Key))
			case *ast.CallExpr:
				messages[messageOf(node)] = true
			case ast.Expr:
				if text, isText := join(node); isText {
					line := files.Position(node.Pos()).Line
					all = append(all, literal{strings.TrimPrefix(name, "internal/"), line, text, messages[node]})
					return false
				}
			}
			return true
		})
		return nil
	})
	rig.Must(t, err)
	return all
}

// messageOf returns the format of a call that makes an error, or nil.
func messageOf(call *ast.CallExpr) ast.Expr {
	switch types.ExprString(call.Fun) {
	case "errdefs.New":
		return call.Args[1]
	case "fmt.Errorf", "errors.New":
		return call.Args[0]
	}
	return nil
}

// join returns the text of a string or a sum of strings, with %s for each unknown part.
func join(expr ast.Expr) (text string, isText bool) {
	if basic, ok := expr.(*ast.BasicLit); ok && basic.Kind == token.STRING {
		text, err := strconv.Unquote(basic.Value)
		return text, err == nil
	}
	if sum, ok := expr.(*ast.BinaryExpr); ok && sum.Op == token.ADD {
		left, leftIsText := join(sum.X)
		right, rightIsText := join(sum.Y)
		return left + right, leftIsText || rightIsText
	}
	return "%s", false
}
