package fake

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/mirage/mirage/pkg/internal/guest/agent"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// IgnorePowerOff is the path of a file. While the guest has it, it does not shut down.
const IgnorePowerOff = "/run/ignore-power-off"

// guestVariable holds a description, in the environment of a guest's first process.
const guestVariable = "MIRAGE_FAKE_GUEST"

// shutdownGrace is how long the guest's programs have to end.
const shutdownGrace = 3 * time.Second

// description is what a guest is told of itself.
type description struct {
	MemoryMB int
	MAC      string
	Disks    []hypervisor.Disk
	// State is the saved memory to take the files from, in place of the first disk.
	State string
}

func describe(spec hypervisor.Spec, restore *hypervisor.SavedMemory) description {
	described := description{
		MemoryMB: spec.Hardware.MemoryMB,
		MAC:      spec.Identity.MAC,
		Disks:    spec.Disks,
	}
	if restore != nil {
		described.State = restore.State
	}
	return described
}

// RunGuestIfAsked returns at once, unless this process was started to be a guest.
func RunGuestIfAsked() {
	encoded := os.Getenv(guestVariable)
	// The pid shows that this is a new namespace. Anywhere else, a guest's shutdown would
	// end every process of the user.
	if encoded == "" || os.Getpid() != agentPID {
		return
	}
	if err := runGuest(encoded); err != nil {
		fmt.Fprintln(os.Stderr, "fake guest:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

func runGuest(encoded string) error {
	for fd := fdControl; fd < fdEnd; fd++ {
		syscall.CloseOnExec(fd)
	}
	var described description
	if err := json.Unmarshal([]byte(encoded), &described); err != nil {
		return err
	}
	control, err := net.FileConn(os.NewFile(fdControl, "control"))
	if err != nil {
		return err
	}
	data, err := net.FileConn(os.NewFile(fdData, "data"))
	if err != nil {
		return err
	}
	bus, err := net.FileConn(os.NewFile(fdBus, "bus"))
	if err != nil {
		return err
	}
	if err := plugInCard(); err != nil {
		return fmt.Errorf("making the network card: %w", err)
	}
	attached, err := openAttached(described.Disks)
	if err != nil {
		return err
	}
	if err := enterRoot(described); err != nil {
		return fmt.Errorf("making the root folder: %w", err)
	}

	button := make(chan os.Signal, 1)
	signal.Notify(button, syscall.SIGTERM)
	pressButton := func() error { return syscall.Kill(agentPID, syscall.SIGTERM) }
	server := agent.New(&system{
		Linux:    agent.Linux{Managed: true, PowerOff: pressButton},
		bus:      bus,
		attached: attached,
	})
	if _, err := bus.Write([]byte{busReady}); err != nil {
		return err
	}
	transports := agent.Transports{Serial: func() (wire.Port, error) { return data, nil }}
	go func() { _ = server.ServeControl(control, transports) }()

	for range button {
		if _, err := os.Stat(IgnorePowerOff); errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	shutDown(server)
	return nil
}

// shutDown gives the guest's programs a moment to end in order.
func shutDown(server *agent.Server) {
	const everyoneElse = -1
	_ = syscall.Kill(everyoneElse, syscall.SIGTERM)
	grace, cancel := context.WithTimeout(context.Background(), shutdownGrace)
	defer cancel()
	for grace.Err() == nil {
		alone := syscall.Kill(everyoneElse, 0) != nil
		if alone && server.Idle() {
			break
		}
		time.Sleep(2 * time.Millisecond)
	}
	server.Leave()
}

// system is a Linux guest, less what would reach the kernel that it shares with the host.
type system struct {
	agent.Linux

	syncing sync.Mutex
	bus     net.Conn

	attached []*os.File
}

// Setup leaves the clock and the random numbers alone.
func (s *system) Setup(setup wire.Setup) ([]string, error) {
	setup.Time = time.Time{}
	setup.Entropy = nil
	return s.Linux.Setup(setup)
}

// Sync has the driver write the guest's files to its disk.
func (s *system) Sync() error {
	s.syncing.Lock()
	defer s.syncing.Unlock()
	message := []byte{busSync}
	if _, err := s.bus.Write(message); err != nil {
		return err
	}
	if _, err := s.bus.Read(message); err != nil {
		return err
	}
	if message[0] != busDone {
		return errors.New("the disk could not be written")
	}
	return nil
}

// SetBootID writes over the file that stands for the kernel's.
func (s *system) SetBootID(id string) error {
	return os.WriteFile(wire.KernelBootID, []byte(id+"\n"), 0o644)
}

// Spawn runs every program as root, the only user that the namespace has.
func (s *system) Spawn(path string, argv []string, attr *syscall.ProcAttr) (agent.Tree, error) {
	attr.Sys.Credential = nil
	return s.Linux.Spawn(path, argv, attr)
}

// SpawnOnTerminal does the same for a program that has a terminal.
func (s *system) SpawnOnTerminal(path string, argv []string, attr *syscall.ProcAttr) (agent.Tree, error) {
	attr.Sys.Credential = nil
	return s.Linux.SpawnOnTerminal(path, argv, attr)
}
