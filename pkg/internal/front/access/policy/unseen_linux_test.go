package policy_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/tests/rig"
)

func TestARefusalIsTheSameWhateverLiesOutsideTheFolders(t *testing.T) {
	w := newWorld(t)
	machinetest.Create(t, w.host, "", "dev")
	outside := filepath.Join(filepath.Dir(w.project), "outside")
	rig.Must(t, os.Symlink(outside+"/x", w.project+"/link"))
	calls := map[string]string{
		"file_copy":    `{"name":"dev","direction":"in","guest_path":"/f","host_path":%q}`,
		"vm_configure": `{"name":"dev","mounts":["%s:/m"]}`,
		"vm_create":    `{"name":"new","workspace":"%s:/w"}`,
		"vm_import":    `{"path":%q}`,
	}
	told := map[string]string{}
	for _, script := range []string{
		"true", "touch x", "mkdir x; touch x/y", "touch secret; ln -s secret x", "ln -s secret x", "ln -s x x",
	} {
		rig.Must(t, os.RemoveAll(outside))
		rig.Must(t, os.Mkdir(outside, 0o700))
		shell := exec.CommandContext(t.Context(), "sh", "-ec", script)
		shell.Dir = outside
		rig.Must(t, shell.Run())
		for operation, args := range calls {
			for _, path := range []string{outside + "/x", outside + "/x/y", "link", "link/y", "a:b/../../outside/x"} {
				_, err := w.agent.try(operation, args, path)
				if err == nil {
					t.Fatalf("%s of %s is allowed", operation, path)
				}
				call := operation + " of " + path
				answer := fmt.Sprint(errdefs.From(err).Code, err, errdefs.From(err).Hint)
				if told[call] == "" {
					told[call] = answer
				}
				rig.Equal(t, call+" after "+script, answer, told[call])
			}
		}
	}
	rig.Contains(t, told["file_copy of link"], string(api.CodeDenied), "reading "+w.project+"/link on the host")

	// Within its folders it is told what is wrong, and a link may lead there from elsewhere.
	rig.Must(t, os.Symlink("gone", w.project+"/dangling"))
	w.agent.refused(api.CodeNotFound, "file_copy", calls["file_copy"], "dangling")
	w.write("file", "")
	w.agent.refused(api.CodeInvalidArgument, "file_copy", calls["file_copy"], "file/below")
	rig.Must(t, os.Symlink(w.project, outside+"/project"))
	w.agent.do("vm_configure", calls["vm_configure"], outside+"/project")
}
