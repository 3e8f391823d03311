package files

import (
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// detailer finds the details of files. It looks the name of each id up only once.
type detailer struct{ userName, groupName func(uint32) string }

func (u User) newDetailer() detailer {
	return detailer{userName: remembering(u.UserName), groupName: remembering(u.GroupName)}
}

func remembering(lookUp func(uint32) string) func(uint32) string {
	names := map[uint32]string{}
	return func(id uint32) string {
		name, isKnown := names[id]
		if !isKnown {
			name = lookUp(id)
			names[id] = name
		}
		return name
	}
}

// detailsOf leaves out what cannot be read. path is absolute.
func (d detailer) detailsOf(path string, file wire.FileInfo) *wire.FileDetails {
	details := &wire.FileDetails{
		User:     d.userName(file.UID),
		Group:    d.groupName(file.GID),
		Metadata: readMetadata(path),
	}
	if file.Mode.Type() != fs.ModeSymlink {
		return details
	}
	resolved, err := filepath.EvalSymlinks(path)
	if err != nil {
		return details
	}
	if target, err := os.Stat(resolved); err == nil {
		details.ResolvedPath = resolved
		details.ResolvedMode = target.Mode()
	}
	return details
}

// describe returns all that is known of the file at an absolute path. It follows no final link.
func (d detailer) describe(path string) (wire.FileInfo, error) {
	info, err := os.Lstat(path)
	if err != nil {
		return wire.FileInfo{}, err
	}
	file := describe(path, info)
	file.Target, _ = os.Readlink(path)
	file.Details = d.detailsOf(path, file)
	return file, nil
}
