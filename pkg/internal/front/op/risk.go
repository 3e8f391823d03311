package op

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/internal/state/config"
)

// Risk is something about a call that a person may have to agree to.
type Risk struct {
	Kind config.Risk `json:"kind"`
	// Sentence tells that person what they would be granting.
	Sentence string `json:"sentence"`
	// Lasting, if set, names a grant that holds for the caller's later calls too.
	Lasting string `json:"-"`
}

// NewRisk returns a risk whose grant covers one call.
func NewRisk(kind config.Risk, format string, args ...any) Risk {
	return Risk{Kind: kind, Sentence: fmt.Sprintf(format, args...)}
}

// WritableRisk is the risk of lifting the protection of some files in a host folder.
func WritableRisk(who, folder string, globs []string) Risk {
	return NewRisk(config.RiskProtected,
		"Let %s change %s in %s. Git, your editor or your MCP client may run what it puts there.",
		who, strings.Join(globs, ", "), folder)
}

// Enumerate lists things in a sentence, and counts those that would make it too long.
func Enumerate(items []string) string {
	const most = 10
	if len(items) <= most {
		return strings.Join(items, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(items[:most], ", "), len(items)-most)
}

// EnumerateQuoted is Enumerate for names that may hold any character, such as those of files.
func EnumerateQuoted(names []string) string {
	quoted := make([]string, len(names))
	for i, name := range names {
		quoted[i] = strconv.Quote(name)
	}
	return Enumerate(quoted)
}
