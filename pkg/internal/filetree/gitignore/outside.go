package gitignore

import (
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
)

// Outside is an ignore file that applies in a folder but is not in it: the user's own, the
// repository's info/exclude, or the .gitignore of a folder above. A copy of the folder needs
// these to ignore the same files. It travels to the guest, so fields are only ever appended.
type Outside struct {
	// Way leads from the folder that the rules are about to the one that was copied. It is
	// empty, or has a final slash.
	Way     string `json:"way,omitempty"`
	Content []byte `json:"content"`
}

// Outside returns the ignore files from outside the folder, the weakest first.
func (f Folder) Outside() []Outside {
	var files []Outside
	for file := f.rules; file != nil; file = file.outer {
		if file.inTree && len(file.base) == len(f.tree.normalize(f.prefix)) {
			continue
		}
		folders := strings.SplitAfter(f.prefix, "/")
		way := strings.Join(folders[strings.Count(file.base, "/"):], "")
		files = append(files, Outside{Way: way, Content: file.content})
	}
	slices.Reverse(files)
	return files
}

// OpenCopy is Open for the copy of a folder. It has the rules from outside the original, and
// none from the folders around it.
func OpenCopy(dir string, env gitrepo.Environment, outside []Outside) (Folder, error) {
	return openTop(dir, env, outside...)
}
