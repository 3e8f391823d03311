package ops_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/tests/rig"
	"github.com/mirage/mirage/tests/rig/tartimage"
)

func TestAVMThatIsToGetTheAgentTakesMountsAndForwards(t *testing.T) {
	machinetest.New(t)
	disk := filepath.Join(t.TempDir(), "disk")
	rig.Must(t, os.WriteFile(disk, make([]byte, 512), 0o600))
	folder := tartimage.VM{Config: tartimage.LinuxConfig(runtime.GOARCH), Disk: disk}.Folder(t, "debian")

	rig.Must(t, callLine(t, fmt.Sprintf(`vm_import {"path": %q, "mounts": [%q]}`, folder, t.TempDir()+":/src")))
	rig.Must(t, callLine(t, `vm_forward {"name": "debian", "guest_port": 22}`))
}
