package qemu

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/internal/state/config"
)

// transport is the way to the agent that a boot gets.
//
// vsock carries connections in both directions. A guest that has it can connect to
// whatever listens on the host's vsock, and no network rule applies to that.
type transport struct {
	vsock bool
	// reason completes the sentence "It is used because ...".
	reason string
	// notices say that the setting could not be followed.
	notices []string
}

func transportName(vsock bool) string {
	if vsock {
		return string(config.TransportVsock)
	}
	return string(config.TransportSerial)
}

// chooseTransport follows the setting where it can. It looks at the host's vsock only
// for a guest under KVM.
func (d driver) chooseTransport(kvm bool) transport {
	switch {
	case d.transport == config.TransportSerial:
		return transport{reason: "the setting transport is serial"}
	case !kvm:
		return d.withoutVsock("the guest is emulated")
	case d.transport == config.TransportVsock:
		return d.requestedVsock()
	default:
		return d.automaticTransport()
	}
}

// withoutVsock is the choice where vsock cannot be had.
func (d driver) withoutVsock(reason string) transport {
	choice := transport{reason: reason}
	if d.transport == config.TransportVsock {
		choice.notices = []string{
			"The setting transport is vsock, but serial is used, because " + reason + ".",
		}
	}
	return choice
}

const noVsockDevice = "this user cannot open " + vsockDevice

func (d driver) requestedVsock() transport {
	if d.host.tryOpen(vsockDevice) != nil {
		return d.withoutVsock(noVsockDevice)
	}
	choice := transport{vsock: true, reason: "the setting transport is vsock"}
	if exposure := d.vsockExposure(); exposure != "" {
		choice.reason += ", although " + exposure
	}
	return choice
}

func (d driver) automaticTransport() transport {
	// Such hosts gain listeners at any time: systemd starts sshd on vsock in every
	// VM, and WSL talks to Windows over it.
	if d.host.isWSL() {
		return transport{reason: "this host is WSL, whose services a guest could reach over vsock"}
	}
	if d.host.isVirtual() {
		return transport{reason: "this host is a VM, whose services a guest could reach over vsock"}
	}
	if d.host.tryOpen(vsockDevice) != nil {
		return d.withoutVsock(noVsockDevice)
	}
	if exposure := d.vsockExposure(); exposure != "" {
		return transport{reason: exposure}
	}
	return transport{vsock: true, reason: "nothing listens on this host's vsock"}
}

// vsockExposure says what a guest with vsock might reach. It is empty only if the
// host is known to have no listener.
func (d driver) vsockExposure() string {
	// The kernel lists only the sockets of the caller's network namespace, but lets a
	// guest connect to those of the others too.
	if !d.host.inFirstNetworkNamespace() {
		return "the host's vsock listeners cannot be listed from a container or a network namespace"
	}
	ports, err := d.listeners()
	if err != nil {
		return fmt.Sprintf("the host's vsock listeners cannot be listed (%v)", err)
	}
	if len(ports) > 0 {
		return fmt.Sprintf("a guest could reach the service on this host's vsock port %d", slices.Min(ports))
	}
	return ""
}

// keptVsockNotice is for a guest that has vsock only because its memory was saved with it.
func (t transport) keptVsockNotice() string {
	return "The guest keeps vsock, because its memory was saved with it, and so it can connect to " +
		"this host's vsock listeners past the network rules. After `mirage restart` (vm_restart) it uses serial, " +
		"because " + t.reason + "."
}

// inFirstNetworkNamespace looks for a setting that Linux shows in no other namespace.
func (h hostFiles) inFirstNetworkNamespace() bool {
	return h.exists("/proc/sys/net/core/netdev_max_backlog")
}

func (h hostFiles) isWSL() bool {
	release := strings.ToLower(h.read("/proc/sys/kernel/osrelease"))
	// A kernel that the user built may have any name.
	return strings.Contains(release, "microsoft") || h.exists("/run/WSL")
}

func (h hostFiles) isVirtual() bool {
	if slices.Contains(strings.Fields(h.processor()), "hypervisor") {
		return true
	}
	// arm64 has no such flag. There a guest's vsock driver, the device tree or the
	// firmware's name for the machine tells.
	signs := []string{
		"/sys/module/vmw_vsock_virtio_transport", "/sys/module/hv_sock",
		"/sys/hypervisor/type", "/proc/device-tree/hypervisor",
	}
	if slices.ContainsFunc(signs, h.exists) {
		return true
	}
	machine := strings.ToLower(strings.Join([]string{
		h.read("/proc/device-tree/compatible"),
		h.read("/sys/class/dmi/id/sys_vendor"),
		h.read("/sys/class/dmi/id/product_name"),
	}, "\n"))
	names := []string{"virt", "qemu", "kvm", "vmware", "parallels", "amazon ec2", "compute engine", "openstack"}
	return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(machine, name) })
}
