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
		for _, mount := range v.Config.Mounts {
			if v.Status.State.Live() && !mount.ReadOnly && hostfs.Within(filepath.Dir(path), mount.Host) {
				return errdefs.New(api.CodeDenied, "a running VM can write %s, so it could turn %s into a link to anywhere", mount.Host, path).
					WithHint("Reach the file through that mount, make the mount read-only, or stop that VM first.")
			}
		}
	}
	if now, err := (op.Client{}).Resolve(path); err != nil || now != path {
		return errdefs.New(api.CodeDenied, "a link has appeared in the path %s since it was allowed", path).WithHint("Call again, to have the new path judged.")
	}
	return nil
}
