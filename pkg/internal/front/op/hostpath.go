package op

import (
	"os"
	"regexp"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// CheckHostPath refuses a host path that reads as a place elsewhere, such as NAME:PATH or
// a URL. It would otherwise make, or look for, a host folder with a colon in its name.
func (c Client) CheckHostPath(path string, outside Outside) error {
	place, rest, hasColon := strings.Cut(path, ":")
	if !hasColon || place == "" || strings.Contains(place, "/") {
		return nil
	}
	// Neither a time of day, as in backup-12:30.mirage, nor a file that exists is a mistake.
	if rest != "" && rest[0] != '/' {
		if timeOfDay.MatchString(path) || c.canFind(path, outside) {
			return nil
		}
	}
	const format = "%.200q reads as a place on another machine, where a path on the host is needed"
	return errdefs.New(api.CodeInvalidArgument, format, path).
		WithHint("`mirage cp` (file_copy) copies a VM's file to the host, or to another VM. "+
			"If this is a host path, write it as %.200q.", "./"+path)
}

// canFind reports whether a path exists in the caller's folders.
func (c Client) canFind(path string, outside Outside) bool {
	resolved, isWithin, _ := c.ResolveWithin(path, outside)
	if !isWithin {
		return false
	}
	_, err := os.Lstat(resolved)
	return err == nil
}

// timeOfDay matches a path whose first colon lies between an hour and its minutes.
var timeOfDay = regexp.MustCompile(`^[^:]*\d:[0-5]\d(\D|$)`)
