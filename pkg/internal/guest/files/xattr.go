package files

import (
	"bytes"
	"errors"
	"strings"

	"golang.org/x/sys/unix"
)

// attributes are a file's extended attributes by name. On Linux they include its
// ACL, its capabilities and its security label.
type attributes map[string][]byte

// readAttributes returns none on a file system that has none.
func readAttributes(path string) (attributes, error) {
	list, err := readSized(func(buffer []byte) (int, error) {
		return unix.Listxattr(path, buffer)
	})
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	found := attributes{}
	for name := range strings.SplitSeq(string(list), "\x00") {
		// The kernel derives these two from the content, so the old ones would be wrong.
		if name == "" || name == "security.ima" || name == "security.evm" {
			continue
		}
		found[name], err = readSized(func(buffer []byte) (int, error) {
			return unix.Getxattr(path, name, buffer)
		})
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}

// readSized makes a system call twice: without a buffer to learn the size, and then for the data.
func readSized(call func(buffer []byte) (int, error)) ([]byte, error) {
	size, err := call(nil)
	if err != nil || size == 0 {
		return nil, err
	}
	buffer := make([]byte, size)
	size, err = call(buffer)
	if err != nil {
		return nil, err
	}
	return buffer[:size], nil
}

// applyTo gives the file at path these attributes, and no ACL that they lack: a
// new file inherits one from its folder.
func (wanted attributes) applyTo(path string) error {
	present, err := readAttributes(path)
	if err != nil {
		return err
	}
	const acl = "system.posix_acl_access"
	if present[acl] != nil && wanted[acl] == nil {
		if err := unix.Removexattr(path, acl); err != nil {
			return err
		}
	}
	for name, value := range wanted {
		if old, ok := present[name]; ok && bytes.Equal(old, value) {
			continue
		}
		if err := unix.Setxattr(path, name, value, 0); err != nil {
			return err
		}
	}
	return nil
}
