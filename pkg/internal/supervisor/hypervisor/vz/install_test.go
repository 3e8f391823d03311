//go:build linux && vzstub

package vz

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/apple/standin/framework"
)

func TestANewerPointReleaseIsExplained(t *testing.T) {
	m := newMac(t, func(s *framework.Settings) { s.Release = "26.5.2" })
	var warning string
	ctx := progress.With(t.Context(), func(event progress.Event) { warning = event.Warning })
	_, err := driver{}.Install(ctx, m.installation(m.image(framework.Image{Release: "26.10.0"})))
	m.expect(err, api.CodeUnsupported, "macOS 26.10.0 is newer than this Mac's 26.5.2")
	if !strings.Contains(warning, "26.10.0") {
		t.Errorf("the installation began with the warning %q", warning)
	}
}

func TestOtherFailuresAreNotBlamedOnTheRelease(t *testing.T) {
	m := newMac(t, func(s *framework.Settings) { s.Release = "26.5" })
	_, err := driver{}.Install(t.Context(), m.installation(m.image(framework.Image{Release: "26.5.0", Fails: true})))
	m.expect(err, api.CodeBootFailed, "installing macOS 26.5.0 on this Mac's 26.5 failed")
}

func TestTheInstalledGuestShutsDownByItself(t *testing.T) {
	m := newMac(t, nil)
	_, err := driver{}.Install(t.Context(), m.installation(m.image(framework.Image{Release: "26.0"})))
	m.must(err)
	if len(m.Notes("shutdown")) != 1 {
		t.Error("the guest's power was cut")
	}
}

func TestAnInstalledGuestThatStaysOnIsStopped(t *testing.T) {
	m := newMac(t, nil)
	m.must(m.start(m.guest("vm", vm.BootMacOS)).awaitShutdown(t.Context(), time.Millisecond))
	if running := macGuests(); len(running) > 0 {
		t.Errorf("%q still runs", running)
	}
}

func TestAnImageOfAnotherNameIsInstalled(t *testing.T) {
	m := newMac(t, nil)
	image := filepath.Join(t.TempDir(), "download.bin")
	m.must(os.Rename(m.image(framework.Image{Release: "26.0"}), image))
	// The VM's folder may be behind a symbolic link, on which the framework fails too.
	folder := filepath.Join(t.TempDir(), "link")
	m.must(os.Symlink(m.dir, folder))
	job := m.installation(image)
	job.Disk = filepath.Join(folder, "new.raw")

	_, err := driver{}.Install(t.Context(), job)
	m.must(err)
	if left, _ := os.ReadDir(m.dir); len(left) != 2 {
		t.Errorf("want the disk and the NVRAM alone, and found %v", left)
	}
}
