package boot

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/growfs"
)

// The roles of this program that PID 1 starts.
const (
	// ManagedFlag marks an agent in a guest that Mirage booted.
	ManagedFlag = "--managed"
	// KeepFlag asks for KeepAgentRunning.
	KeepFlag = "--keep"
	// ModprobeName is the name by which the kernel calls it for a module.
	ModprobeName = "modprobe"
)

const (
	// self is this program. The path still works once the initramfs has gone, and whatever
	// happens to the image's files.
	self      = "/proc/self/exe"
	agentName = "mirage-guest"
	runDir    = "/run/mirage"
	// respawnPause keeps an agent that cannot start from taking the processor.
	respawnPause = 200 * time.Millisecond
)

// Options is what the kernel's command line says to Mirage.
type Options struct {
	// Init is a program that takes over PID 1.
	Init    string
	Display bool
}

// ReadOptions parses the kernel's command line. It needs /proc.
func ReadOptions() (options Options) {
	cmdline, _ := os.ReadFile("/proc/cmdline")
	for word := range strings.FieldsSeq(string(cmdline)) {
		key, value, _ := strings.Cut(word, "=")
		switch key {
		case "mirage.init":
			options.Init = value
		case "mirage.display":
			options.Display = value == "1"
		}
	}
	return options
}

// Init is PID 1, from the initramfs on. It never returns. When the boot fails it
// says why on the console and powers off, so that the host need not time out.
func Init() {
	if err := bootSystem(); err != nil {
		warn("the guest cannot boot", err)
		shutDown(unix.LINUX_REBOOT_CMD_POWER_OFF)
		return
	}
	shutDown(supervise())
}

// bootSystem prepares the guest. If another init is asked for, it returns only on a failure.
func bootSystem() error {
	if err := mountEarly(); err != nil {
		return err
	}
	options := ReadOptions()
	if err := prepare(options); err != nil {
		return err
	}
	if options.Init != "" {
		return handOver(options.Init)
	}
	return nil
}

func prepare(options Options) error {
	if err := enterRoot(); err != nil {
		return err
	}
	if err := mountSystem(options); err != nil {
		return err
	}
	// The guest is usable without these, so a failure is only reported.
	if err := growfs.Grow(rootDisk, "/", unix.MS_LAZYTIME); err != nil {
		warn("growing the root file system", err)
	}
	if err := RaiseLoopback(); err != nil {
		warn("raising the loopback interface", err)
	}
	if err := setUpModules(); err != nil {
		warn("mounting the kernel's modules", err)
	}
	if err := raiseLimits(); err != nil {
		warn("raising the limits of processes", err)
	}
	if err := configureKernel(); err != nil {
		warn("applying sysctl settings", err)
	}
	return nil
}

// supervise reaps every orphan and restarts the agent, until a signal says how
// the guest is to go down. The signals are those of busybox's init.
func supervise() (rebootCommand int) {
	signals := make(chan os.Signal, 8)
	exits := make(chan os.Signal, 1)
	agent := startAgent(ManagedFlag)
	signal.Notify(exits, unix.SIGCHLD)
	// The last three are caught only because they would end a Go program.
	signal.Notify(signals, unix.SIGTERM, unix.SIGINT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGPWR,
		unix.SIGHUP, unix.SIGQUIT, unix.SIGABRT)
	var respawn <-chan time.Time
	for {
		agentEnded, _ := reap(agent)
		if respawn == nil && (agentEnded || agent == 0) {
			agent = 0
			respawn = time.After(respawnPause)
		}
		select {
		case <-exits:
		case <-respawn:
			warn("the agent has ended", errors.New("starting another"))
			agent = startAgent(ManagedFlag)
			respawn = nil
		case received := <-signals:
			switch received {
			case unix.SIGTERM, unix.SIGINT:
				return unix.LINUX_REBOOT_CMD_RESTART
			case unix.SIGUSR1, unix.SIGUSR2, unix.SIGPWR:
				return unix.LINUX_REBOOT_CMD_POWER_OFF
			}
		}
	}
}

// reap collects the children that have ended. It reports whether watched was
// one of them, and whether any child is left.
func reap(watched int) (reaped, more bool) {
	for {
		pid, err := unix.Wait4(-1, nil, unix.WNOHANG, nil)
		if pid <= 0 {
			return reaped, !errors.Is(err, unix.ECHILD)
		}
		reaped = reaped || pid == watched
	}
}

// startAgent returns the new process, or zero.
func startAgent(flag string) int {
	pid, err := syscall.ForkExec(self, []string{agentName, flag}, &syscall.ProcAttr{
		Dir: "/",
		// After a restore everything is slow enough to be preempted, and each signal
		// is more code for an emulator to translate.
		Env:   []string{"GODEBUG=asyncpreemptoff=1"},
		Files: []uintptr{0, 1, 2},
		Sys:   &syscall.SysProcAttr{Setsid: true},
	})
	if err != nil {
		warn("starting the agent", err)
	}
	return pid
}

// KeepAgentRunning restarts the agent for ever, under an init that knows nothing of it.
func KeepAgentRunning() {
	for {
		pid := startAgent(ManagedFlag)
		if agent, err := os.FindProcess(pid); err == nil {
			_, _ = agent.Wait()
		}
		time.Sleep(respawnPause)
	}
}

// RaiseLoopback brings up the interface lo.
func RaiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

// raiseLimits lifts the kernel's 1,024 open files, which builds and servers outgrow. The
// soft limit stays modest for the programs that close every possible descriptor. As under
// Docker, a user's processes are limited only by their cgroup.
func raiseLimits() error {
	files := syscall.Rlimit{Cur: 1 << 16, Max: 1 << 20}
	if err := syscall.Setrlimit(unix.RLIMIT_NOFILE, &files); err != nil {
		return err
	}
	processes := syscall.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	return syscall.Setrlimit(unix.RLIMIT_NPROC, &processes)
}

// configureKernel applies Mirage's settings, and then the image's.
func configureKernel() error {
	const dir = "/proc/sys"
	defaultsErr := applySysctls(dir, defaultSysctls())
	settings, readErr := readSysctls("/")
	return errors.Join(defaultsErr, readErr, applySysctls(dir, settings))
}

func warn(doing string, err error) {
	fmt.Fprintf(os.Stderr, "mirage-init: %s: %v\n", doing, err)
}
