package machinetest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/services"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/control"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/disk"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/fake"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

// nowhere is an address where nothing listens, so a test that tries to download fails at once.
const nowhere = "http://127.0.0.1:1"

// settings keep guests and downloads off the network.
const settings = `network = "none"
mirror = "` + nowhere + `"
`

const diskMB = 64

// Main runs the tests of a package that uses New. Call it from TestMain. The test's own
// program plays the supervisor and the guest, so -race covers those too.
func Main(m *testing.M) {
	fake.RunGuestIfAsked()
	var err error
	switch {
	case control.Spawned():
		err = supervisor.Serve(fake.Driver{})
	case len(os.Args) == 2 && os.Args[1] == control.ProbeArgument:
		err = control.AnswerProbe(fake.Driver{}, os.Stdin, os.Stdout)
	default:
		err = runTests(m)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

// runTests installs this program beside itself as the supervisor, where a front looks for one.
func runTests(m *testing.M) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	link := filepath.Join(filepath.Dir(self), "mirage-supervisor")
	if err := os.Symlink(self, link); err != nil {
		return err
	}
	defer os.Remove(link)
	if m.Run() != 0 {
		return errors.New("tests failed")
	}
	return nil
}

// New returns the services of an empty home whose default image runs on the fake driver. It
// sets MIRAGE_HOME for the test, so operations that open the home themselves find it too.
func New(t *testing.T) *services.Services {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "home")
	t.Setenv("MIRAGE_HOME", dir)
	t.Setenv("MIRAGE_CACHE", "")
	t.Setenv("MIRAGE_LOG_DIR", "")
	t.Setenv("MIRAGE_REGISTRY_MIRROR", nowhere)
	rig.Must(t, os.Mkdir(dir, 0o700))
	rig.Must(t, os.WriteFile(filepath.Join(dir, "config.toml"), []byte(settings), 0o600))
	svc, err := services.Open(services.Options{})
	rig.Must(t, err)
	_, err = svc.Home.Images().Ensure(t.Context(), images.Default, "", writeImage)
	rig.Must(t, err)
	t.Cleanup(func() { cleanUp(t, svc) })
	return svc
}

// writeImage gives the image a kernel of its own, which the fake driver never reads, so
// that Mirage does not download one.
func writeImage(stage *store.Stage) (store.Frozen, error) {
	image := store.Frozen{Origin: "fake"}
	image.Files = vm.Files{Disk: disk.NewRawName(), Kernel: "fake.kernel"}
	image.Config = vm.Config{
		Hardware: vm.Hardware{OS: api.Linux, Arch: vm.HostArch, Boot: vm.BootKernel, DiskMB: diskMB},
		Agent:    true,
		Process:  vm.Process{Env: []string{"PATH=/bin"}, Dir: "/root", Cmd: []string{"/bin/sh"}},
	}
	if err := os.WriteFile(stage.Path(image.Files.Kernel), nil, 0o600); err != nil {
		return image, err
	}
	return image, fake.WriteEmptyDisk(stage.Path(image.Files.Disk), diskMB)
}

// cleanUp ends the test's VMs, and fails it for a data race in any supervisor or guest.
func cleanUp(t *testing.T, svc *services.Services) {
	for _, v := range svc.Home.List() {
		if v.Status.State.Live() {
			if _, err := svc.VMs.Stop(context.Background(), v, true); err != nil {
				t.Errorf("stopping %s: %v", v.Name, err)
			}
		}
	}
	for _, path := range rig.Glob(t, filepath.Join(svc.Home.LogDir, "*", "*.log")) {
		log, _ := os.ReadFile(path)
		if _, report, found := bytes.Cut(log, []byte("WARNING: DATA RACE")); found {
			t.Errorf("a data race in %s:%s", path, report)
		}
	}
}

// Create makes a VM from an image, a VM or VM@SNAPSHOT. The empty source is the default image.
func Create(t *testing.T, svc *services.Services, source, name string) *store.VM {
	t.Helper()
	found, err := svc.Blueprints.FindSource(source, "", svc.Home.Find)
	rig.Must(t, err)
	made, err := svc.Creator.FromSource(t.Context(), blueprint.Blueprint{Source: found}, store.Lifetime{}, name)
	rig.Must(t, err)
	return made.VMs[0]
}

// Running makes a VM from the default image, and starts it.
func Running(t *testing.T, svc *services.Services, name string) *store.VM {
	t.Helper()
	v := Create(t, svc, "", name)
	rig.Must(t, svc.VMs.Start(t.Context(), v, machine.StartOptions{}))
	return v
}

// Sh runs a shell line that must succeed, and returns its output without the last newline.
func Sh(t *testing.T, svc *services.Services, v *store.VM, line string) string {
	t.Helper()
	rig.Must(t, v.Reload())
	guest, err := svc.VMs.Connect(t.Context(), v)
	rig.Must(t, err)
	defer guest.Close()
	var stdout, stderr bytes.Buffer
	stdio := agentclient.Stdio{Stdout: &stdout, Stderr: &stderr}
	exit, err := guest.Exec(t.Context(), wire.Exec{Command: line}, stdio)
	if err != nil || exit.Code != 0 {
		t.Fatalf("%s: %v, exit status %d: %s", line, err, exit.Code, &stderr)
	}
	return strings.TrimSuffix(stdout.String(), "\n")
}

// Freeze stops the VM's supervisor with SIGSTOP, until the test ends.
func Freeze(t *testing.T, v *store.VM) {
	t.Helper()
	rig.Freeze(t, v.Status.PID)
}
