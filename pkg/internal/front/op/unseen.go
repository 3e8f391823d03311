package op

import (
	"os"
	"path/filepath"
)

// This file resolves host paths for a caller that has only some of the host's folders. What it
// is told of any other path must be the same whatever is there: nothing, a file or a link.

// Outside reports whether a path without links lies outside a caller's folders. It is nil for
// a caller that has the whole host.
type Outside func(path string) bool

// ResolveWithin is Resolve for a path that stays within the caller's folders. If the path leads
// out of them, it returns that as it was written, only absolute, and no error.
func (c Client) ResolveWithin(path string, outside Outside) (resolved string, isWithin bool, err error) {
	written, err := c.absolute(path)
	if err != nil {
		return "", false, err
	}
	if outside != nil && outside(farthestPoint(written)) {
		return written, false, nil
	}
	resolved, err = followLinks(written)
	// A link may have changed since the first look.
	if err == nil && outside != nil && outside(resolved) {
		return written, false, nil
	}
	return resolved, err == nil, err
}

// farthestPoint returns where a path leads, or else where the attempt to follow it ends.
func farthestPoint(path string) string {
	const maxLinks = 40
	for links := 0; links < maxLinks; {
		resolved, err := followLinks(path)
		if err == nil {
			return resolved
		}
		folder := filepath.Dir(path)
		if folder == path {
			break
		}
		target, err := os.Readlink(path)
		if err != nil {
			path = folder
			continue
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(farthestPoint(folder), target)
		}
		path = filepath.Clean(target)
		links++
	}
	return "/" // The links form a loop, which may pass through any folder.
}
