package qemu

import (
	"fmt"
	"math/bits"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Names by which the monitor and the migration stream know parts of a machine.
const (
	mainRAM = "ram"
	cdDrive = "cdrom"
)

// knownSettings are the optional ones that this driver handles. It refuses any other.
// vnc needs no argument, since QEMU's screen is always reached through a private server.
var knownSettings = []string{"display", "nested", "vnc"}

// commandLine builds QEMU's arguments. Each device costs time at every restore,
// so a guest gets only those that its way of booting needs.
type commandLine struct {
	platform
	hypervisor.Spec
	// cid is the guest's address when the platform has vsock.
	cid  uint32
	args []string
}

func arguments(p platform, spec hypervisor.Spec, cid uint32) []string {
	c := commandLine{platform: p, Spec: spec, cid: cid}
	c.process()
	c.board()
	c.memory()
	c.boot()
	c.agentLine()
	c.network()
	c.screen()
	c.disks()
	return c.args
}

// literal is text from outside that becomes one value in an option. Its commas are doubled
// when it is printed, so that it cannot add options of its own.
type literal string

func (l literal) String() string { return strings.ReplaceAll(string(l), ",", ",,") }

func (c *commandLine) add(flag, format string, values ...any) {
	c.args = append(c.args, flag, fmt.Sprintf(format, values...))
}

// virtio adds a virtio device. Mirage's own kernel needs no legacy interface.
func (c *commandLine) virtio(format string, values ...any) {
	if !c.efi() {
		format += ",disable-legacy=on"
	}
	c.add("-device", format, values...)
}

func (c *commandLine) x86() bool { return c.Hardware.Arch == api.AMD64 }
func (c *commandLine) efi() bool { return c.Hardware.Boot == vm.BootEFI }

func (c *commandLine) process() {
	c.args = append(c.args, "-nodefaults", "-no-user-config")
	c.add("-name", "guest=%s", literal(c.Name))
	c.add("-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny,resourcecontrol=deny")
	c.add("-display", "none")
	c.add("-chardev", "socket,id=monitor,fd=%d", fdMonitor)
	c.add("-qmp", "chardev:monitor")
	c.add("-chardev", "socket,id=console,fd=%d", fdConsole)
	c.add("-serial", "chardev:console")
}

func (c *commandLine) board() {
	const common = "memory-backend=" + mainRAM +
		",dump-guest-core=off,mem-merge=off,suppress-vmdesc=on"
	if c.x86() {
		c.add("-machine", "q35,%s,smm=off,vmport=off,smbus=off,i8042=off,sata=%s",
			common, onOff(c.efi()))
		// Nothing would wake a guest that went to sleep.
		c.add("-global", "ICH9-LPC.disable_s3=1")
		c.add("-global", "ICH9-LPC.acpi-pci-hotplug-with-bridge-support=off")
		c.add("-global", "apic-common.vapic=off")
	} else {
		board := "virt," + common + ",gic-version=max"
		// Red Hat's QEMU refuses this option even when it is off.
		if c.Hardware.Extras.Nested {
			board += ",virtualization=on"
		}
		c.add("-machine", "%s", board)
	}
	c.add("-accel", "%s", c.name())
	c.add("-cpu", "%s", c.cpuModel())
	c.add("-smp", "%d", c.Hardware.CPUs)
}

func (c *commandLine) cpuModel() string {
	switch {
	case c.kvm && c.x86() && !c.Hardware.Extras.Nested:
		return "host,vmx=off,svm=off"
	case c.kvm:
		return "host"
	case c.x86():
		// Emulated, "fast" string copies move one byte at a time, and a fifth
		// level of page tables lengthens every walk.
		return "max,erms=off,fsrm=off,la57=off"
	case c.isRedHats():
		// It has no neoverse-n1.
		return "max,pauth=off,sve=off"
	default:
		// The pointer authentication and vectors of "max" are very slow to emulate.
		return "neoverse-n1"
	}
}

func (c *commandLine) memory() {
	c.add("-m", "%dM", c.Hardware.MemoryMB)
	// Without the record that it was paused, a saved memory runs as soon as it is loaded.
	c.add("-global", "migration.store-global-state=off")
	if c.Restore == nil {
		c.add("-object", "memory-backend-ram,id=%s,size=%dM", mainRAM, c.Hardware.MemoryMB)
		return
	}
	c.add("-object", "memory-backend-file,id=%s,size=%dM,share=off,mem-path=%s",
		mainRAM, c.Hardware.MemoryMB, literal(c.Restore.RAM))
	// After a migration QEMU announces the guest to network switches, and there are none.
	c.add("-global", "migration.announce-rounds=0")
	c.add("-incoming", "fd:%d", fdState)
}

func (c *commandLine) boot() {
	if c.efi() {
		code := c.firmware.code
		c.add("-drive", "if=pflash,unit=0,readonly=on,%s", imageOptions(code.Format, code.Filename))
		c.add("-drive", "if=pflash,unit=1,%s", imageOptions("raw", c.NVRAM))
		c.virtio("virtio-rng-pci")
		return
	}
	// These three take their value whole, so commas in it are not doubled.
	c.args = append(c.args, "-kernel", c.Kernel, "-initrd", c.Initrd, "-append", c.kernelParameters())
}

func (c *commandLine) kernelParameters() string {
	parameters := "console=ttyAMA0"
	if c.x86() {
		parameters = "console=ttyS0"
	}
	if !c.kvm {
		// An emulator does not speculate, and is too slow for the self-tests.
		parameters += " mitigations=off cryptomgr.notests no_timer_check noreplace-smp" +
			" initcall_blacklist=crypto_kdf108_init,blake2s_mod_init"
		// These would wake an idle guest several times a second.
		parameters += " tsc=nowatchdog nowatchdog sysctl.vm.compaction_proactiveness=0"
	}
	return strings.TrimSpace(parameters + " " + c.Cmdline)
}

func (c *commandLine) agentLine() {
	c.virtio("virtio-serial-pci,max_ports=3")
	c.add("-chardev", "socket,id=control,fd=%d", fdControl)
	c.add("-device", "virtserialport,chardev=control,name=%s", wire.ControlPort)
	if c.vsock {
		c.add("-device", "vhost-vsock-pci,vhostfd=%d,guest-cid=%d", fdData, c.cid)
		return
	}
	c.add("-chardev", "socket,id=data,fd=%d", fdData)
	c.add("-device", "virtserialport,chardev=data,name=%s", wire.DataPort)
}

func (c *commandLine) network() {
	if c.Frames == nil {
		return
	}
	backend := "socket"
	cardMTU := mtu(c.Hardware)
	if c.Bridge != "" {
		backend = "tap"
		cardMTU = ethernetMTU
	}
	// guest_announce must be off because a restore sets announce-rounds to 0. With both,
	// QEMU crashes when the restored guest reboots.
	card := fmt.Sprintf("virtio-net-pci,netdev=net,romfile=,guest_announce=off,host_mtu=%d", cardMTU)
	if c.Identity.MAC != "" {
		card += ",mac=" + literal(c.Identity.MAC).String()
	}
	c.add("-netdev", "%s,id=net,fd=%d", backend, fdFrames)
	c.virtio("%s", card)
}

func (c *commandLine) screen() {
	size := c.Hardware.Display
	if size == (vm.Display{}) {
		return
	}
	// The server listens nowhere, and its clients pace their own keys.
	c.add("-vnc", "none,key-delay-ms=0")
	if c.x86() {
		c.add("-device", "bochs-display,romfile=,xres=%d,yres=%d,vgamem=%d",
			size.Width, size.Height, videoMemory(size))
	} else {
		c.virtio("virtio-gpu-pci,xres=%d,yres=%d", size.Width, size.Height)
	}
	if c.efi() {
		// Firmware and installers drive USB, but seldom virtio input.
		c.add("-device", "qemu-xhci")
		c.add("-device", "usb-kbd")
		c.add("-device", "usb-tablet")
	} else {
		c.virtio("virtio-keyboard-pci")
		c.virtio("virtio-tablet-pci")
	}
}

// videoMemory is a power of two that holds two frames, as Linux demands of a
// mode before it offers it.
func videoMemory(size vm.Display) int {
	const (
		bytesPerPixel = 4
		minimum       = 16 << 20
	)
	twoFrames := 2 * bytesPerPixel * size.Width * size.Height
	return max(1<<bits.Len(uint(twoFrames)), minimum)
}

func (c *commandLine) disks() {
	for i, disk := range c.Disks {
		format := "raw"
		if disk.Overlay {
			format = "qcow2"
		}
		// Without werror=report, a full host disk would silently pause the guest.
		c.add("-drive",
			"if=none,id=%s,readonly=%s,cache.no-flush=%s,discard=unmap,werror=report,node-name=%s,%s",
			driveName(i), onOff(disk.ReadOnly), onOff(disk.Scratch), firstTopNode(i), imageOptions(format, disk.Path))
		device := "virtio-blk-pci,drive=" + driveName(i)
		if i == 0 && c.efi() {
			// An empty disk falls through to the ISO, and an installed one wins over it.
			device += ",bootindex=0"
		}
		if disk.Serial != "" {
			device += ",serial=" + literal(disk.Serial).String()
		}
		c.virtio("%s", device)
	}
	if c.efi() {
		c.cd()
	}
}

// driveName is what the monitor calls Spec.Disks[index].
func driveName(index int) string { return "disk" + strconv.Itoa(index) }

// cd adds the drive even when it is empty, so that ejecting changes no hardware.
func (c *commandLine) cd() {
	medium := ""
	if c.ISO != "" {
		medium = "," + imageOptions("raw", c.ISO)
	}
	c.add("-drive", "if=none,id=iso,media=cdrom,readonly=on%s", medium)
	if c.x86() {
		c.add("-device", "ide-cd,id=%s,drive=iso,bootindex=1", cdDrive)
		return
	}
	c.virtio("virtio-scsi-pci")
	c.add("-device", "scsi-cd,id=%s,drive=iso,bootindex=1", cdDrive)
}

// imageOptions states a file's format and protocol, so that QEMU guesses neither.
func imageOptions(format, path string) string {
	return fmt.Sprintf("driver=%s,file.driver=file,file.filename=%s", format, literal(path))
}

func onOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}
