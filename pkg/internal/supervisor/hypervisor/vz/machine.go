//go:build (darwin && cgo) || vzstub

package vz

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Code-Hex/vz/v3"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/vz/native"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/vz/plan"
	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor/vz/slots"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	// stopTimeout is how long Kill waits for the framework to stop a machine.
	stopTimeout  = 20 * time.Second
	pollInterval = 20 * time.Millisecond
	// consoleDrainTimeout is how long the console is still read after the machine has ended.
	consoleDrainTimeout = 100 * time.Millisecond
)

// machine is a guest in the framework. It must hold on to the files of the plan and of the
// console: vz uses their descriptors, but does not keep the garbage collector from closing them.
type machine struct {
	host   plan.Mac
	plan   plan.Plan
	config *vz.VirtualMachineConfiguration
	vm     *vz.VirtualMachine
	vsock  *vz.VirtioSocketDevice
	screen screen

	// failedDials counts the connections to the agent that have failed in a row.
	failedDials atomic.Int64
	windowShown atomic.Bool
	killOnce    sync.Once

	endOnce sync.Once
	// cleanups run when the machine ends, the last one first.
	cleanups []func()
	// ended is closed once crash is final.
	ended chan struct{}
	crash error
}

var (
	_ hypervisor.Saver        = (*machine)(nil)
	_ hypervisor.ScreenDialer = (*machine)(nil)
	_ hypervisor.WindowShower = (*machine)(nil)
)

// newMachine returns a machine that has yet to be started.
func newMachine(host plan.Mac, planned plan.Plan) (*machine, error) {
	m := &machine{host: host, plan: planned, ended: make(chan struct{})}
	if err := m.claimSlot(); err != nil {
		m.end(nil)
		return nil, err
	}
	if err := m.build(); err != nil {
		m.end(nil)
		return nil, err
	}
	// A missing VNC server never fails a start. It is private API that any update of macOS
	// may take away, and the VM is of use without it.
	m.screen.missing = m.startVNC()
	return m, nil
}

// claimSlot enters a macOS guest in the table of those that run.
//
// Apple says that running two guests with one identifier is undefined. It is common practice
// for copies of a disk, but untried for forks of one memory, so a second fork is refused.
func (m *machine) claimSlot() error {
	if m.plan.Hardware.Boot != vm.BootMacOS {
		return nil
	}
	table, err := slots.OfUser()
	if err != nil {
		return err
	}
	key := slots.Key{Machine: m.plan.Identity.Machine, MAC: m.plan.Identity.MAC, Bridge: m.plan.Bridge}
	release, err := table.Claim(m.plan.Name, key)
	switch {
	case errors.Is(err, slots.ErrTaken) && m.plan.Restore != nil:
		return errdefs.New(api.CodeWrongState,
			"%w: %w", hypervisor.ErrRestoreLater, hypervisor.ErrIdentityInUse).
			WithHint("Stop or suspend the other one. Or drop this one's memory with "+
				"`mirage stop --force %s` (vm_stop with force), and it boots from its disk.",
				m.plan.Name)
	case errors.Is(err, slots.ErrTaken):
		return errdefs.New(api.CodeWrongState, "%w", hypervisor.ErrIdentityInUse).
			WithHint("Stop the other one first.")
	case err != nil:
		return err
	}
	m.cleanups = append(m.cleanups, release)
	return nil
}

func (m *machine) build() error {
	console, err := m.openConsole()
	if err != nil {
		return err
	}
	m.config, err = configure(m.plan, console)
	if err != nil {
		return err
	}
	m.vm, err = vz.NewVirtualMachine(m.config)
	if err != nil {
		return err
	}
	m.vsock = m.vm.SocketDevices()[0]
	return nil
}

// openConsole copies the guest's console to the plan's. Its input stays open
// and silent.
func (m *machine) openConsole() (serialFiles, error) {
	input, inputWriter, err := os.Pipe()
	if err != nil {
		return serialFiles{}, err
	}
	m.cleanups = append(m.cleanups, func() {
		_ = input.Close()
		_ = inputWriter.Close()
	})
	log, output, err := os.Pipe()
	if err != nil {
		return serialFiles{}, err
	}
	sink := m.plan.Console
	if sink == nil {
		sink = io.Discard
	}
	copied := make(chan struct{})
	go func() {
		defer close(copied)
		_, _ = io.Copy(sink, log)
		_, _ = io.Copy(io.Discard, log) // a full log must not block the guest
	}()
	m.cleanups = append(m.cleanups, func() {
		_ = output.Close()
		// Apple's helper process has a copy of output, and may be slow to close it.
		_ = log.SetReadDeadline(time.Now().Add(consoleDrainTimeout))
		<-copied
		_ = log.Close()
	})
	return serialFiles{input: input, output: output}, nil
}

