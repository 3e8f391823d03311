//go:build soak

package nested

import (
	"os/exec"
	"strconv"
	"testing"

	"github.com/mirage/mirage/tests/rig"
	"github.com/mirage/mirage/tests/rig/ramproof"
)

// TestFastSavesUnderKVM changes settings of a host's kernel, which is safe only in the outer guest.
func TestFastSavesUnderKVM(t *testing.T) {
	host, inner := startOuter(t)
	dropPrivileges(host, inner)
	// With this, a process may trace only its own descendants. It is the default of Ubuntu.
	host.Sh(outer, "echo 1 >/proc/sys/kernel/yama/ptrace_scope")

	proofHost := newProofHost(t, host, inner)
	booted := proofHost.Boot("booted", outerProbe)
	wantFast(t, booted.VM, false)
	source := booted.ProveBooted()
	proofHost.WantBusyDisplay(source)
	for _, c := range ramproof.Cases {
		c.Run(proofHost, source)
	}

	t.Run("pages that the host has swapped out", func(t *testing.T) {
		guest := proofHost.In(t).Fork("swapped", source.Plain)
		defer guest.Remove()
		inner.In(t).Run("pause", guest.Name)
		swapOut(t, host.In(t))
		guest.CompareWithFullSave()
	})

	// This is last, since the setting lasts until the outer guest ends.
	t.Run("a host that forbids all tracing", func(t *testing.T) {
		host.In(t).Sh(outer, "echo 3 >/proc/sys/kernel/yama/ptrace_scope")
		guest := proofHost.In(t).Fork("untraceable", source.Plain)
		defer guest.Remove()
		snapshot := guest.SnapshotSlowly("process_vm_readv: operation not permitted")
		proofHost.In(t).Fork("of-untraceable", snapshot).Remove()
	})
}

// dropPrivileges has the inner commands run as "nobody", since root may trace any process.
func dropPrivileges(host, inner *rig.Home) {
	host.Sh(outer, `/run/mirage/modprobe vhost_vsock && chmod 666 /dev/kvm /dev/vhost-vsock &&
		mkdir /nobody && mv /root/.mirage /nobody && chown -R 65534:65534 /nobody`)
	inner.Prefix = append(inner.Prefix,
		"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "--chdir=/nobody", "HOME=/nobody")
}

// swapOut pushes the pages of the outer guest's processes to a swap file.
func swapOut(t *testing.T, host *rig.Home) {
	busybox, err := exec.LookPath("busybox")
	rig.Must(t, err)
	host.Run("cp", busybox, outer+":/usr/bin/busybox")
	host.Sh(outer, `fallocate -l 1G /swap && chmod 600 /swap && mkswap /swap && busybox swapon /swap`)
	// The write fails, since there is less than that to reclaim.
	host.Sh(outer, `echo 200 >/proc/sys/vm/swappiness; echo 3G >/sys/fs/cgroup/memory.reclaim; true`)

	// Only a fork has a mapping of an image.
	const swapOfTheImage = `cat /proc/[0-9]*/smaps | busybox awk '
		/^[0-9a-f]+-/ { isImage = /\.ram/ }
		/^Swap:/ && isImage { total += $2 }
		END { print total + 0 }'`
	swappedKB, err := strconv.Atoi(host.Sh(outer, swapOfTheImage))
	rig.Must(t, err)
	if swappedKB < 4<<10 {
		t.Fatalf("only %d KiB of the guest's RAM are swapped out", swappedKB)
	}
}
