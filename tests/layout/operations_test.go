package layout_test

import (
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// sourceFiles parses the code of some packages of pkg/internal, without their tests.
func sourceFiles(t *testing.T, packages ...string) map[string]*ast.File {
	t.Helper()
	files := map[string]*ast.File{}
	for _, pkg := range packages {
		paths := rig.Glob(t, rig.Checkout()+"/pkg/internal/"+pkg+"/*.go")
		rig.Equal(t, pkg+" has files", len(paths) > 0, true)
		for _, path := range paths {
			if strings.HasSuffix(path, "_test.go") {
				continue
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			rig.Must(t, err)
			files[pkg+"/"+filepath.Base(path)] = file
		}
	}
	return files
}

// operationConstants returns the name of each operation by its constant in pkg/api.
func operationConstants(t *testing.T) map[string]string {
	t.Helper()
	declaration := regexp.MustCompile(`(?m)^const (\w+) Operation\[.*\] = "(\w+)"$`)
	names := map[string]string{}
	for _, path := range rig.Glob(t, rig.Checkout()+"/pkg/api/*.go") {
		source, err := os.ReadFile(path)
		rig.Must(t, err)
		for _, match := range declaration.FindAllStringSubmatch(string(source), -1) {
			names[match[1]] = match[2]
		}
	}
	rig.Equal(t, "the name of VMRun", names["VMRun"], "vm_run")
	return names
}

// goByFacts are the packages that must treat every operation by what it declares.
var goByFacts = []string{
	"front/access/policy", "front/access/quota", "front/access/audit", "front/access/approval",
	"front/engine", "front/fleet", "front/job", "front/op", "state/config",
}

// A message may mention a tool. A string that is a name, or a pattern such as job_ or
// file_*, is the start of a table that the next operation will be missing from.
func TestNoOperationIsNamedInAString(t *testing.T) {
	names := slices.Collect(maps.Values(operationConstants(t)))
	for path, file := range sourceFiles(t, append(goByFacts, "front/ops")...) {
		ast.Inspect(file, func(node ast.Node) bool {
			literal, isLiteral := node.(*ast.BasicLit)
			if !isLiteral || literal.Kind != token.STRING {
				return true
			}
			text, err := strconv.Unquote(literal.Value)
			rig.Must(t, err)
			prefix := strings.TrimSuffix(text, "*")
			isPattern := strings.HasSuffix(prefix, "_") || prefix != text && prefix != ""
			for _, name := range names {
				if text == name || isPattern && strings.HasPrefix(name, prefix) {
					t.Errorf("%s has the string %q. Declare a fact in op.Facts instead.", path, text)
					break
				}
			}
			return true
		})
	}
}

// mayCall has the files of goByFacts that use an operation themselves, as any caller does.
var mayCall = map[string][]string{
	"front/access/policy/purge.go": {"vm_purge", "snapshot_delete"}, // to make room in a quota
	"front/fleet/directory.go":     {"vm_list"},
	"front/fleet/merge.go":         {"vm_list", "image_list"},
	"front/fleet/status.go":        {"host_info"},
	"front/fleet/hold.go":          {"vm_suspend", "vm_stop"}, // when Nomad drains a host
	"state/config/profile.go":      {"vm_view"},               // a rule of the profile readonly
}

func TestNoOperationIsSingledOutByItsConstant(t *testing.T) {
	names := operationConstants(t)
	for path, file := range sourceFiles(t, goByFacts...) {
		ast.Inspect(file, func(node ast.Node) bool {
			selector, isSelector := node.(*ast.SelectorExpr)
			if !isSelector || types.ExprString(selector.X) != "api" {
				return true
			}
			name := names[selector.Sel.Name]
			if name != "" && !slices.Contains(mayCall[path], name) {
				t.Errorf("%s singles out %s. Declare a fact in op.Facts instead.", path, name)
			}
			return true
		})
	}
}

func TestTheAPIImportsOnlyTheStandardLibrary(t *testing.T) {
	outside := list(t, "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", "./pkg/api")
	rig.Equal(t, "packages", strings.Join(outside, " "), module+"pkg/api")
}

// So a program that imports the client links no hypervisor code, and needs no cgo.
func TestTheClientImportsOnlyTheAPIAndTheStandardLibrary(t *testing.T) {
	outside := list(t, "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}", "./pkg/client/...")
	rig.Equal(t, "packages", strings.ReplaceAll(strings.Join(outside, " "), module, ""),
		"pkg/api pkg/client pkg/client/clienttest")
	rig.Equal(t, "pkg/client links testing", slices.Contains(list(t, "-deps", "./pkg/client"), "testing"), false)
}

func TestOnlyTheStoreBuildsPathsInTheHome(t *testing.T) {
	joinsHome := regexp.MustCompile(`(?i)Join\([\w.]*home(\(\))?\.Dir\b|home\.Dir ?\+ ?"/`)
	for _, dir := range list(t, "-f", "{{.Dir}}", "./pkg/...") {
		for _, path := range rig.Glob(t, dir+"/*.go") {
			source, err := os.ReadFile(path)
			rig.Must(t, err)
			isExempt := strings.HasSuffix(dir, "/state/store") || strings.HasSuffix(path, "_test.go")
			if !isExempt && joinsHome.Match(source) {
				t.Errorf("%s builds a path in the home. Name it in store/layout.go.", path)
			}
		}
	}
}
