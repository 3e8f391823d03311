package agent

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/mounts"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Linux is the Machine of a Linux guest. It sets the clock and the host name of
// the system that it runs on, so never use it on a host.
type Linux struct {
	Basic
	mounts.Table
	// Managed says that Mirage booted this guest, and so configures its network.
	// A distribution that booted by itself does that with its own DHCP client.
	Managed bool
	// FinishBoot returns once the work that the boot put off is done.
	FinishBoot func()
	PowerOff   func() error
	// Self is the path of a program that honours LeaderFlag and filesession.Flag. Without one, a
	// command on a terminal leads its own session.
	Self string

	cgroups    cgroupPool
	identity   identity
	trust      trust
	card       card
	firstSetup sync.Once
}

var (
	_ Mounter       = (*Linux)(nil)
	_ mountArranger = (*Linux)(nil)
)

// SelfPath implements selfStarter.
func (m *Linux) SelfPath() string { return m.Self }

// FlushMounts implements cachingMounter.
func (m *Linux) FlushMounts() error {
	return m.Flush(func() bool { return !m.CommandsEnded() })
}

// Setup applies what has changed. A full or read-only disk does not fail it,
// since it takes commands to repair one.
func (m *Linux) Setup(setup wire.Setup) ([]string, error) {
	if !setup.Time.IsZero() {
		now := unix.NsecToTimespec(setup.Time.UnixNano())
		if err := unix.ClockSettime(unix.CLOCK_REALTIME, &now); err != nil {
			return nil, fmt.Errorf("setting the guest's clock: %w", err)
		}
	}
	if len(setup.Entropy) > 0 {
		if err := reseed(setup.Entropy); err != nil {
			return nil, fmt.Errorf("reseeding the guest's random numbers: %w", err)
		}
	}
	newName, err := m.identity.apply("/", setup.Hostname, setup.MachineID)
	if err != nil {
		logError("recording the guest's identity", err)
	}
	if newName != "" {
		if err := unix.Sethostname([]byte(newName)); err != nil {
			return nil, fmt.Errorf("setting the guest's host name: %w", err)
		}
	}
	if err := m.trust.apply("/", setup); err != nil {
		logError("installing certificates", err)
	}
	if m.Managed {
		if err := m.card.apply(setup.Network); err != nil {
			return nil, fmt.Errorf("configuring the guest's network: %w", err)
		}
	}
	m.firstSetup.Do(func() {
		if !m.Managed && setup.Network != nil {
			awaitRoute(routeTable, routeTimeout)
		}
		if m.Managed && setup.Network == nil {
			setResolvers(nil)
		}
		for _, folder := range setup.Folders {
			if err := os.MkdirAll(filepath.Join("/", folder), 0o755); err != nil {
				logError("making the folder of a VOLUME", err)
			}
		}
	})
	if err := enableRosetta(setup.Rosetta); err != nil {
		return nil, fmt.Errorf("enabling Rosetta: %w", err)
	}
	return m.trust.env, nil
}

// reseed credits entropy and has the kernel use it at once, so that two forks
// never draw the same bytes.
func reseed(entropy []byte) error {
	random, err := openRaw("/dev/urandom", unix.O_WRONLY)
	if err != nil {
		return err
	}
	defer random.close()
	// This is the kernel's struct rand_pool_info: bits, bytes, data.
	pool := binary.NativeEndian.AppendUint32(nil, uint32(8*len(entropy)))
	pool = binary.NativeEndian.AppendUint32(pool, uint32(len(entropy)))
	pool = append(pool, entropy...)
	if err := ioctl(int(random), unix.RNDADDENTROPY, unsafe.Pointer(&pool[0])); err != nil {
		return err
	}
	return ioctl(int(random), unix.RNDRESEEDCRNG, nil)
}

func ioctl(fd int, request uintptr, argument unsafe.Pointer) error {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(argument))
	if errno != 0 {
		return errno
	}
	return nil
}

// Sync writes what is cached. It finishes the boot first, or every fork of a snapshot would
// have to.
func (m *Linux) Sync() error {
	m.FinishBoot()
	unix.Sync()
	return nil
}

// Shutdown begins a power-off.
func (m *Linux) Shutdown() error { return m.PowerOff() }

// Info reads the kernel's figures.
func (m *Linux) Info() (wire.Info, error) {
	var names unix.Utsname
	if err := unix.Uname(&names); err != nil {
		return wire.Info{}, err
	}
	var system unix.Sysinfo_t
	if err := unix.Sysinfo(&system); err != nil {
		return wire.Info{}, err
	}
	var disk unix.Statfs_t
	if err := unix.Statfs("/", &disk); err != nil {
		return wire.Info{}, err
	}
	hundredths := func(load uint64) uint32 { return uint32(load * 100 >> unix.SI_LOAD_SHIFT) }
	return wire.Info{
		OS:              distribution(),
		Kernel:          unix.ByteSliceToString(names.Release[:]),
		Hostname:        unix.ByteSliceToString(names.Nodename[:]),
		Addresses:       globalAddresses(),
		Uptime:          time.Duration(system.Uptime) * time.Second,
		Load1:           hundredths(system.Loads[0]),
		Load5:           hundredths(system.Loads[1]),
		Load15:          hundredths(system.Loads[2]),
		MemoryTotal:     system.Totalram * uint64(system.Unit),
		MemoryAvailable: fileNumber("/proc/meminfo", "MemAvailable:") << 10,
		DiskTotal:       disk.Blocks * uint64(disk.Bsize),
		DiskAvailable:   disk.Bavail * uint64(disk.Bsize),
	}, nil
}

func distribution() string {
	for _, path := range []string{"/etc/os-release", "/usr/lib/os-release"} {
		quoted := valueAfter(readFileOrEmpty(path), "PRETTY_NAME=")
		if name := strings.Trim(quoted, `"'`); name != "" {
			return name
		}
	}
	return "Linux"
}

// valueAfter returns the rest of the first line that starts with key.
func valueAfter(text, key string) string {
	for line := range strings.Lines(text) {
		if rest, found := strings.CutPrefix(line, key); found {
			return strings.TrimSpace(rest)
		}
	}
	return ""
}

// fileNumber returns the number that follows key in a file, or zero.
func fileNumber(path, key string) uint64 {
	digits, _, _ := strings.Cut(valueAfter(readFileOrEmpty(path), key), " ")
	number, _ := strconv.ParseUint(digits, 10, 64)
	return number
}
