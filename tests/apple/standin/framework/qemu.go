//go:build linux

package framework

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// qemu is an emulated guest. The methods that a machine with no guest calls
// work on nil.
type qemu struct {
	cmd     *exec.Cmd
	ended   chan struct{}
	exit    error
	connect func(port uint32) (net.Conn, error)

	monitorLock sync.Mutex
	monitor     *net.UnixConn
	replies     *json.Decoder

	// saved is the memory as of this pause, which QEMU writes only once.
	saved []byte
}

func startQEMU(config Config, memory *os.File) (*qemu, error) {
	q := &qemu{ended: make(chan struct{})}
	q.addBoard(config)
	q.monitor = q.socket("monitor")
	q.replies = json.NewDecoder(q.monitor)
	q.add("-qmp chardev:monitor")
	q.addDevices(config)
	if memory != nil {
		q.add("-S -incoming fd:%d", q.pass(int(memory.Fd())))
	}

	var stderr bytes.Buffer
	q.cmd.Stderr = &stderr
	q.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	go func() {
		runtime.LockOSThread() // Pdeathsig follows the thread
		defer close(q.ended)
		q.exit = q.cmd.Start()
		for _, file := range q.cmd.ExtraFiles {
			_ = file.Close()
		}
		if q.exit == nil {
			q.exit = q.cmd.Wait()
		}
	}()
	err := q.call("qmp_capabilities", "{}", nil, nil)
	if err == nil && memory != nil {
		err = q.await("query-status", "paused")
	}
	if err != nil {
		<-q.ended
		return nil, Fail(1, fmt.Sprintf("QEMU failed (%v): %s", q.exit, &stderr))
	}
	return q, nil
}

// add appends the words of format to the command line.
func (q *qemu) add(format string, args ...any) {
	q.cmd.Args = append(q.cmd.Args, strings.Fields(fmt.Sprintf(format, args...))...)
}

// pass hands QEMU a copy of a descriptor, and returns its number there.
func (q *qemu) pass(fd int) int {
	copied, _, errno := syscall.Syscall(syscall.SYS_FCNTL, uintptr(fd), syscall.F_DUPFD_CLOEXEC, 0)
	if errno != 0 {
		panic("a descriptor was closed while the framework used it")
	}
	q.cmd.ExtraFiles = append(q.cmd.ExtraFiles, os.NewFile(copied, ""))
	return 2 + len(q.cmd.ExtraFiles)
}

// socket makes a character device, and returns the host's end.
func (q *qemu) socket(id string) *net.UnixConn {
	ours, theirs := socketPair()
	defer theirs.Close()
	file, err := theirs.File()
	must(err)
	defer file.Close()
	q.add("-chardev socket,id=%s,fd=%d", id, q.pass(int(file.Fd())))
	return ours
}

func socketPair() (a, b *net.UnixConn) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	must(err)
	wrap := func(fd int) *net.UnixConn {
		file := os.NewFile(uintptr(fd), "")
		defer file.Close()
		conn, err := net.FileConn(file)
		must(err)
		return conn.(*net.UnixConn)
	}
	return wrap(fds[0]), wrap(fds[1])
}

func (q *qemu) addBoard(config Config) {
	program := "qemu-system-x86_64"
	machine := "q35,i8042=off,sata=off"
	cpu := "max,erms=off,fsrm=off,la57=off"
	if Current().Settings().Arch == "arm64" {
		program = "qemu-system-aarch64"
		machine = "virt,gic-version=3"
		cpu = "neoverse-n1"
	}
	q.cmd = exec.CommandContext(context.Background(), program,
		"-machine", machine+",memory-backend=ram", "-cpu", cpu)
	q.add("-accel tcg -nodefaults -no-user-config -display none -global virtio-pci.disable-legacy=on")
	q.add("-smp %d -object memory-backend-memfd,id=ram,size=%dM,share=on", config.CPUs, config.Memory>>20)
	q.cmd.Args = append(q.cmd.Args, "-kernel", config.Loader.Kernel, "-initrd", config.Loader.Initrd,
		"-append", config.Loader.Cmdline+" mitigations=off cryptomgr.notests no_timer_check")
}

