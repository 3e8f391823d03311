package mounts

import (
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
)

// Resolve follows the links of a path under root, and returns where they lead. It stops at the
// first of mountPoints that it meets, and returns that, since entering a mount can block.
func Resolve(root, name string, mountPoints []string) (string, error) {
	const maxLinks = 40
	reached := "/"
	rest := strings.Split(name, "/")
	for links := 0; len(rest) > 0; {
		next := path.Join(reached, rest[0])
		rest = rest[1:]
		if slices.Contains(mountPoints, next) {
			return next, nil
		}
		target, err := os.Readlink(path.Join(root, next))
		if err != nil {
			reached = next // It is no link, or is missing.
			continue
		}
		links++
		if links > maxLinks {
			return "", syscall.ELOOP
		}
		rest = append(strings.Split(target, "/"), rest...)
		if path.IsAbs(target) {
			reached = "/"
		}
	}
	return reached, nil
}
