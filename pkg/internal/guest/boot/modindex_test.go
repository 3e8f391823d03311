package boot

import (
	"slices"
	"strings"
	"testing"
)

const (
	dep = `kernel/fs/fuse/virtiofs.ko: kernel/fs/fuse/fuse.ko kernel/drivers/virtio/virtio.ko
kernel/fs/fuse/fuse.ko:
kernel/drivers/gpu/virtio-gpu.ko: kernel/drivers/gpu/drm.ko
`
	alias = `# Aliases extracted from modules themselves.
alias fs-virtiofs virtiofs
alias virtio:d0000001Av* virtiofs
alias virtio:d00000010v* virtio_gpu
alias devname:net/tun tun
alias usb:v*p*d0[0-2]*ic03* usbhid`
)

func TestLoadOrder(t *testing.T) {
	for name, want := range map[string][]string{
		"virtiofs":   {"kernel/drivers/virtio/virtio.ko", "kernel/fs/fuse/fuse.ko", "kernel/fs/fuse/virtiofs.ko"},
		"fuse":       {"kernel/fs/fuse/fuse.ko"},
		"virtio_gpu": {"kernel/drivers/gpu/drm.ko", "kernel/drivers/gpu/virtio-gpu.ko"},
		"gpu":        nil,
		"":           nil,
	} {
		if got := loadOrder(dep, name); !slices.Equal(got, want) {
			t.Errorf("%q: got %q", name, got)
		}
	}
}

func TestAliased(t *testing.T) {
	for aliases, want := range map[string][]string{
		"fs-virtiofs virtio:d0000001Av00001AF4": {"virtiofs"},
		"virtio:d00000010v00001AF4":             {"virtio_gpu"},
		"devname:net/tun usb:v1p2d0100ic03in00": {"tun", "usbhid"},
		"usb:v1p2d0900ic03in00 fs-virtio x":     nil,
	} {
		if got := modulesForAliases(alias, strings.Fields(aliases)...); !slices.Equal(got, want) {
			t.Errorf("%q: got %q", aliases, got)
		}
	}
}

func FuzzIndexes(f *testing.F) {
	f.Add(dep, "fuse")
	f.Add(alias, "fs-virtiofs")
	f.Fuzz(func(t *testing.T, index, wanted string) {
		for _, found := range slices.Concat(loadOrder(index, wanted), modulesForAliases(index, wanted)) {
			if !strings.Contains(index, found) {
				t.Fatalf("%q is not in the index", found)
			}
		}
	})
}
