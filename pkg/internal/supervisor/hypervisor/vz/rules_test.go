//go:build linux && vzstub

package vz

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/macos/account"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/apple/standin/framework"
)

func TestTwoMacGuests(t *testing.T) {
	m := newMac(t, nil)
	first, third := m.start(m.guest("first", vm.BootMacOS)), m.guest("third", vm.BootMacOS)
	m.start(m.guest("second", vm.BootMacOS))
	m.start(m.guest("linux", vm.BootEFI))
	if err := m.refuse(third, api.CodeLimitExceeded, "first and second hold the slots"); !errdefs.From(err).Retryable {
		t.Error("the limit does not invite a retry")
	}
	m.stop(first)

	otherApp, err := hostfs.TryLock(filepath.Join(string(m.Mac), "slot-1"))
	m.must(err)
	m.refuse(third, api.CodeLimitExceeded, "second holds one slot and another app the other")
	m.must(otherApp.Close())
	m.start(third)
}

func TestALockedKeychain(t *testing.T) {
	m := newMac(t, func(s *framework.Settings) { s.KeychainLocked = true })
	m.refuse(m.guest("vm", vm.BootMacOS), api.CodeDenied, "security unlock-keychain")
	_, err := driver{}.Install(t.Context(), m.installation(m.image(framework.Image{Release: "26.0"})))
	m.expect(err, api.CodeDenied, "security unlock-keychain")

	// It is not blamed for the internal errors of what does not need it.
	internal := framework.Fail(1, "Internal Virtualization error.")
	m.expect(explain(internal), api.CodeBootFailed, "system log")
	m.expect(explainStart(internal, thisHost(), vm.Hardware{Boot: vm.BootEFI}), api.CodeBootFailed, "system log")
	m.Change(func(s *framework.Settings) { s.Release = "14.7" })
	m.expect(explainStart(internal, thisHost(), vm.Hardware{Boot: vm.BootMacOS}), api.CodeBootFailed, "system log")
}

func TestARestoreNeedsTheSameMachine(t *testing.T) {
	m := newMac(t, nil)
	saved := m.saved(m.guest("vm", vm.BootEFI))
	for what, change := range map[string]func(*hypervisor.Spec){
		"identifier": func(s *hypervisor.Spec) { s.Identity.Machine = framework.NewIdentifier() },
		"MAC":        func(s *hypervisor.Spec) { s.Identity.MAC = "02:00:00:00:00:02" },
		"memory":     func(s *hypervisor.Spec) { s.Hardware.MemoryMB *= 2 },
		"devices":    func(s *hypervisor.Spec) { s.Hardware.Extras.Clipboard = true },
	} {
		spec := saved
		change(&spec)
		err := m.refuse(spec, api.CodeBootFailed, "The disk is intact")
		if !errors.Is(err, hypervisor.ErrRestore) || errors.Is(err, hypervisor.ErrRestoreLater) {
			t.Errorf("another %s: %v", what, err)
		}
	}
	// Paths may change, and Linux guests of one identity run side by side.
	fork := m.guest("fork", vm.BootEFI)
	fork.Identity, fork.Restore = saved.Identity, saved.Restore
	m.start(saved)
	m.start(fork)
}

// The first release gave a macOS guest with VNC the same devices as one without.
func TestAMemoryWithoutUSBInputIsRestoredWithVNC(t *testing.T) {
	m := newMac(t, nil)
	saved := m.saved(m.guest("vm", vm.BootMacOS))
	saved.Hardware.Extras.VNC = true
	if inputs := m.start(saved).plan.Inputs; len(inputs) != 1 {
		t.Errorf("it has the inputs %v", inputs)
	}
}

func TestAMacForkDoesNotRunBesideItsSource(t *testing.T) {
	m := newMac(t, nil)
	saved, fork := m.saved(m.guest("source", vm.BootMacOS)), m.guest("fork", vm.BootMacOS)
	fork.Identity, fork.Restore = saved.Identity, saved.Restore
	source := m.start(saved)
	if err := m.refuse(fork, api.CodeWrongState, "cannot run beside"); !errors.Is(err, hypervisor.ErrRestoreLater) {
		t.Errorf("got %v, want ErrRestoreLater", err)
	}
	cold := fork
	cold.Restore = nil
	if err := m.refuse(cold, api.CodeWrongState, "cannot run beside"); !errors.Is(err, hypervisor.ErrIdentityInUse) {
		t.Errorf("got %v, want ErrIdentityInUse", err)
	}
	cold.Identity.MAC = "02:00:00:00:00:02"
	m.stop(m.start(cold)) // the machine identifier alone is no obstacle
	m.stop(source)
	m.start(fork)
}

