//go:build linux

package framework

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"
)

// State is a VZVirtualMachineState.
type State int

// The states, in Apple's order.
const (
	Stopped State = iota
	Running
	Paused
	Failed
	Starting
	Pausing
	Resuming
	Stopping
	Saving
	Restoring
)

// Machine is a VZVirtualMachine.
type Machine struct {
	config Config
	// Changes is one queue of states, which two readers would steal from each other.
	Changes chan State
	vsock   unsteadyVsock

	mu    sync.Mutex
	state State
	locks []*os.File
	// guest is nil while stopped, and for a machine with no kernel to run.
	guest *qemu
}

// NewMachine takes a configuration that must be valid.
func NewMachine(config Config) *Machine {
	must(config.Validate())
	return &Machine{config: config, Changes: make(chan State, 1024)}
}

// State returns the present state.
func (m *Machine) State() State {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state
}

func (m *Machine) enter(state State) {
	m.state = state
	m.Changes <- state
}

// move makes one transition, which is allowed only from the states in from. The machine is
// in the state via while work runs, and then in success or failure.
func (m *Machine) move(from []State, via, success, failure State, work func(*qemu) error) error {
	m.mu.Lock()
	if !slices.Contains(from, m.state) {
		defer m.mu.Unlock()
		return Fail(4, fmt.Sprintf("Invalid virtual machine state transition from %d to %d.", m.state, via))
	}
	m.enter(via)
	guest := m.guest
	m.mu.Unlock()

	err := work(guest)
	if err != nil {
		success = failure
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.state == via {
		m.settle(success)
	}
	return err
}

func (m *Machine) settle(state State) {
	if state == Stopped || state == Failed {
		for _, lock := range m.locks {
			_ = lock.Close()
		}
		m.locks = nil
		m.guest = nil
	}
	m.enter(state)
}

// Start boots the guest.
func (m *Machine) Start() error {
	return m.move([]State{Stopped, Failed}, Starting, Running, Failed, func(*qemu) error {
		if err := m.acquire(); err != nil {
			return err
		}
		Current().Note("start %s", m.config)
		m.noticeNewIdentifier()
		return m.launch(nil)
	})
}

// acquire takes what a running machine holds: its files and, for macOS, a slot.
func (m *Machine) acquire() error {
	// Collect now, so that a file which the driver failed to keep referenced is closed in every
	// test, and not only by chance.
	runtime.GC()
	mac := Current()
	if m.config.isMac() {
		if mac.Settings().KeychainLocked && mac.Settings().Has(15) {
			return Fail(1, "The virtual machine failed to start.")
		}
		if m.lock(mac.path("slot-1"), os.O_CREATE) != nil && m.lock(mac.path("slot-2"), os.O_CREATE) != nil {
			return Fail(6, "The maximum supported number of active virtual machines has been reached.")
		}
	}
	files := []string{m.config.Platform.Storage, m.config.Loader.Store}
	for _, disk := range m.config.Devices["storage"] {
		if !disk.ReadOnly {
			files = append(files, disk.Path)
		}
	}
	for _, path := range slices.DeleteFunc(files, func(path string) bool { return path == "" }) {
		if err := m.lock(path, 0); err != nil {
			return &Error{
				Domain:               "VZErrorDomain",
				Code:                 2,
				LocalizedDescription: "The storage device attachment is invalid.",
				UserInfo:             "NSPOSIXErrorDomain " + err.Error(),
			}
		}
	}
	return nil
}

func (m *Machine) lock(path string, flag int) error {
	file, err := os.OpenFile(path, os.O_RDWR|flag, 0o600)
	if err != nil {
		return err
	}
	if err := syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return errors.Join(err, file.Close())
	}
	m.locks = append(m.locks, file)
	return nil
}

