package boot

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sys/unix"
)

func modulesDir() string {
	var names unix.Utsname
	_ = unix.Uname(&names) // It fails only for a bad pointer.
	return "/lib/modules/" + unix.ByteSliceToString(names.Release[:]) + "/"
}

func insertModule(path string) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if err := unix.FinitModule(fd, "", 0); !errors.Is(err, unix.EEXIST) {
		return err
	}
	return nil
}

// setUpModules mounts the modules, and has the kernel ask this program for them,
// since few images have a modprobe.
func setUpModules() error {
	dir := modulesDir()
	disk := filesystem{source: modulesDisk, target: dir, kind: "ext4", flags: unix.MS_RDONLY}
	if err := disk.mount(); err != nil {
		return err
	}
	const modprobe = runDir + "/" + ModprobeName
	// The boot goes on after a failure here, so every step is tried.
	return errors.Join(
		os.Symlink("/proc/1/exe", modprobe),
		os.WriteFile("/proc/sys/kernel/modprobe", []byte(modprobe), 0),
		makeStaticNodes(dir),
	)
}

// makeStaticNodes makes the devices, such as /dev/fuse, that load their module
// when they are opened.
func makeStaticNodes(dir string) error {
	table, err := os.ReadFile(dir + "modules.devname")
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	for line := range strings.Lines(string(table)) {
		// For example: tun net/tun c10:200
		fields := strings.Fields(line)
		if len(fields) != 3 || fields[2][0] != 'c' {
			continue
		}
		majorText, minorText, _ := strings.Cut(fields[2][1:], ":")
		major, _ := strconv.ParseUint(majorText, 10, 32)
		minor, _ := strconv.ParseUint(minorText, 10, 32)
		node := "/dev/" + fields[1]
		if strings.Contains(fields[1], "/") {
			_ = unix.Mkdir(filepath.Dir(node), 0o755) // Several share a folder.
		}
		device := unix.Mkdev(uint32(major), uint32(minor))
		if unix.Mknod(node, unix.S_IFCHR|0o600, int(device)) != nil {
			continue
		}
		// Every user may open these two, as under udev.
		if node == "/dev/fuse" || node == "/dev/net/tun" {
			err = errors.Join(err, unix.Chmod(node, 0o666))
		}
	}
	return err
}

// modules loads modules from the guest's modules disk. It reads each index once.
type modules struct {
	dir        string
	dep, alias func() string
}

func openModules() modules {
	dir := modulesDir()
	index := func(name string) func() string {
		return sync.OnceValue(func() string {
			text, _ := os.ReadFile(dir + name) // Without it, no module is found.
			return string(text)
		})
	}
	return modules{dir: dir, dep: index("modules.dep"), alias: index("modules.alias")}
}

func isLoaded(name string) bool { return unix.Access("/sys/module/"+name, unix.F_OK) == nil }

// load loads modules by name, with all they need.
func (m modules) load(names ...string) error {
	var errs []error
	for _, name := range names {
		if isLoaded(name) {
			continue
		}
		for _, file := range loadOrder(m.dep(), name) {
			if isLoaded(moduleName(file)) {
				continue
			}
			if err := insertModule(m.dir + file); err != nil {
				errs = append(errs, fmt.Errorf("loading %s: %w", file, err))
				break
			}
		}
	}
	return errors.Join(errs...)
}

// Modprobe loads a module by its name or by an alias, as the kernel asks.
func Modprobe(wanted string) error {
	m := openModules()
	if loadOrder(m.dep(), wanted) != nil {
		return m.load(wanted)
	}
	names := modulesForAliases(m.alias(), wanted)
	if len(names) == 0 {
		return fmt.Errorf("no module is called %s", wanted)
	}
	// Some candidates may need hardware that is not there. One is enough.
	err := m.load(names...)
	if slices.ContainsFunc(names, isLoaded) {
		return nil
	}
	return err
}

// LoadVsock loads the driver of the guest's vsock device, if it has one. The
// agent may need it to be reached at all, so it cannot wait for Coldplug.
func LoadVsock() {
	const vsockDevice = "virtio:d00000013"
	for _, alias := range unboundDevices("virtio") {
		if strings.HasPrefix(alias, vsockDevice) {
			if err := openModules().load("vmw_vsock_virtio_transport"); err != nil {
				warn("preparing vsock", err)
			}
		}
	}
}

// Coldplug loads the drivers for the power button and the virtio devices, and
// with a display those for the screen and its input.
func Coldplug(display bool) {
	m := openModules()
	// Each kernel has only one of the two drivers for the button.
	errs := []error{m.load("evdev", "button", "gpio_keys")}
	buses := []string{"virtio"}
	if display {
		// In this order, the drivers of each bus bring the devices of the next.
		buses = append(buses, "pci", "usb", "hid")
	}
	for _, bus := range buses {
		if aliases := unboundDevices(bus); len(aliases) > 0 {
			errs = append(errs, m.load(modulesForAliases(m.alias(), aliases...)...))
		}
	}
	if err := errors.Join(errs...); err != nil {
		warn("loading drivers", err)
	}
}

// unboundDevices returns the aliases of a bus's devices that have no driver.
func unboundDevices(bus string) (aliases []string) {
	dir := "/sys/bus/" + bus + "/devices/"
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if unix.Access(dir+entry.Name()+"/driver", unix.F_OK) == nil {
			continue
		}
		// The drivers of a board's bridges are of no use to a guest.
		alias, err := os.ReadFile(dir + entry.Name() + "/modalias")
		if err == nil && !strings.Contains(string(alias), pciBridgeClass) {
			aliases = append(aliases, strings.TrimSpace(string(alias)))
		}
	}
	return aliases
}

const pciBridgeClass = "bc06sc"
