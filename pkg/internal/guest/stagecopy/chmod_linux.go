package stagecopy

import (
	"io/fs"
	"strconv"

	mode "github.com/tonistiigi/dchapes-mode"
	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

const (
	permissionBits    = 0o7777
	defaultFolderMode = 0o755
)

// chmod is the value of --chmod. The zero value changes nothing.
type chmod struct {
	octal    *uint32
	symbolic *mode.Set
}

func parseChmod(text string) (chmod, error) {
	if text == "" {
		return chmod{}, nil
	}
	number, err := strconv.ParseUint(text, 8, 32)
	if err == nil && number <= permissionBits {
		return chmod{octal: new(uint32(number))}, nil
	}
	symbolic, symbolicErr := mode.ParseWithUmask(text, 0)
	if err == nil || symbolicErr != nil {
		return chmod{}, errdefs.New(api.CodeInvalidArgument, "--chmod=%.100s is not a mode", text).
			WithHint("Write it as 755, or as u=rwX,go=rX.")
	}
	return chmod{symbolic: &symbolic}, nil
}

// forNewFolders returns the mode of the folders that the destination lacks.
func (c chmod) forNewFolders() uint32 {
	if c.octal != nil {
		return *c.octal & 0o777
	}
	return defaultFolderMode
}

// specialBits pairs the bits of chmod with those that Go has for them.
var specialBits = [...]struct {
	system uint32
	inGo   fs.FileMode
}{{unix.S_ISUID, fs.ModeSetuid}, {unix.S_ISGID, fs.ModeSetgid}, {unix.S_ISVTX, fs.ModeSticky}}

// apply returns the permissions for the copy of a file that has the given type and permissions.
func (c chmod) apply(old uint32) uint32 {
	if c.octal != nil {
		return *c.octal
	}
	if c.symbolic == nil {
		return old & permissionBits
	}
	before := fs.FileMode(old).Perm()
	if old&unix.S_IFMT == unix.S_IFDIR {
		before |= fs.ModeDir
	}
	for _, bit := range specialBits {
		if old&bit.system != 0 {
			before |= bit.inGo
		}
	}
	after := c.symbolic.Apply(before)
	permissions := uint32(after.Perm())
	for _, bit := range specialBits {
		if after&bit.inGo != 0 {
			permissions |= bit.system
		}
	}
	return permissions
}