func TestALockedScreenPasses(t *testing.T) {
	m := newMac(t, nil)
	saved, running := m.saved(m.guest("saved", vm.BootMacOS)), m.start(m.guest("running", vm.BootMacOS))

	m.Change(func(s *framework.Settings) { s.ScreenLocked = true })
	if err := m.refuse(saved, api.CodeUnavailable, "Unlock the screen"); !errors.Is(err, hypervisor.ErrRestoreLater) {
		t.Errorf("got %v, want ErrRestoreLater", err)
	}
	m.must(running.Pause(t.Context()))
	target := hypervisor.SaveTarget{State: filepath.Join(m.dir, "state")}
	m.expect(running.Save(t.Context(), target), api.CodeUnavailable, "screen is locked")
	m.must(running.Resume(t.Context()))

	m.Change(func(s *framework.Settings) { s.ScreenLocked = false })
	m.start(saved)
}

func TestSavesThatCannotWork(t *testing.T) {
	m := newMac(t, nil)
	to := hypervisor.SaveTarget{State: filepath.Join(m.dir, "state")}
	m.expect(m.start(m.guest("unpaused", vm.BootEFI)).Save(t.Context(), to), api.CodeWrongState, "transition")

	loud := m.guest("loud", vm.BootEFI)
	loud.Hardware.Extras.Audio = true
	m.expect(m.start(loud).Save(t.Context(), to), api.CodeUnsupported, "sound device")

	saved := m.saved(m.guest("old", vm.BootEFI))
	m.Change(func(s *framework.Settings) { s.Release = "13.6" })
	if err := m.refuse(saved, api.CodeUnsupported, "needs macOS 14"); !errors.Is(err, hypervisor.ErrRestore) {
		t.Errorf("got %v, want ErrRestore", err)
	}
}

func TestADiskThatIsStillLockedIsWaitedFor(t *testing.T) {
	m := newMac(t, nil)
	spec := m.guest("vm", vm.BootMacOS)
	lock, err := hostfs.TryLock(spec.Disks[0].Path)
	m.must(err)
	time.AfterFunc(100*time.Millisecond, func() { _ = lock.Close() })
	m.start(spec)
	if starts := m.Notes("start"); len(starts) != 1 {
		t.Errorf("started %q", starts)
	}
}

func TestASilentVsockEndsWithItsContext(t *testing.T) {
	m := newMac(t, nil)
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	conn, err := m.start(m.guest("vm", vm.BootEFI)).Line().Vsock(ctx)
	if m.expect(err, api.CodeAgentUnreachable, "does not listen"); conn != nil {
		t.Errorf("a connection comes with the error: %#v", conn)
	}
}

func TestVNCIsOptIn(t *testing.T) {
	m := newMac(t, nil)
	dial := func(name string, optIn bool) (string, error) {
		spec := m.guest(name, vm.BootEFI)
		spec.Hardware.Display, spec.Hardware.Extras.VNC = vm.Display{Width: 800, Height: 600}, optIn
		conn, password, err := m.start(spec).DialScreen(t.Context())
		if err == nil {
			err = conn.Close()
		}
		return password, err
	}
	_, err := dial("closed", false)
	m.expect(err, api.CodeUnsupported, "`mirage set closed --vnc`")
	one, errOne := dial("one", true)
	two, errTwo := dial("two", true)
	if m.must(errors.Join(errOne, errTwo)); len(one) != 8 || one == two {
		t.Errorf("the passwords are %q and %q", one, two)
	}
	m.Change(func(s *framework.Settings) { s.NoVNC = true })
	_, err = dial("updated", true)
	m.expect(err, api.CodeUnsupported, "has no _VZVNCServer")
}

