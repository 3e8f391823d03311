package layout_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
)

// leaves stands for every package of pkg/internal that is in no group.
const leaves = "leaves"

// mayImport is the layout of pkg/internal: each group, and the other groups that it may
// import. Every group may also import its own packages, the leaves and pkg/api.
var mayImport = map[string][]string{
	"front":      {"supervisor", "screen", "macos", "image", "net", "proto", "state", "filetree", "sanitize"},
	"supervisor": {"guest", "screen", "macos", "image", "net", "proto", "state", "filetree", "sanitize"},
	"guest":      {"proto", "filetree", "sanitize"},
	"screen":     {"proto"},
	"macos":      {"proto", "sanitize"},
	"image":      {"proto", "state"},
	"net":        {"state"},
	"proto":      {"filetree", "sanitize"},
	"state":      {"filetree"},
	"filetree":   {},
	"sanitize":   {},
	leaves:       {},
}

// onlyImportedBy has the packages and libraries that belong to a few importers. Both
// sides are regular expressions that match from the start of a path.
var onlyImportedBy = []struct{ imported, importers, because string }{
	{
		imported:  `supervisor/hypervisor/(qemu|vz)$`,
		importers: `$`,
		because:   "only pkg/supervisor chooses a driver",
	},
	{
		imported:  `guest/`,
		importers: `guest/|supervisor/hypervisor/fake`,
		because:   "the host talks to a guest through proto",
	},
	{
		imported:  `github.com/hashicorp/go-plugin`,
		importers: `proto/control`,
		because:   "one package knows how a supervisor is started",
	},
	{
		imported:  `github.com/mark3labs/mcp-go`,
		importers: `front/mcpserver`,
		because:   "MCP is one face among several",
	},
	{
		imported:  `github.com/moby/buildkit`,
		importers: `front/build/dockerfile`,
		because:   "one package knows what a Dockerfile means",
	},
	{
		imported:  `github.com/Code-Hex/vz`,
		importers: `supervisor/hypervisor/vz`,
		because:   "only its driver knows Apple's framework",
	},
}

// dependency is one import of a package in pkg/internal. Paths within pkg/internal are
// relative to it.
type dependency struct {
	importer, imported string
	isInternal         bool
}

func dependencies(t *testing.T) []dependency {
	t.Helper()
	var all []dependency
	for _, line := range list(t, "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./pkg/internal/...") {
		paths := strings.Fields(line)
		importer := strings.TrimPrefix(paths[0], internal)
		for _, path := range paths[1:] {
			imported, isInternal := strings.CutPrefix(path, internal)
			all = append(all, dependency{importer, imported, isInternal})
		}
	}
	return all
}

func groupOf(path string) string {
	top, _, _ := strings.Cut(path, "/")
	if _, isGroup := mayImport[top]; isGroup {
		return top
	}
	return leaves
}

func TestGroupsImportOnlyWhatTheTableAllows(t *testing.T) {
	for _, d := range dependencies(t) {
		from, to := groupOf(d.importer), groupOf(d.imported)
		if !d.isInternal || to == from || to == leaves {
			continue
		}
		if !slices.Contains(mayImport[from], to) {
			t.Errorf("%s imports %s, but %s may import only %v", d.importer, d.imported, from, mayImport[from])
		}
	}
}

func TestSomePackagesHaveFewImporters(t *testing.T) {
	all := dependencies(t)
	for _, rule := range onlyImportedBy {
		imported := regexp.MustCompile("^(" + rule.imported + ")")
		importers := regexp.MustCompile("^(" + rule.importers + ")")
		for _, d := range all {
			if imported.MatchString(d.imported) && !importers.MatchString(d.importer) {
				t.Errorf("%s imports %s, but %s", d.importer, d.imported, rule.because)
			}
		}
	}
}