func (m *Machine) launch(memory *os.File) error {
	config := m.config
	if config.isMac() {
		config = bootInstalled(config)
	}
	if config.Loader.Kernel == "" {
		return nil
	}
	guest, err := startQEMU(config, memory)
	if err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.guest = guest
	go func() {
		<-guest.ended
		m.mu.Lock()
		defer m.mu.Unlock()
		if m.guest == guest && guest.exit == nil {
			m.settle(Stopped)
		} else if m.guest == guest && m.state != Stopping {
			m.settle(Failed)
		}
	}()
	return nil
}

// Pause halts a running machine.
func (m *Machine) Pause() error {
	return m.move([]State{Running}, Pausing, Paused, Running, func(guest *qemu) error {
		return guest.setRunning(false)
	})
}

// Resume lets a paused machine run.
func (m *Machine) Resume() error {
	return m.move([]State{Paused}, Resuming, Running, Paused, func(guest *qemu) error {
		return guest.setRunning(true)
	})
}

// Stop cuts the power.
func (m *Machine) Stop() error {
	return m.move([]State{Running, Paused}, Stopping, Stopped, Failed, func(guest *qemu) error {
		return guest.kill()
	})
}

// running returns the guest of a machine that runs.
func (m *Machine) running() (*qemu, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.state != Running {
		return nil, Fail(3, "The virtual machine is not running.")
	}
	return m.guest, nil
}

// RequestStop presses the power button.
func (m *Machine) RequestStop() error {
	guest, err := m.running()
	if guest == nil {
		return err
	}
	return guest.call("system_powerdown", "{}", nil, nil)
}

// Connect dials the guest's vsock. A machine with no system never answers.
func (m *Machine) Connect(port uint32) (net.Conn, error) {
	guest, err := m.running()
	if err != nil {
		return nil, err
	}
	if guest == nil {
		select {}
	}
	return m.vsock.connect(guest, port)
}

// ServeScreen holds a VNC session on conn.
func (m *Machine) ServeScreen(conn *net.TCPConn, password string) error {
	defer conn.Close()
	guest, err := m.running()
	if guest == nil {
		return err
	}
	return guest.serveScreen(conn, password)
}

// ShowWindow blocks until Mac.CloseWindows.
func (m *Machine) ShowWindow(title string, width, height float64) {
	if syscall.Gettid() != os.Getpid() {
		panic("AppKit was called off the main thread")
	}
	Current().Note("window %s %gx%g", title, width, height)
	for {
		if _, err := os.Stat(Current().path("closed")); err == nil {
			return
		}
		time.Sleep(20 * time.Millisecond)
	}
}

// Save writes the memory of a paused machine to a new file.
func (m *Machine) Save(path string) error {
	return m.move([]State{Paused}, Saving, Paused, Paused, func(guest *qemu) error {
		if Current().Settings().ScreenLocked {
			return Fail(11, "The virtual machine failed to save with error “permission denied”.")
		}
		file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
		if err == nil {
			defer file.Close()
			_, err = file.Write(m.header())
		}
		if err == nil && guest != nil {
			err = guest.save(file)
		}
		if err != nil {
			return Fail(11, "The virtual machine failed to save: "+err.Error())
		}
		m.flushDuringSave()
		m.vsock.saves.Add(1)
		return nil
	})
}

func (m *Machine) header() []byte {
	return []byte(Current().Settings().Release + " " + m.config.shape() + "\n")
}

// Restore leaves a machine that has not been started paused. Like the
// framework, it checks nothing about the disks, and does not say what differs.
func (m *Machine) Restore(path string) error {
	return m.move([]State{Stopped}, Restoring, Paused, Stopped, func(*qemu) error {
		if Current().Settings().ScreenLocked {
			return Fail(12, "The virtual machine failed to restore with error “permission denied”.")
		}
		if err := m.acquire(); err != nil {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		header := make([]byte, len(m.header()))
		_, err = file.Read(header)
		if err != nil || !bytes.Equal(header, m.header()) || m.launch(file) != nil {
			return Fail(12, "The virtual machine failed to restore with error “invalid argument”.")
		}
		Current().Note("restore %s", m.config)
		m.vsock.justRestored.Store(Current().Settings().UnsteadyVsock)
		return nil
	})
}
