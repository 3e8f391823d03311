package fake

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/socketpair"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// The descriptors that a guest inherits, after its standard three.
const (
	fdControl = iota + 3
	fdData
	fdFrames
	fdBus
	fdLock
	fdEnd
)

// The bus is a socket on which the guest tells the driver that it is ready, and asks for
// its files to be written to its disk. Each message is one of these bytes.
const (
	busReady  = 'R'
	busSync   = 'S'
	busDone   = 'D'
	busFailed = 'F'
)

// agentPID is the agent's id in the guest. Process 1 is a shell, which reaps orphans.
const agentPID = 2

// boot is the guest's processes from one start to the next reboot or power-off.
type boot struct {
	init *exec.Cmd
	// exited is closed when every process has ended.
	exited chan struct{}
	bus    *net.UnixConn
	// root is the guest's root folder, which stays readable after its processes have ended.
	root *os.File
}

// startBoot returns once the guest has its files.
func (m *machine) startBoot(restore *hypervisor.SavedMemory) (*boot, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	description, err := json.Marshal(describe(m.spec, restore))
	if err != nil {
		return nil, err
	}
	bus, guestBus, err := socketpair.Stream()
	if err != nil {
		return nil, err
	}

	// The second command keeps the shell from replacing itself with the agent.
	cmd := exec.Command(busybox, "sh", "-c", `"$0"; exit $?`, self) //nolint:noctx // it outlives its start
	cmd.Env = []string{
		guestVariable + "=" + string(description),
		"GORACE=halt_on_error=1 atexit_sleep_ms=0",
	}
	cmd.Stdout = m.guestConsole
	cmd.Stderr = m.guestConsole
	cmd.ExtraFiles = []*os.File{m.guestControl, m.guestData, m.spec.Frames, guestBus, m.spec.Lock}
	cmd.SysProcAttr = newNamespaces()

	b := &boot{init: cmd, exited: make(chan struct{}), bus: bus}
	err = b.spawn(m.spec.Hardware.CPUs)
	_ = guestBus.Close()
	if err != nil {
		b.close()
		return nil, fmt.Errorf("starting a fake guest, which needs user namespaces: %w", err)
	}
	if err := b.awaitReady(); err != nil {
		b.kill()
		b.wait()
		b.close()
		return nil, fmt.Errorf("the fake guest did not boot: %w", err)
	}
	return b, nil
}

// awaitReady waits for the guest to send busReady, and then opens its root folder.
func (b *boot) awaitReady() error {
	if _, err := b.bus.Read(make([]byte, 1)); err != nil {
		return err
	}
	root, err := os.Open(fmt.Sprintf("/proc/%d/root", b.init.Process.Pid))
	if err != nil {
		return err
	}
	b.root = root
	return nil
}

// newNamespaces makes a process root of namespaces of its own, which end with the caller.
func newNamespaces() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNS | unix.CLONE_NEWPID |
			unix.CLONE_NEWNET | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC,
		UidMappings: []syscall.SysProcIDMap{{ContainerID: 0, HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{ContainerID: 0, HostID: os.Getegid(), Size: 1}},
		Setsid:      true,
		Pdeathsig:   syscall.SIGKILL,
	}
}

// spawn starts the guest from a thread of its own: the guest inherits that thread's
// processors, and is killed when the thread ends.
func (b *boot) spawn(cpus int) error {
	started := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer close(b.exited)
		if err := limitProcessors(cpus); err != nil {
			started <- err
			return
		}
		if err := b.init.Start(); err != nil {
			started <- err
			return
		}
		started <- nil
		_ = b.init.Wait() // boot.wait reads the status
	}()
	return <-started
}

// limitProcessors confines the calling thread to some of its processors.
func limitProcessors(count int) error {
	var set unix.CPUSet
	if err := unix.SchedGetaffinity(0, &set); err != nil {
		return err
	}
	const maxProcessors = 1024
	for _, cpu := range rand.Perm(maxProcessors) {
		if set.Count() > count {
			set.Clear(cpu)
		}
	}
	return unix.SchedSetaffinity(0, &set)
}

// serveSyncs answers the guest's requests to sync, until the guest has ended.
func (b *boot) serveSyncs(sync func() error) {
	for {
		if _, err := b.bus.Read(make([]byte, 1)); err != nil {
			return
		}
		answer := []byte{busDone}
		if sync() != nil {
			answer = []byte{busFailed}
		}
		_, _ = b.bus.Write(answer) // the next read fails too
	}
}

// ending is the way in which a boot ended.
type ending int

const (
	crashed ending = iota
	poweredOff
	rebooted
)

// wait says how the guest ended. The kernel reports a reboot(2) in a namespace as a
// signal: SIGHUP for a restart, and SIGINT for a power-off.
func (b *boot) wait() ending {
	<-b.exited
	status := b.init.ProcessState.Sys().(syscall.WaitStatus)
	switch {
	case status.Signal() == syscall.SIGHUP:
		return rebooted
	case status.Signal() == syscall.SIGINT, status.ExitStatus() == 0:
		return poweredOff
	default:
		return crashed
	}
}

func (b *boot) kill() { _ = b.init.Process.Kill() }

func (b *boot) close() {
	_ = b.bus.Close()
	_ = b.root.Close()
}

// path returns where this process finds a file of the guest.
func (b *boot) path(guestPath string) string {
	return fmt.Sprintf("/proc/%d/fd/%d%s", os.Getpid(), b.root.Fd(), guestPath)
}
