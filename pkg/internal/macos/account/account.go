// Package account keeps the password of a macOS guest's administrator, in an
// owner-only file of the VM. It is never an argument of a program or a tool.
package account

import (
	"crypto/rand"
	"fmt"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// Name is the administrator that prep makes.
const Name = "admin"

// Account is the first user of a macOS guest.
type Account struct {
	Name, Password string
}

// New writes a random password to the file. It has 100 bits, and no character
// that needs a modifier key.
func New(path string) error {
	return Write(path, strings.ToLower(rand.Text()[:20]))
}

// Write records the password that the administrator has already.
func Write(path, password string) error {
	return hostfs.WriteFile(path, []byte(password+"\n"))
}

// Read returns the administrator whose password is in the file.
func Read(path string) (Account, error) {
	text, err := textfile.ReadFile(path, 4<<10)
	if err != nil {
		return Account{}, fmt.Errorf("reading the guest's password: %w", err)
	}
	password := strings.TrimSpace(string(text))
	if password == "" || strings.ContainsAny(password, "\r\n\x00") {
		return Account{}, errdefs.New(api.CodeCorrupt, "%s does not hold a password", path).
			WithHint("Write the password of the guest's user %s into it, on one line.", Name)
	}
	return Account{Name: Name, Password: password}, nil
}
