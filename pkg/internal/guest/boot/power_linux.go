package boot

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// TermTimeout is how long processes have to end after SIGTERM.
const TermTimeout = 5 * time.Second

// shutDown ends every process, leaves the disks clean, and reboots or powers off.
func shutDown(rebootCommand int) {
	signalAll(unix.SIGTERM)
	hangUpTerminals()
	// A stopped process acts on its signals only once it runs.
	signalAll(unix.SIGCONT)
	if !awaitChildren(TermTimeout + time.Second) {
		signalAll(unix.SIGKILL)
		awaitChildren(TermTimeout)
	}
	unix.Sync()
	closeDisks()
	warn("going down", unix.Reboot(rebootCommand))
}

func signalAll(signal unix.Signal) {
	_ = unix.Kill(-1, signal) // It fails when nobody is left.
}

// hangUpTerminals ends interactive shells, which ignore SIGTERM. A process without a
// terminal gets no SIGHUP: it would kill a server in the middle of its orderly shutdown.
func hangUpTerminals() {
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err == nil && hasTerminal(pid) {
			_ = unix.Kill(pid, unix.SIGHUP) // It may have just ended.
		}
	}
}

func hasTerminal(pid int) bool {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if err != nil {
		return false
	}
	// After the name, which may hold any character, come the state, the parent, the
	// process group, the session and the terminal.
	const terminal = 4
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	fields := strings.Fields(string(afterName))
	return len(fields) > terminal && fields[terminal] != "0"
}

// awaitChildren reaps children, and reports whether all have ended in time.
func awaitChildren(timeout time.Duration) bool {
	deadline := time.Now().Add(timeout)
	for time.Now().Before(deadline) {
		if _, more := reap(0); !more {
			return true
		}
		time.Sleep(2 * time.Millisecond)
	}
	return false
}

// closeDisks makes the root read-only, which marks it clean. What is mounted on
// top, such as an overlay or a loop device, may hold it open and goes first.
func closeDisks() {
	detachHostMounts()
	table, _ := os.ReadFile("/proc/mounts")
	for _, line := range slices.Backward(strings.Split(string(table), "\n")) {
		fields := strings.Fields(line)
		if len(fields) < 3 {
			continue
		}
		source, target, kind := fields[0], fields[1], fields[2]
		if target == "/" || source == modulesDisk {
			continue
		}
		if kind == "overlay" || strings.HasPrefix(source, "/dev/") {
			detachListed(target)
		}
	}
	if unix.Mount("", "/", "", unix.MS_REMOUNT|unix.MS_RDONLY, "") == nil {
		return
	}
	// A swap file or a loop device still has it open. SysRq's "u" makes it read-only
	// anyway. That works in the background, so it is given a second.
	if err := os.WriteFile("/proc/sysrq-trigger", []byte("u"), 0); err != nil {
		warn("closing the root file system", err)
	}
	time.Sleep(time.Second)
}

// detachHostMounts takes away the host's folders, each with all that is mounted in it. Outer ones
// go first, because the way to an inner mount would block if the host has gone.
func detachHostMounts() {
	table, _ := os.ReadFile("/proc/mounts")
	var targets []string
	for line := range strings.Lines(string(table)) {
		if fields := strings.Fields(line); len(fields) > 2 && fields[2] == "fuse.mirage" {
			targets = append(targets, fields[1])
		}
	}
	slices.Sort(targets)
	for _, target := range targets {
		detachListed(target)
	}
}

// detachListed unmounts a path as /proc/mounts spells it, with its spaces escaped.
func detachListed(target string) {
	_ = unix.Unmount(strings.ReplaceAll(target, `\040`, " "), unix.MNT_DETACH)
}

// PowerOff asks whichever init the guest has for an orderly power-off.
func PowerOff() error {
	const systemdPowerOff = unix.Signal(34 + 4) // SIGRTMIN+4
	if isOwnInit() {
		return unix.Kill(1, unix.SIGUSR2)
	}
	if unix.Access(systemdUnits, unix.F_OK) == nil {
		return unix.Kill(1, systemdPowerOff)
	}
	for _, path := range []string{"/sbin/poweroff", "/usr/sbin/poweroff", "/bin/poweroff"} {
		attr := &os.ProcAttr{Sys: &syscall.SysProcAttr{Setsid: true}}
		if process, err := os.StartProcess(path, []string{path}, attr); err == nil {
			return process.Release()
		}
	}
	return errors.New("the guest has no poweroff program")
}

// isOwnInit reports whether PID 1 is this program.
func isOwnInit() bool {
	first, firstErr := os.Stat("/proc/1/exe")
	own, ownErr := os.Stat(self)
	return firstErr == nil && ownErr == nil && os.SameFile(first, own)
}

// WatchPowerButton powers off when the button is pressed. Call it after Coldplug.
func WatchPowerButton() {
	names, _ := filepath.Glob("/sys/class/input/event*/device/name")
	for _, path := range names {
		content, _ := os.ReadFile(path)
		name := strings.TrimSpace(string(content))
		if name != "Power Button" && name != "gpio-keys" {
			continue
		}
		device := filepath.Base(strings.TrimSuffix(path, "/device/name"))
		if events, err := os.Open("/dev/input/" + device); err == nil {
			go watchButton(events)
		}
	}
}

func watchButton(events *os.File) {
	defer events.Close()
	const (
		keyPower = 116
		pressed  = 1
	)
	// This is the kernel's struct input_event.
	var event struct {
		Time       unix.Timeval
		Type, Code uint16
		Value      int32
	}
	for binary.Read(events, binary.NativeEndian, &event) == nil {
		if event.Type == unix.EV_KEY && event.Code == keyPower && event.Value == pressed {
			if err := PowerOff(); err != nil {
				warn("obeying the power button", err)
			}
		}
	}
}
