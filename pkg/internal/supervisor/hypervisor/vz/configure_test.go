//go:build linux && vzstub

package vz

import (
	"cmp"
	"os"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/apple/standin/framework"
)

func TestConfiguration(t *testing.T) {
	const (
		size   = "2 CPUs, 512 MiB"
		card   = "socket card 02:00:00:00:00:01"
		kernel = "linux kernel initrd console=hvc0 quiet"
	)
	for _, c := range []struct {
		name, release string
		boot          vm.Boot
		change        func(mac, *hypervisor.Spec)
		want          []string
	}{
		{
			name: "an image", boot: vm.BootKernel,
			change: func(m mac, s *hypervisor.Spec) {
				s.Disks = append(s.Disks, hypervisor.Disk{Path: m.file("modules", nil), ReadOnly: true})
			},
			want: []string{
				kernel, "generic", size, "entropy", card, "console", "vsock",
				"virtio disk vm.raw cached+fsync", "virtio disk modules cached+fsync read-only",
			},
		},
		{
			name: "a run with every extra", boot: vm.BootKernel,
			change: func(_ mac, s *hypervisor.Spec) {
				s.Hardware.Extras = vm.Extras{
					Rosetta: true, Nested: true, Audio: true, Microphone: true, Clipboard: true,
				}
				s.Disks[0].Scratch = true
			},
			want: []string{
				kernel, "generic nested", size, "sound speaker microphone",
				"ports com.redhat.spice.0 clipboard", "entropy", card, "console",
				"virtiofs rosetta (Rosetta)", "vsock", "virtio disk vm.raw cached+none",
			},
		},
		{
			name: "an installer", boot: vm.BootEFI,
			change: func(m mac, s *hypervisor.Spec) {
				s.ISO, s.Hardware.Display = m.file("cd.iso", nil), vm.Display{Width: 1280, Height: 800}
			},
			want: []string{
				"efi vm.nvram", "generic", size, "entropy", "virtio graphics 1280x800",
				"usb keyboard", card, "usb pointer", "console", "vsock",
				"virtio disk vm.raw cached+fsync", "usb disk cd.iso cached+fsync read-only",
			},
		},
		{
			name: "macOS with folders", boot: vm.BootMacOS,
			change: func(m mac, s *hypervisor.Spec) {
				s.Shares = []vm.Mount{{Host: m.file("src", nil)}, {Host: m.file("docs", nil), ReadOnly: true}}
				s.Hardware.Extras.Audio = true
			},
			want: []string{
				"macos", "mac vm.nvram", size, "sound speaker", "mac graphics 1920x1200 at 80 ppi",
				"mac keyboard", card, "mac trackpad", "console",
				"virtiofs mirage0 src", "virtiofs mirage1 docs read-only", "vsock", "virtio disk vm.raw automatic+full",
			},
		},
		{
			name: "macOS with VNC", boot: vm.BootMacOS,
			change: func(_ mac, s *hypervisor.Spec) { s.Hardware.Extras.VNC = true },
			want: []string{
				"macos", "mac vm.nvram", size, "mac graphics 1920x1200 at 80 ppi", "usb keyboard", "mac keyboard", card,
				"usb pointer", "mac trackpad", "console", "vsock", "virtio disk vm.raw automatic+full",
			},
		},
		{
			name: "macOS on the oldest host", release: "13.6", boot: vm.BootMacOS,
			change: func(_ mac, s *hypervisor.Spec) { s.Hardware.Display = vm.Display{Width: 1024, Height: 768} },
			want: []string{
				"macos", "mac vm.nvram", size, "mac graphics 1024x768 at 80 ppi",
				"usb keyboard", card, "usb pointer", "console", "vsock",
				"virtio disk vm.raw automatic+full",
			},
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := newMac(t, func(s *framework.Settings) {
				s.Nested, s.RosettaInstalled, s.Release = true, true, cmp.Or(c.release, s.Release)
			})
			spec := m.guest("vm", c.boot)
			spec.Kernel = m.file("kernel", []byte(strings.Repeat("ARMd", 16)))
			spec.Initrd = m.file("initrd", nil)
			spec.Cmdline = "quiet"
			c.change(m, &spec)
			planned, err := thisHost().Make(spec)
			m.must(err)
			built, err := newMachine(thisHost(), planned)
			m.must(err)
			defer built.end(nil)
			got := strings.ReplaceAll(built.config.String(), m.dir+"/", "")
			if want := strings.Join(c.want, "; "); got != want {
				t.Errorf("got  %s\nwant %s", got, want)
			}
		})
	}
}

func TestRefusedSpecs(t *testing.T) {
	for _, c := range []struct {
		boot   vm.Boot
		change func(*hypervisor.Spec)
		code   api.Code
		words  string
	}{
		{vm.BootEFI, func(s *hypervisor.Spec) { s.Identity.Machine = nil }, api.CodeCorrupt, "machine identifier"},
		{
			vm.BootMacOS, func(s *hypervisor.Spec) { s.Identity.Model = []byte("noise") },
			api.CodeCorrupt, "hardware model",
		},
		{
			vm.BootMacOS, func(s *hypervisor.Spec) { s.Identity.Model = framework.Image{Release: "28.0"}.Model() },
			api.CodeUnsupported, "too old",
		},
		{vm.BootMacOS, func(s *hypervisor.Spec) { s.NVRAM += ".gone" }, api.CodeNotFound, ".gone"},
		{vm.BootEFI, func(s *hypervisor.Spec) { s.Identity.MAC = "02:00" }, api.CodeCorrupt, "MAC address"},
		{vm.BootEFI, func(s *hypervisor.Spec) { s.Disks[0].Overlay = true }, api.CodeUnsupported, "mirage export"},
		{
			vm.BootEFI, func(s *hypervisor.Spec) { _ = os.Truncate(s.Disks[0].Path, 100) },
			api.CodeCorrupt, "not a raw image",
		},
		{vm.BootEFI, func(s *hypervisor.Spec) { s.Bridge = "en0" }, api.CodeUnsupported, "only Apple grants"},
		{vm.BootEFI, func(s *hypervisor.Spec) { s.Bridge = "en9" }, api.CodeNotFound, "en9"},
		{
			vm.BootEFI, func(s *hypervisor.Spec) { s.Hardware.Extras.Rosetta = true },
			api.CodeMissingDependency, "--install-rosetta",
		},
		{
			vm.BootMacOS, func(s *hypervisor.Spec) { s.Shares = []vm.Mount{{Host: "/", Hide: []string{".env"}}} },
			api.CodeUnsupported, "cannot hide",
		},
	} {
		t.Run(c.words, func(t *testing.T) {
			m := newMac(t, nil)
			spec := m.guest("vm", c.boot)
			c.change(&spec)
			m.refuse(spec, c.code, c.words)
		})
	}
}

func TestTheEFIStoreIsMadeOnce(t *testing.T) {
	m := newMac(t, nil)
	spec := m.guest("vm", vm.BootEFI)
	m.stop(m.start(spec))
	m.must(os.WriteFile(spec.NVRAM, []byte("boot entries"), 0o600))
	m.start(spec)
	if kept, _ := os.ReadFile(spec.NVRAM); string(kept) != "boot entries" {
		t.Errorf("the second start left %q in the store", kept)
	}
}
