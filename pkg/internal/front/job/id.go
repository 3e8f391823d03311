package job

import (
	"strings"

	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	idPrefix = "job-"
	idDigits = 12
)

func newID() string { return idPrefix + vm.NewID()[:idDigits] }

// LooksLikeID reports whether a name has the form of a job's id.
func LooksLikeID(name string) bool {
	digits, found := strings.CutPrefix(name, idPrefix)
	return found && len(digits) == idDigits && strings.Trim(digits, "0123456789abcdef") == ""
}