func TestProvisioning(t *testing.T) {
	m := newMac(t, nil)
	spec := m.guest("vm", vm.BootMacOS)
	spec.Account = &account.Account{Name: "root", Password: "secret"}
	m.refuse(spec, api.CodeUnsupported, "has no VZMacGuestProvisioningOptions")
	m.Change(func(s *framework.Settings) { s.Release = "27.0" })
	m.refuse(spec, api.CodeInvalidArgument, "The user name is not valid")
	spec.Account.Name = "admin"
	m.start(spec)
	if got := m.Notes("account"); !slices.Equal(got, []string{"admin:secret with Remote Login"}) {
		t.Errorf("provisioned %q", got)
	}
}

func (m mac) installation(image string) hypervisor.Installation {
	return hypervisor.Installation{
		Name: "new", Image: image, Disk: filepath.Join(m.dir, "new.raw"), NVRAM: filepath.Join(m.dir, "new.nvram"),
		Hardware: vm.Hardware{
			OS:       api.MacOS,
			Arch:     vm.HostArch,
			Boot:     vm.BootMacOS,
			CPUs:     framework.ImageCPUs,
			MemoryMB: framework.ImageMemory >> 20,
			DiskMB:   64,
		},
	}
}

func TestInstallRefusesTooSmallAMachine(t *testing.T) {
	m := newMac(t, nil)
	enough := m.installation(m.image(framework.Image{Release: "26.0"}))
	fewCPUs, littleMemory := enough, enough
	fewCPUs.Hardware.CPUs, littleMemory.Hardware.MemoryMB = 1, 128
	for _, job := range []hypervisor.Installation{fewCPUs, littleMemory} {
		_, err := driver{}.Install(t.Context(), job)
		m.expect(err, api.CodeInvalidArgument, "--cpus 2 (cpus) and --memory 256 (memory_mb)")
	}
}

func TestInstall(t *testing.T) {
	m := newMac(t, func(s *framework.Settings) { s.Release = "27.1" })
	job := m.installation(filepath.Join(m.dir, "link.ipsw"))
	m.must(os.Symlink(m.image(framework.Image{Release: "27.0"}), job.Image))
	var last progress.Event
	installed, err := driver{}.Install(progress.With(t.Context(), func(event progress.Event) { last = event }), job)
	m.must(err)
	if !installed.Provisionable {
		t.Errorf("installed %+v", installed)
	}
	ran := m.Notes("install")
	if !strings.Contains(ran[0], "4 CPUs") || last.Step != "Installing macOS 27.0" || last.Done != last.Total {
		t.Errorf("ran %q, and last reported %+v", ran, last)
	}

	spec := m.guest("other", vm.BootMacOS)
	spec.Disks[0].Path = job.Disk
	spec.NVRAM = job.NVRAM
	spec.Identity.Machine = installed.Machine
	spec.Identity.Model = installed.Model
	m.start(spec)
	_, err = driver{}.Install(t.Context(), job)
	m.expect(err, api.CodeAlreadyExists, "in the way")
	if info, err := os.Stat(job.Disk); err != nil || info.Size() != 64<<20 {
		t.Errorf("the installed disk: %v, %v", info, err)
	}
}

func TestAFailedInstallLeavesNothing(t *testing.T) {
	for _, c := range []struct {
		image framework.Image
		code  api.Code
		words string
	}{
		{framework.Image{}, api.CodeInvalidArgument, "not a macOS restore image"},
		{framework.Image{Release: "28.0"}, api.CodeUnsupported, "too old for the restore image"},
		{framework.Image{Release: "26.0", Endless: true}, api.CodeCancelled, ""},
	} {
		m := newMac(t, nil)
		job := m.installation(m.image(c.image))
		ctx, cancel := context.WithCancel(t.Context())
		_, err := driver{}.Install(progress.With(ctx, func(event progress.Event) {
			if event.Done > 0 {
				cancel()
			}
		}), job)
		cancel()
		m.expect(err, c.code, c.words)
		if left, _ := filepath.Glob(filepath.Join(m.dir, "new.*")); len(left) > 0 || len(macGuests()) > 0 {
			t.Errorf("%s left %q, and the slots to %q", c.code, left, macGuests())
		}
	}
}
