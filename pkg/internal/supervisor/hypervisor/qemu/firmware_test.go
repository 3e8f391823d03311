//go:build linux

package qemu

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

const descriptorDir = "/usr/share/qemu/firmware/"

// describe returns a descriptor of the x86-64 firmware in /NAME.code and /NAME.vars.
func describe(name, format, feature string) string {
	return fmt.Sprintf(`{"interface-types": ["uefi"], "features": [%q],
		"targets": [{"architecture": "x86_64", "machines": ["pc-i440fx-*", "pc-q35-*"]}],
		"mapping": {"executable": {"filename": "/%[2]s.code", "format": %[3]q},
			"nvram-template": {"filename": "/%[2]s.vars", "format": %[3]q}}}`,
		feature, name, format)
}

func efiSpec(nvram string) hypervisor.Spec {
	spec := firmwareOnly("", api.AMD64)
	spec.NVRAM = nvram
	return spec
}

func TestFirmwareIsPlainAndFitsTheVariables(t *testing.T) {
	host := fakeHost(t, map[string]string{
		"/bin/qemu-system-x86_64": "",
		descriptorDir + "10.json": "{",
		descriptorDir + "20.json": describe("secure", "raw", "enrolled-keys"),
		descriptorDir + "30.json": describe("small", "qcow2", ""),
		descriptorDir + "35.json": describe("small", "vmdk", ""),
		descriptorDir + "40.json": describe("absent", "raw", ""),
		descriptorDir + "45.json": describe("secure", "raw", "secure-boot"),
		descriptorDir + "50.json": describe("large", "raw", "acpi-s3"),
		descriptorDir + "60.json": describe("small", "raw", ""),
		"/secure.code":            "", "/secure.vars": "1234",
		"/large.code": "", "/large.vars": "1234",
		"/small.code": "", "/small.vars": "12",
		"/old": "ab", "/alien": "abc",
	})
	d := fakeDriver("tcg", host)
	for nvram, want := range map[string]string{"/new": "/large.code", "/old": "/small.code", "/alien": "/large.code"} {
		if p, _, err := plan(t, d, efiSpec(host.path(nvram))); p.firmware.code.Filename != host.path(want) {
			t.Errorf("%s: got %v, %v, want %s", nvram, p.firmware, err, want)
		}
	}

	t.Run("a memory keeps firmware that is no longer the first choice", func(t *testing.T) {
		plain := host.path(descriptorDir + "50.json")
		must(t, os.Rename(plain, host.path("/aside")))
		addFiles(t, host, map[string]string{"/saved": "abcd"})
		spec := efiSpec(host.path("/saved"))
		_, saved, err := plan(t, d, spec)
		must(t, err)
		must(t, os.Rename(host.path("/aside"), plain))
		spec.Restore = &hypervisor.SavedMemory{Fingerprint: saved.Fingerprint}
		if p, _, err := plan(t, d, spec); p.firmware.code.Filename != host.path("/secure.code") {
			t.Errorf("got %v, %v", p.firmware, err)
		}
	})
}

func TestFirmwareBesideALinkedQEMU(t *testing.T) {
	host := fakeHost(t, map[string]string{
		"/nix/qemu/bin/qemu-system-x86_64":      "",
		"/nix/qemu/share/qemu/firmware/60.json": describe("edk2", "raw", ""),
		"/edk2.code":                            "", "/edk2.vars": "", "/bin/other": "",
	})
	must(t, os.Symlink(host.path("/nix/qemu/bin/qemu-system-x86_64"), host.path("/bin/qemu-system-x86_64")))
	_, err := fakeDriver("tcg", host).Probe(t.Context(), efiSpec("").Hardware)
	must(t, err)
}

// TestAVMFromAnotherHost runs the real QEMU on this host's firmware, packed as Fedora packs it.
func TestAVMFromAnotherHost(t *testing.T) {
	installed, err := emulator().(driver).survey(efiSpec("").Hardware)
	must(t, err)
	original := installed.firmwares[0]
	host := hostFiles(t.TempDir())
	const foreign = "variables of other firmware"
	addFiles(t, host, map[string]string{
		descriptorDir + "50.json": describe("packed", "qcow2", ""),
		"/vm/nvram":               foreign,
	})
	for from, to := range map[string]string{
		original.code.Filename: "/packed.code",
		original.vars.Filename: "/packed.vars",
	} {
		convert := exec.CommandContext(t.Context(),
			"qemu-img", "convert", "-O", "qcow2", "-o", "cluster_size=4096", from, host.path(to))
		must(t, convert.Run())
	}
	// Away from its own folder, QEMU leads to no other firmware.
	wrapper := "#!/bin/sh\nexec " + installed.program.binary + ` "$@"`
	addFiles(t, host, map[string]string{"/bin/qemu-system-x86_64": wrapper})
	t.Setenv("PATH", host.path("/bin"))
	d, spec := fakeDriver("tcg", host), efiSpec(host.path("/vm/nvram"))
	wantUntouched := func(after string) {
		t.Helper()
		files, _ := os.ReadDir(host.path("/vm"))
		if len(files) != 1 || host.read("/vm/nvram") != foreign {
			t.Errorf("after %s the variables have changed, in %v", after, files)
		}
	}

	restore := spec
	restore.Restore = &hypervisor.SavedMemory{}
	_, err = d.Start(t.Context(), restore)
	if !errors.Is(err, hypervisor.ErrRestore) || !strings.Contains(err.Error(), "variable store") {
		t.Errorf("a restore: %v", err)
	}
	wantUntouched("a restore")

	broken := spec
	broken.Disks = []hypervisor.Disk{{Path: host.path("/absent")}}
	if _, err := d.Start(t.Context(), broken); err == nil {
		t.Fatal("started without its disk")
	}
	wantUntouched("a failed start")

	m, err := d.Start(t.Context(), spec)
	must(t, err)
	m.Kill()
	must(t, m.Wait())
	kept, _ := filepath.Glob(spec.NVRAM + ".*")
	said := strings.Join(m.(hypervisor.Reporter).Report().Notices, " ")
	if len(kept) != 1 || !strings.Contains(said, filepath.Base(kept[0])) || hostFiles("/").read(kept[0]) != foreign {
		t.Errorf("kept %q, and said %q", kept, said)
	}

	// The firmware may have written to the store by now, so look at one that it has not seen.
	p, _, err := plan(t, d, spec)
	must(t, err)
	_, err = p.firmware.prepareVariables(host.path("/fresh"))
	must(t, err)
	got, err := os.ReadFile(host.path("/fresh"))
	must(t, err)
	want, err := os.ReadFile(original.vars.Filename)
	must(t, err)
	if !bytes.Equal(got, want) {
		t.Error("a new variable store is not the template in raw form")
	}
}