func (q *qemu) addDevices(config Config) {
	q.add("-device virtio-serial-pci")
	for _, console := range config.Devices["serial"] {
		q.add("-chardev file,id=console,append=on,path=/proc/self/fd/%d", q.pass(console.FD))
		q.add("-device virtconsole,chardev=console")
	}
	for i, disk := range config.Devices["storage"] {
		const drive = "if=none,id=disk%d,driver=raw,file.driver=file,file.locking=off,readonly=%t,file.filename=%s"
		path := strings.ReplaceAll(disk.Path, ",", ",,")
		q.cmd.Args = append(q.cmd.Args, "-drive", fmt.Sprintf(drive, i, disk.ReadOnly, path))
		q.add("-device virtio-blk-pci,drive=disk%d,serial=%s", i, disk.Serial)
	}
	for _, card := range config.Devices["network"] {
		q.add("-netdev socket,id=net,fd=%d", q.pass(card.FD))
		q.add("-device virtio-net-pci,netdev=net,romfile=,mac=%s", card.MAC)
	}
	for _, screen := range config.Devices["graphics"] {
		q.add("-device virtio-gpu-pci,xres=%d,yres=%d -vnc none,password=on", screen.Width, screen.Height)
	}
	// The VNC server is known to work only the USB devices.
	if config.has("usb keyboard") {
		q.add("-device virtio-keyboard-pci")
	}
	if config.has("usb pointer") {
		q.add("-device virtio-tablet-pci")
	}
	if Current().Settings().VsockDevice {
		q.connect = serveVsock(q.socket("vsock")).connect
		q.add("-device vhost-user-vsock-pci,chardev=vsock")
		return
	}
	q.connect = newSerialBridge(q.socket("control"), q.socket("data")).connect
	q.add("-device virtserialport,chardev=control,name=org.mirage.control")
	q.add("-device virtserialport,chardev=data,name=org.mirage.data")
}

// call runs one command of the monitor, with file's descriptor attached if there is one.
func (q *qemu) call(command, arguments string, file *os.File, status *string) error {
	q.monitorLock.Lock()
	defer q.monitorLock.Unlock()
	var rights []byte
	if file != nil {
		rights = syscall.UnixRights(int(file.Fd()))
	}
	message := fmt.Appendf(nil, `{"execute":%q,"arguments":%s}`, command, arguments)
	if _, _, err := q.monitor.WriteMsgUnix(message, rights, nil); err != nil {
		return err
	}
	for {
		var reply struct {
			Return *struct{ Status string }
			Error  *struct{ Desc string }
		}
		switch err := q.replies.Decode(&reply); {
		case err != nil:
			return err
		case reply.Error != nil:
			return errors.New(reply.Error.Desc)
		case reply.Return != nil:
			if status != nil {
				*status = reply.Return.Status
			}
			return nil
		}
	}
}

func (q *qemu) await(query, want string) error {
	var status string
	for {
		if err := q.call(query, "{}", nil, &status); err != nil || status == want {
			return err
		}
		if status == "failed" {
			return errors.New(query + ": failed")
		}
		time.Sleep(5 * time.Millisecond)
	}
}

func (q *qemu) setRunning(running bool) error {
	if q == nil {
		return nil
	}
	q.saved = nil
	if running {
		return q.call("cont", "{}", nil, nil)
	}
	return q.call("stop", "{}", nil, nil)
}

func (q *qemu) kill() error {
	if q != nil {
		_ = q.cmd.Process.Kill()
		<-q.ended
	}
	return nil
}

func (q *qemu) save(file *os.File) error {
	if q.saved == nil {
		memory, err := q.readMemory()
		if err != nil {
			return err
		}
		q.saved = memory
	}
	_, err := file.Write(q.saved)
	return err
}

// readMemory migrates the guest into a socket, and returns what came out of it.
func (q *qemu) readMemory() ([]byte, error) {
	ours, theirs := socketPair()
	defer ours.Close()
	if err := errors.Join(q.sendFD(theirs, "state"), theirs.Close()); err != nil {
		return nil, err
	}
	if err := q.call("migrate-set-parameters", `{"max-bandwidth":100000000000}`, nil, nil); err != nil {
		return nil, err
	}
	if err := q.call("migrate", `{"uri":"fd:state"}`, nil, nil); err != nil {
		return nil, err
	}
	memory, err := io.ReadAll(ours)
	if err != nil {
		return nil, err
	}
	return memory, q.await("query-migrate", "completed")
}

func (q *qemu) sendFD(conn interface{ File() (*os.File, error) }, name string) error {
	file, err := conn.File()
	if err != nil {
		return err
	}
	defer file.Close()
	return q.call("getfd", fmt.Sprintf(`{"fdname":%q}`, name), file, nil)
}

func (q *qemu) serveScreen(conn *net.TCPConn, password string) error {
	arguments := fmt.Sprintf(`{"protocol":"vnc","password":%q}`, password)
	if err := q.call("set_password", arguments, nil, nil); err != nil {
		return err
	}
	if err := q.sendFD(conn, "viewer"); err != nil {
		return err
	}
	return q.call("add_client", `{"protocol":"vnc","fdname":"viewer"}`, nil, nil)
}
