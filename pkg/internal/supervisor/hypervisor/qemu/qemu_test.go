//go:build linux

package qemu

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/ram"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/drivertest"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func emulator() hypervisor.Driver { return New("tcg", config.TransportAuto) }

func TestConformance(t *testing.T) {
	newDriver := func() hypervisor.Driver { return New(rig.AccelSetting(), config.TransportAuto) }
	drivertest.Run(t, newDriver, drivertest.Bootable(t, vm.HostArch))
}

// firmwareOnly is a machine with nothing to boot.
func firmwareOnly(dir string, arch api.Arch) hypervisor.Spec {
	return hypervisor.Spec{
		Name:     "test",
		Hardware: vm.Hardware{OS: api.OtherOS, Arch: arch, Boot: vm.BootEFI, CPUs: 1, MemoryMB: 256},
		NVRAM:    filepath.Join(dir, "nv,ram"),
	}
}

func startMachine(t testing.TB, spec hypervisor.Spec) *machine {
	t.Helper()
	m, err := emulator().Start(t.Context(), spec)
	must(t, err)
	t.Cleanup(func() { m.Kill(); _ = m.Wait() })
	return m.(*machine)
}

// TestFirmware saves each architecture's firmware as it starts, takes its ISO
// out, and has the restored copy carry on to its search for a system.
func TestFirmware(t *testing.T) {
	for _, arch := range []api.Arch{api.AMD64, api.ARM64} {
		t.Run(string(arch), func(t *testing.T) {
			dir := t.TempDir()
			spec := firmwareOnly(dir, arch)
			spec.Hardware.Display, spec.ISO = vm.Display{Width: 800, Height: 600}, filepath.Join(dir, "a,b.iso")
			spec.Disks = []hypervisor.Disk{{Path: filepath.Join(dir, "blank.raw")}}
			must(t, os.WriteFile(spec.ISO, make([]byte, 1<<20), 0o600))
			must(t, os.WriteFile(spec.Disks[0].Path, make([]byte, 1<<20), 0o600))
			target := hypervisor.SaveTarget{
				State:       filepath.Join(dir, "state"),
				RAM:         ram.NewWriter(dir, int64(spec.Hardware.MemoryMB)<<20, nil, ram.Origin{}),
				OnSlowRoute: func(reason error) { t.Errorf("the save was not direct: %v", reason) },
			}

			m := startMachine(t, spec)
			if err := m.Save(t.Context(), target); !errdefs.Is(err, api.CodeWrongState) {
				t.Errorf("saving a running machine: %v", err)
			}
			must(t, m.Eject(t.Context()))
			must(t, m.Pause(t.Context()))
			must(t, m.Save(t.Context(), target))
			pages, err := target.RAM.Finish()
			must(t, err)
			saved := hypervisor.SavedMemory{State: target.State, RAM: filepath.Join(dir, pages.Image.Data)}
			m.Kill()
			must(t, m.Wait())

			console, log := io.Pipe()
			spec.ISO, spec.Restore, spec.Console = "", &saved, log
			startMachine(t, spec)
			defer console.Close()
			timeout := time.AfterFunc(3*time.Minute, func() { _ = log.Close() })
			defer timeout.Stop()
			for lines := bufio.NewScanner(console); !strings.Contains(lines.Text(), "BdsDxe"); {
				if !lines.Scan() {
					t.Fatal("the firmware never looked for a system")
				}
			}
		})
	}
}

func TestAMachineResumesAfterItsStreamIsRefused(t *testing.T) {
	m := startMachine(t, firmwareOnly(t.TempDir(), api.AMD64))
	for range 2 {
		must(t, m.Pause(t.Context()))
		err := m.migrate(t.Context(), func(stream io.Reader) error {
			return split(stream, io.Discard, putOnFullDisk, 256<<20)
		})
		if !errdefs.Is(err, api.CodeNoSpace) {
			t.Errorf("got %v", err)
		}
		must(t, m.Resume(t.Context()))
	}
}

func TestAStrangersSignalIsACrash(t *testing.T) {
	for signal, want := range map[syscall.Signal]string{
		syscall.SIGKILL: "killed",
		syscall.SIGTERM: "terminating on signal 15",
	} {
		m := startMachine(t, firmwareOnly(t.TempDir(), api.AMD64))
		must(t, m.process.cmd.Process.Signal(signal))
		if err := m.Wait(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("after %v: %v", signal, err)
		}
		if m.Pause(t.Context()) == nil {
			t.Error("paused a machine that has ended")
		}
	}
}

// TestQEMUDiesWithItsParent runs a second time as that parent.
func TestQEMUDiesWithItsParent(t *testing.T) {
	const variable = "MIRAGE_TEST_PARENT_DIR"
	if dir := os.Getenv(variable); dir != "" {
		spec := firmwareOnly(dir, api.AMD64)
		var err error
		spec.Lock, err = hostfs.TryLock(filepath.Join(dir, "lock"))
		must(t, err)
		m := startMachine(t, spec)
		must(t, spec.Lock.Close())
		fmt.Println("started")
		t.Fatal(m.Wait())
	}
	dir := t.TempDir()
	parent := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	parent.Env = append(os.Environ(), variable+"="+dir)
	output, err := parent.StdoutPipe()
	must(t, err)
	must(t, parent.Start())
	line, _ := bufio.NewReader(output).ReadString('\n')
	if line != "started\n" || !hostfs.Held(filepath.Join(dir, "lock")) {
		t.Errorf("the parent says %q, and QEMU does not hold the lock", line)
	}
	must(t, parent.Process.Kill())
	_ = parent.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	lock, err := hostfs.Lock(ctx, filepath.Join(dir, "lock"))
	must(t, err)
	must(t, lock.Close())
}
