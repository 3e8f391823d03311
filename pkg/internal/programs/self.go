package programs

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// An upgrade can replace or delete the programs under a server that runs for days, so this
// notes at the start where the running one was.
var startPath, startFile = locateSelf()

func locateSelf() (string, fs.FileInfo) {
	path, err := os.Executable()
	if err != nil {
		return "", nil
	}
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	if runtime.GOOS == "linux" {
		info, _ := os.Stat(procSelf)
		return path, info
	}
	info, _ := os.Stat(path)
	return path, info
}

// procSelf is the running program on Linux, even once its file is deleted.
const procSelf = "/proc/self/exe"

// replaced reports whether the running program is no longer where it started from.
func replaced() bool {
	info, err := os.Stat(startPath)
	return err != nil || !os.SameFile(info, startFile)
}

// Self returns a command that runs this very program again, and never the release that has
// taken its place. The command has no context, since it is for processes that outlive a call.
func Self(args ...string) (*exec.Cmd, error) {
	cmd := exec.Command(startPath, args...) //nolint:noctx // see above
	if !replaced() {
		return cmd, nil
	}
	if runtime.GOOS != "linux" {
		return nil, errReplaced()
	}
	cmd.Path = procSelf
	return cmd, nil
}

func errReplaced() error {
	return errdefs.New(api.CodeMissingDependency,
		"Mirage was upgraded or removed in %s while this process ran", filepath.Dir(startPath)).
		WithHint("Restart the MCP server or the command. Running VMs are not affected.")
}
