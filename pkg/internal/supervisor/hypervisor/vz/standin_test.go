//go:build linux && vzstub

package vz

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/apple/standin/framework"
)

// TestMain gives the tests that make no Mac of their own a default one.
func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "mac-")
	if err = errors.Join(err, os.Setenv(framework.Env, dir)); err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	m.Run()
}

// mac is a pretended Mac with nothing running.
type mac struct {
	framework.Mac
	*testing.T
	dir string
}

func newMac(t *testing.T, change func(*framework.Settings)) mac {
	m := mac{Mac: framework.Mac(t.TempDir()), T: t, dir: t.TempDir()}
	t.Setenv(framework.Env, string(m.Mac))
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	if change != nil {
		m.Change(change)
	}
	return m
}

func (m mac) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

func (m mac) file(name string, content []byte) string {
	path := filepath.Join(m.dir, name)
	m.must(os.WriteFile(path, content, 0o600))
	return path
}

func (m mac) image(image framework.Image) string {
	text, err := json.Marshal(image)
	m.must(err)
	return m.file("image.ipsw", text)
}

// guest returns a machine in which nothing runs, which is all that most rules need.
func (m mac) guest(name string, boot vm.Boot) hypervisor.Spec {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, 0)
	m.must(err)
	spec := hypervisor.Spec{
		Name:     name,
		Hardware: vm.Hardware{OS: api.Linux, Arch: vm.HostArch, Boot: boot, CPUs: 2, MemoryMB: 512},
		Identity: vm.Identity{MAC: "02:00:00:00:00:01"},
		NVRAM:    filepath.Join(m.dir, name+".nvram"),
		Disks:    []hypervisor.Disk{{Path: m.file(name+".raw", make([]byte, 512))}},
		Frames:   os.NewFile(uintptr(fds[0]), "card"),
	}
	m.Cleanup(func() { _, _ = spec.Frames.Close(), syscall.Close(fds[1]) })
	if boot == vm.BootMacOS {
		spec.Hardware.OS, spec.Identity.Model = api.MacOS, framework.Image{Release: "13.6"}.Model()
		m.file(name+".nvram", nil)
	}
	spec.Identity.Machine, err = driver{}.NewMachineID(spec.Hardware.OS)
	m.must(err)
	return spec
}

func (m mac) start(spec hypervisor.Spec) *machine {
	m.Helper()
	started, err := New().Start(m.Context(), spec)
	m.must(err)
	m.Cleanup(func() { m.stop(started) })
	return started.(*machine)
}

func (m mac) stop(started hypervisor.Machine) {
	started.Kill()
	m.must(started.Wait())
}

// refuse returns the error of a start that must fail with the code and the words.
func (m mac) refuse(spec hypervisor.Spec, code api.Code, words string) error {
	m.Helper()
	started, err := New().Start(m.Context(), spec)
	if err == nil {
		m.stop(started)
	}
	m.expect(err, code, words)
	return err
}

func (m mac) expect(err error, code api.Code, words string) {
	m.Helper()
	if err == nil {
		m.Fatalf("no error, want %s with %q", code, words)
	}
	if got := errdefs.From(err); got.Code != code || !strings.Contains(got.Message+" "+got.Hint, words) {
		m.Fatalf("got %s: %s (%s), want %s with %q", got.Code, got.Message, got.Hint, code, words)
	}
}

// saved runs a machine, and returns the spec that restores it.
func (m mac) saved(spec hypervisor.Spec) hypervisor.Spec {
	m.Helper()
	source := m.start(spec)
	spec.Restore = &hypervisor.SavedMemory{State: filepath.Join(m.TempDir(), "state")}
	m.must(source.Pause(context.Background()))
	m.must(source.Save(m.Context(), hypervisor.SaveTarget{State: spec.Restore.State}))
	m.stop(source)
	return spec
}
