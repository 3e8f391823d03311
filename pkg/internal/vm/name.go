package vm

import (
	"crypto/rand"
	"encoding/hex"
	"regexp"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

var namePattern = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(api.NamePattern)
})

// CheckName refuses a name that breaks api.NamePattern.
func CheckName(name string) error {
	if !namePattern().MatchString(name) {
		return errdefs.New(api.CodeInvalidArgument, "%.80q is not a valid name", name).
			WithHint("Use 1 to 63 letters, digits, dots, dashes and underscores, starting with a letter or digit.")
	}
	return nil
}

// Hostname returns what the guest of a VM with that name calls itself.
func Hostname(name string) string {
	dashed := strings.NewReplacer(".", "-", "_", "-").Replace(strings.ToLower(name))
	return strings.TrimRight(dashed, "-")
}

// NewID returns 16 random hexadecimal digits.
func NewID() string {
	var id [8]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}