// powerOn boots or restores the machine. After an error the machine has ended,
// or ends as soon as the framework answers.
func (m *machine) powerOn(ctx context.Context) error {
	var bootErr error
	booted := make(chan struct{})
	go func() {
		defer close(booted)
		bootErr = m.boot()
		go m.watch()
		if bootErr != nil {
			m.Kill()
			<-m.ended
		}
	}()
	err := await(ctx, func() error {
		<-booted
		return bootErr
	})
	if err != nil {
		go func() {
			<-booted
			m.Kill()
		}()
	}
	return err
}

func (m *machine) boot() error {
	switch {
	case m.plan.Restore != nil:
		return m.restore(m.plan.Restore.State)
	case m.plan.Account != nil:
		return native.StartProvisioned(m.vm, *m.plan.Account)
	default:
		return m.vm.Start()
	}
}

func (m *machine) restore(state string) error {
	if err := m.canSave(); err != nil {
		return fmt.Errorf("%w: %w", hypervisor.ErrRestore, err)
	}
	if _, err := os.Stat(state); err != nil {
		return fmt.Errorf("%w: %w", hypervisor.ErrRestore, err)
	}
	if err := restoreState(m.vm, state); err != nil {
		return err
	}
	return m.vm.Resume()
}

// watch is the one reader of vz's queue of states. The queue may hold old ones,
// so each only prompts a look at the present state.
func (m *machine) watch() {
	for {
		switch m.vm.State() {
		case vz.VirtualMachineStateStopped:
			m.end(nil)
		case vz.VirtualMachineStateError:
			m.end(plan.Crashed())
		default:
		}
		select {
		case <-m.vm.StateChangedNotify():
		case <-m.ended:
			return
		}
	}
}

// end marks the machine as ended. Only the first call counts.
func (m *machine) end(crash error) {
	m.endOnce.Do(func() {
		for _, cleanup := range slices.Backward(m.cleanups) {
			cleanup()
		}
		m.crash = crash
		close(m.ended)
	})
}

func (m *machine) Wait() error {
	<-m.ended
	return m.crash
}

func (m *machine) Kill() {
	m.killOnce.Do(func() { go m.stop() })
}

// stop asks the framework to stop the machine, until it has ended or stopTimeout is over.
func (m *machine) stop() {
	giveUp := time.AfterFunc(stopTimeout, func() {
		m.end(errdefs.New(api.CodeTimeout,
			"Virtualization.framework did not stop the VM, which now ends with its supervisor"))
	})
	defer giveUp.Stop()
	for {
		// The framework refuses to stop while a pause or a save is under way.
		if m.vm.CanStop() {
			_ = m.vm.Stop()
		}
		select {
		case <-m.ended:
			return
		case <-time.After(pollInterval):
		}
	}
}

func (m *machine) PowerButton(ctx context.Context) error {
	return explain(await(ctx, func() error {
		_, err := m.vm.RequestStop()
		return err
	}))
}

func (m *machine) Pause(ctx context.Context) error {
	if m.vm.State() == vz.VirtualMachineStatePaused {
		return nil
	}
	return explain(await(ctx, m.vm.Pause))
}

// Resume first waits for any pause or save that is still under way because its caller gave up.
func (m *machine) Resume(ctx context.Context) error {
	for {
		switch m.vm.State() {
		case vz.VirtualMachineStateRunning:
			return nil
		case vz.VirtualMachineStatePausing, vz.VirtualMachineStateSaving:
			if err := m.waitToPoll(ctx); err != nil {
				return err
			}
		default:
			return explain(await(ctx, m.vm.Resume))
		}
	}
}

// waitToPoll waits for pollInterval. It fails if the machine or ctx ends first.
func (m *machine) waitToPoll(ctx context.Context) error {
	select {
	case <-time.After(pollInterval):
		return nil
	case <-m.ended:
		return errdefs.New(api.CodeWrongState, "the VM has stopped")
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (m *machine) canSave() error {
	if err := m.host.CanSave(); err != nil {
		return err
	}
	if ok, err := validateSave(m.config); !ok {
		return errdefs.New(api.CodeUnsupported,
			"this macOS cannot save the memory of a VM with these devices: %v", explain(err)).
			WithHint("Stop the VM to snapshot its disk alone, " +
				"or turn off audio, microphone, VNC and display with `mirage set` (vm_configure).")
	}
	return nil
}

func (m *machine) Save(ctx context.Context, to hypervisor.SaveTarget) error {
	if err := m.canSave(); err != nil {
		return err
	}
	if err := await(ctx, func() error { return saveState(m.vm, to.State) }); err != nil {
		return explain(err)
	}
	// The caller clones the disks next, and a clone has only what was flushed.
	for _, drive := range m.plan.Drives {
		if !drive.ReadOnly {
			if err := hostfs.Sync(drive.Path); err != nil {
				return err
			}
		}
	}
	return nil
}
