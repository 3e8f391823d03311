// Package programs finds the other programs of this installation, and knows its
// version.
package programs

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const module = "github.com/mirage/mirage"

// version is set by the Makefile.
var version string

// Version names this build.
func Version() string {
	if version != "" {
		return version
	}
	info, ok := debug.ReadBuildInfo()
	if ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "dev"
}

// Supervisor returns the path of mirage-supervisor.
func Supervisor() (string, error) {
	if path := find("mirage-supervisor"); path != "" {
		return path, nil
	}
	// The agent must not need a C library, and Apple's framework needs cgo.
	install := "CGO_ENABLED=0 go install " + installTarget("...")
	if runtime.GOOS == "darwin" {
		install = "go install " + installTarget("...")
	}
	return "", errMissing("mirage-supervisor", install)
}

// Guest returns the path of the agent for a kind of guest.
func Guest(system api.OS, arch api.Arch) (string, error) {
	goos := vm.SystemOf(system).AgentGOOS
	if goos == "" {
		return "", errdefs.New(api.CodeUnsupported, "Mirage has no agent for this system")
	}
	name := fmt.Sprintf("mirage-guest-%s-%s", goos, arch)
	// `go install` puts a cross-compiled program in a folder named for its target.
	candidates := []string{name, fmt.Sprintf("%s_%s/mirage-guest", goos, arch)}
	if goos == runtime.GOOS && arch == vm.HostArch {
		candidates = append(candidates, "mirage-guest")
	}
	install := fmt.Sprintf("CGO_ENABLED=0 GOOS=%s GOARCH=%s go install %s",
		goos, arch, installTarget("mirage-guest"))
	path := find(candidates...)
	if path == "" {
		return "", errMissing(name, install)
	}
	if goos == "linux" && !isStatic(path) {
		return "", errdefs.New(api.CodeMissingDependency,
			"%s needs a C library, which a guest may not have", path).
			WithHint("Build it again with `%s`.", install)
	}
	return path, nil
}

// find looks beside the running program, then in ../libexec/mirage.
func find(names ...string) string {
	if startPath == "" {
		return ""
	}
	programDir := filepath.Dir(startPath)
	for _, dir := range []string{programDir, filepath.Join(programDir, "../libexec/mirage")} {
		for _, name := range names {
			path := filepath.Join(dir, name)
			if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
				return path
			}
		}
	}
	return ""
}

// installTarget returns the argument with which `go install` builds a command of this release.
func installTarget(command string) string {
	release := Version()
	if release == "dev" {
		release = "latest"
	}
	return module + "/cmd/" + command + "@" + release
}

func errMissing(name, install string) error {
	if replaced() {
		return errReplaced()
	}
	return errdefs.New(api.CodeMissingDependency, "%s is not installed beside mirage", name).
		WithHint("Run `%s`, or `make install` in a checkout.", install)
}
