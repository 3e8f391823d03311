package agent

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const toolTimeout = 20 * time.Second

// MacOS is the Machine of a macOS guest. It sets the clock and the host name of
// the system that it runs on, so never use it on a host.
type MacOS struct {
	trust trust
}

// Setup applies what has changed. The network is left to macOS and DHCP.
func (m *MacOS) Setup(setup wire.Setup) ([]string, error) {
	if !setup.Time.IsZero() {
		now := unix.NsecToTimeval(setup.Time.UnixNano())
		if err := unix.Settimeofday(&now); err != nil {
			return nil, fmt.Errorf("setting the guest's clock: %w", err)
		}
	}
	if len(setup.Entropy) > 0 {
		if err := os.WriteFile("/dev/random", setup.Entropy, 0); err != nil {
			logError("reseeding the guest's random numbers", err)
		}
	}
	if err := setHostname(setup.Hostname); err != nil {
		logError("setting the guest's host name", err)
	}
	if err := m.trust.apply("/", setup); err != nil {
		logError("installing certificates", err)
	}
	return m.trust.env, nil
}

func runTool(argv ...string) error {
	ctx, cancel := context.WithTimeout(context.Background(), toolTimeout)
	defer cancel()
	output, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput()
	if err != nil {
		return fmt.Errorf("%s: %w: %s", argv[0], err, bytes.TrimSpace(output))
	}
	return nil
}

// setHostname sets the kernel's name at once, and the three that macOS keeps.
func setHostname(name string) error {
	if current, _ := os.Hostname(); name == "" || name == current {
		return nil
	}
	localName := strings.NewReplacer(".", "-", "_", "-").Replace(name)
	// Each name is set even if another fails.
	return errors.Join(
		runTool("/bin/hostname", name),
		runTool("/usr/sbin/scutil", "--set", "HostName", name),
		runTool("/usr/sbin/scutil", "--set", "ComputerName", name),
		runTool("/usr/sbin/scutil", "--set", "LocalHostName", localName),
	)
}

// Sync writes what is cached.
func (*MacOS) Sync() error { return unix.Sync() }

// Shutdown begins a power-off. Unlike the power button, it opens no dialog.
func (*MacOS) Shutdown() error {
	shutdown := exec.Command("/sbin/shutdown", "-h", "now")
	shutdown.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	return shutdown.Start()
}

// Info reads the kernel's figures. One that is missing stays zero.
func (*MacOS) Info() (wire.Info, error) {
	var disk unix.Statfs_t
	if err := unix.Statfs("/System/Volumes/Data", &disk); err != nil {
		return wire.Info{}, err
	}
	release, _ := unix.Sysctl("kern.osproductversion")
	info := wire.Info{
		OS:            "macOS " + release,
		Addresses:     globalAddresses(),
		DiskTotal:     disk.Blocks * uint64(disk.Bsize),
		DiskAvailable: disk.Bavail * uint64(disk.Bsize),
	}
	info.Kernel, _ = unix.Sysctl("kern.osrelease")
	info.Hostname, _ = os.Hostname()
	info.MemoryTotal, _ = unix.SysctlUint64("hw.memsize")
	percentFree, _ := unix.SysctlUint32("kern.memorystatus_level")
	info.MemoryAvailable = info.MemoryTotal / 100 * uint64(percentFree)
	if booted, err := unix.SysctlTimeval("kern.boottime"); err == nil {
		info.Uptime = time.Since(time.Unix(booted.Unix()))
	}
	info.Load1, info.Load5, info.Load15 = loadAverages()
	return info, nil
}

// loadAverages returns hundredths, or zeros if the kernel does not tell.
func loadAverages() (load1, load5, load15 uint32) {
	// This is the kernel's struct loadavg.
	var load struct {
		Averages [3]uint32
		_        uint32
		Scale    uint64
	}
	raw, _ := unix.SysctlRaw("vm.loadavg")
	if _, err := binary.Decode(raw, binary.NativeEndian, &load); err != nil || load.Scale == 0 {
		return 0, 0, 0
	}
	hundredths := func(i int) uint32 { return uint32(uint64(load.Averages[i]) * 100 / load.Scale) }
	return hundredths(0), hundredths(1), hundredths(2)
}

// SelfPath implements selfStarter.
func (*MacOS) SelfPath() string { return wire.MacAgentPath }
