package stagecopy

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/copysource"
	"github.com/mirage/mirage/pkg/internal/filetree/inroot"
)

// maxXattrSize is the most that Linux returns of a value, or of a list of names.
const maxXattrSize = 64 << 10

// procPath names a file in an open folder, for the calls that take no descriptor of a folder.
func procPath(folder int, name string) string {
	return "/proc/self/fd/" + strconv.Itoa(folder) + "/" + name
}

// readXattrs returns a file's extended attributes in order. They include its capabilities and its ACL.
func readXattrs(root *inroot.Root, file string, buffer []byte) ([]copysource.Xattr, error) {
	folder, name, err := root.Parent(file)
	if err != nil {
		return nil, err
	}
	place := procPath(folder, name)
	// Asking for the size first spares the kernel a large buffer, and most files have none.
	size, err := unix.Llistxattr(place, nil)
	if err == nil && size > 0 {
		size, err = unix.Llistxattr(place, buffer)
	}
	if errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	}
	if err != nil || size == 0 {
		return nil, inroot.PathError("listxattr", file, err)
	}
	keys := strings.Split(string(buffer[:size-1]), "\x00")
	slices.Sort(keys)
	var xattrs []copysource.Xattr
	for _, key := range keys {
		size, err := unix.Lgetxattr(place, key, buffer)
		if err != nil {
			return nil, inroot.PathError("getxattr", file, err)
		}
		xattrs = append(xattrs, copysource.Xattr{Name: key, Value: string(buffer[:size])})
	}
	return xattrs, nil
}

// writeXattrs leaves out those that the file cannot have, such as the ones in a tar from a Mac.
// It also leaves out overlayfs's own, which would change what a layer means.
func writeXattrs(folder int, name string, xattrs []copysource.Xattr) error {
	for _, xattr := range xattrs {
		if strings.HasPrefix(xattr.Name, "trusted.overlay.") {
			continue
		}
		err := unix.Lsetxattr(procPath(folder, name), xattr.Name, []byte(xattr.Value), 0)
		if err != nil && !errors.Is(err, unix.ENOTSUP) && !errors.Is(err, unix.EPERM) {
			return err
		}
	}
	return nil
}
