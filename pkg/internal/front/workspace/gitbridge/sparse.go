package gitbridge

import (
	"maps"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
)

// The guest lacks the content of what is left out, so Git must never try to check that out.
// The index says so only for the present commit. A sparse checkout says it for all.

// maxAbsentPaths is where a sparse checkout becomes too slow: Git tries each pattern on each file.
const maxAbsentPaths = 1000

var escapePattern = strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`, " ", `\ `, "\n", "?", "\r", "?")

// outermostLeftOut returns the first folder of a path that is left out, or else the path.
func (r *hostRepository) outermostLeftOut(path string) string {
	for end := range len(path) {
		if path[end] == '/' && r.leavesOutEntry(path[:end]) {
			return path[:end]
		}
	}
	return path
}

// absentPatterns returns the lines of a sparse checkout for the paths, apart from known lines.
func absentPatterns(paths map[string]bool, known []byte) (lines []byte) {
	isKnown := setOf(slices.Collect(strings.Lines(string(known))))
	for _, path := range slices.Sorted(maps.Keys(paths)) {
		if line := "!/" + escapePattern.Replace(path) + "\n"; !isKnown[line] {
			lines = append(lines, line...)
		}
	}
	return lines
}

// withAbsent returns the settings with patterns added to the host's sparse checkout, or to a new one.
func (s settings) withAbsent(patterns []byte) settings {
	if len(patterns) == 0 {
		return s
	}
	if !s.config.Bool("core.sparsecheckout") {
		s.sparseCheckout = []byte("/*")
	}
	s.sparseCheckout = slices.Concat(s.sparseCheckout, []byte("\n"), patterns)
	s.config = slices.Concat(s.config, gitrepo.Config{
		{Key: "core.sparsecheckout", Value: "true"},
		{Key: "core.sparsecheckoutcone", Value: "false"},
		// A file that the guest makes at such a path stays out of its commits.
		{Key: "sparse.expectfilesoutsideofpatterns", Value: "true"},
	})
	return s
}
