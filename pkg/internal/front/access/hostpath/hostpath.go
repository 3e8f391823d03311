// Package hostpath keeps a guest from redirecting a host path that a call has been allowed.
package hostpath

import (
	"path/filepath"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// CheckSteady refuses a resolved path that has gained a link, or could gain one
// before it is opened: one under a folder that a running guest can write.
func CheckSteady(home store.Home, path string) error {
	for _, v := range home.List() {
		if !v.Status.State.Live() {
			continue
		}
		for _, mount := range v.Config.Mounts {
			if !mount.ReadOnly && hostfs.Within(filepath.Dir(path), mount.Host) {
				const format = "a running VM can write %s, so it could turn %s into a link to anywhere"
				return errdefs.New(api.CodeDenied, format, mount.Host, path).
					WithHint("Reach the file through that mount, make the mount read-only, or stop that VM first.")
			}
		}
	}
	resolved, err := op.Client{}.Resolve(path)
	if err != nil || resolved != path {
		return errdefs.New(api.CodeDenied, "a link has appeared in the path %s since it was allowed", path).
			WithHint("Call again, to have the new path judged.")
	}
	return nil
}
