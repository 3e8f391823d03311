// Package layout_test keeps the code in the shape that docs/architecture.md describes.
package layout_test

import (
	"go/parser"
	"go/token"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

const (
	module   = "github.com/mirage/mirage/"
	internal = module + "pkg/internal/"
)

// list runs `go list` for each host system and returns the lines of all.
func list(t *testing.T, args ...string) (lines []string) {
	t.Helper()
	for _, system := range []string{"linux", "darwin"} {
		cmd := exec.CommandContext(t.Context(), "go", append([]string{"list"}, args...)...)
		cmd.Dir, cmd.Env, cmd.Stderr = rig.Checkout(), append(os.Environ(), "GOOS="+system, "GOARCH=arm64"), os.Stderr
		output, err := cmd.Output()
		rig.Must(t, err)
		lines = append(lines, strings.Split(strings.TrimSpace(string(output)), "\n")...)
	}
	return slices.Compact(slices.Sorted(slices.Values(lines)))
}

func TestProgramsLinkOnlyWhatTheyNeed(t *testing.T) {
	for program, banned := range map[string]string{
		"mirage-guest":      `mcp-go|zap|gvisor|grpc|^net/http$|^crypto/tls$`,
		"mirage":            `gvisor|hypervisor/(qemu|vz|fake)`,
		"mirage-supervisor": `mcp-go|cobra|go-containerregistry|nomad|hypervisor/fake`,
	} {
		for _, dependency := range list(t, "-deps", "./cmd/"+program) {
			if regexp.MustCompile(banned).MatchString(dependency) {
				t.Errorf("%s links %s", program, dependency)
			}
		}
	}
	// Every cold boot unpacks the agent.
	const budget = 6<<20 + 512<<10
	info, err := os.Stat(rig.Bin(t, "mirage-guest"))
	if rig.Must(t, err); info.Size() > budget {
		t.Errorf("the agent has %d bytes", info.Size())
	}
}

func TestOnlyTheAPIAndEntryPointsAreExported(t *testing.T) {
	exported := slices.DeleteFunc(list(t, "./pkg/..."), func(name string) bool { return strings.HasPrefix(name, internal) })
	rig.Equal(t, "packages", strings.ReplaceAll(strings.Join(exported, " "), module, ""),
		"pkg/api pkg/client pkg/client/clienttest pkg/front pkg/guest pkg/supervisor")
}

func TestEachPackageExplainsItselfOnce(t *testing.T) {
	for _, dir := range list(t, "-f", "{{.Dir}}", "./cmd/...", "./pkg/...") {
		comments := 0
		for _, path := range rig.Glob(t, dir+"/*.go") {
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.PackageClauseOnly|parser.ParseComments)
			if rig.Must(t, err); file.Doc != nil && !strings.HasSuffix(path, "_test.go") && !strings.HasSuffix(path, ".pb.go") {
				comments++
			}
		}
		if comments != 1 {
			t.Errorf("%s has %d package comments", dir, comments)
		}
	}
}

func TestEachPromiseNamesTestsThatExist(t *testing.T) {
	page, err := os.ReadFile(rig.Checkout() + "/docs/security.md")
	rig.Must(t, err)
	groups := regexp.MustCompile("`([a-z/]+)`: ((?:`\\w+`(?:, )?)+)").FindAllStringSubmatch(string(page), -1)
	rig.Equal(t, "the page names tests", len(groups) > 0, true)
	for _, group := range groups {
		dir := group[1]
		if !strings.HasPrefix(dir, "tests/") {
			dir = "pkg/internal/" + dir
		}
		var source []byte
		for _, path := range rig.Glob(t, rig.Checkout()+"/"+dir+"/*_test.go") {
			file, err := os.ReadFile(path)
			rig.Must(t, err)
			source = append(source, file...)
		}
		for _, name := range regexp.MustCompile(`\w+`).FindAllString(group[2], -1) {
			if !strings.Contains(string(source), "func Test"+name+"(") {
				t.Errorf("%s has no Test%s", dir, name)
			}
		}
	}
}

func TestEachPackageSaidToBeFuzzedHasATarget(t *testing.T) {
	page, err := os.ReadFile(rig.Checkout() + "/docs/security.md")
	rig.Must(t, err)
	_, rest, _ := strings.Cut(string(page), "| Input | Fuzzed in |")
	table, _, _ := strings.Cut(rest, "\n\n")
	names := regexp.MustCompile("`(.+?)`").FindAllStringSubmatch(table, -1)
	rig.Equal(t, "the page names packages", len(names) > 0, true)
	for _, name := range names {
		tests := rig.Glob(t, rig.Checkout()+"/pkg/internal/"+name[1]+"/*_test.go")
		hasTarget := slices.ContainsFunc(tests, func(path string) bool {
			source, err := os.ReadFile(path)
			rig.Must(t, err)
			return strings.Contains(string(source), "\nfunc Fuzz")
		})
		if !hasTarget {
			t.Errorf("%s has no fuzz target", name[1])
		}
	}
}
