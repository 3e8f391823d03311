package policy

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/programs"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

// Folders returns the host folders that the caller may only read, and those that
// it may also write, without symbolic links.
func (p Profile) Folders() (read, write []string) {
	return p.resolveAll(p.Read), p.resolveAll(p.Write)
}

func (p Profile) resolveAll(folders []string) []string {
	resolved := []string{}
	for _, folder := range folders {
		if strings.HasPrefix(folder, config.StartFolder) && !IsProject(p.client.Dir) {
			continue
		}
		if path, err := p.client.Resolve(folder); err == nil {
			resolved = append(resolved, path)
		}
	}
	return resolved
}

// project returns the folder that the caller works in, unless that is nobody's project.
func (p Profile) project() string {
	if folders := p.resolveAll([]string{config.StartFolder}); len(folders) > 0 {
		return folders[0]
	}
	return ""
}

// IsProject reports whether a profile's "." may stand for a folder. It may not if the folder
// is or holds the user's home: desktop applications start servers there or in /, which is
// nobody's choice of what to share.
func IsProject(dir string) bool {
	resolved, err := op.Client{}.Resolve(dir)
	if err != nil || resolved == "/" {
		return false
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return true
	}
	// The home can be a link, and then other folders hold it than its path names.
	resolvedHome, err := filepath.EvalSymlinks(home)
	if err == nil && hostfs.Within(resolvedHome, resolved) {
		return false
	}
	return !hostfs.Within(home, dir)
}

// checkPath refuses a host path outside the profile's folders, and any path that
// is, holds or lies in Mirage's state.
func (p Profile) checkPath(path string, writing bool, state []string) error {
	// A stored path, such as that of a mount, may have become a link since.
	path, err := p.client.Resolve(path)
	if err != nil {
		return err
	}
	read, allowed := p.Folders()
	verb := "writing"
	if !writing {
		verb, allowed = "reading", append(allowed, read...)
	}
	if !slices.ContainsFunc(allowed, func(folder string) bool { return hostfs.Within(path, folder) }) {
		refusal := p.refuse("does not allow %s %s on the host", verb, path)
		if len(allowed) == 0 {
			return refusal.WithHint("It has no folder for that. A person can name a project's folder " +
				"with `mirage mcp install CLIENT --dir FOLDER`, or add one to the profile in config.toml.")
		}
		return refusal.WithHint("Use a path under %s.", strings.Join(allowed, " or "))
	}
	protectedPaths := slices.Concat(state, p.trusted)
	if writing {
		protectedPaths = append(protectedPaths, ownPrograms()...)
	}
	for _, protected := range protectedPaths {
		if filepath.IsAbs(protected) && p.overlaps(path, protected) {
			return p.refuse("does not allow %s %s, which overlaps Mirage's own %s", verb, path, protected).WithHint("Use a path beside it.")
		}
	}
	return nil
}

// ownPrograms run on the host, so whoever could replace one would leave the guest.
func ownPrograms() []string {
	front, _ := os.Executable() // what is not found is not absolute, and is passed over
	supervisor, _ := programs.Supervisor()
	return []string{front, supervisor}
}

// overlaps looks at protected both as written, since a link on the way to it could
// be replaced, and as resolved.
func (p Profile) overlaps(path, protected string) bool {
	resolved, err := p.client.Resolve(protected)
	return hostfs.Within(protected, path) || err == nil && (hostfs.Within(path, resolved) || hostfs.Within(resolved, path))
}
