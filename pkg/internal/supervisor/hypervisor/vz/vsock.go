//go:build (darwin && cgo) || vzstub

package vz

import (
	"context"
	"net"
	"time"

	"github.com/Code-Hex/vz/v3"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/sleep"
)

// connectTimeout ends a vsock call that nobody in the guest answers.
const connectTimeout = 2 * time.Second

func (m *machine) Line() wire.Line { return wire.Line{Vsock: m.dialAgent} }

// dialAgent waits longer after each failure, since a guest without an agent is
// dialled for as long as it runs.
func (m *machine) dialAgent(ctx context.Context) (net.Conn, error) {
	backoff := min(time.Duration(m.failedDials.Load())*time.Millisecond, time.Second)
	_ = sleep.For(ctx, backoff) // connect reports the end of ctx
	conn, err := m.connect(ctx)
	if err != nil {
		m.failedDials.Add(1)
		return nil, err
	}
	m.failedDials.Store(0)
	return conn, nil
}

// connect makes one attempt. With nobody listening, the framework either answers
// with an error or does not answer.
func (m *machine) connect(ctx context.Context) (net.Conn, error) {
	if m.vm.State() != vz.VirtualMachineStateRunning {
		return nil, errdefs.New(api.CodeAgentUnreachable, "the VM is not running")
	}
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	// connected has no buffer, so that a connection which comes too late is closed.
	connected := make(chan net.Conn)
	failed := make(chan error, 1)
	go func() {
		conn, err := m.vsock.Connect(wire.VsockPort)
		if err != nil {
			failed <- err
			return
		}
		select {
		case connected <- conn:
		case <-ctx.Done():
			_ = conn.Close()
		}
	}()
	select {
	case conn := <-connected:
		return conn, nil
	case err := <-failed:
		return nil, errdefs.New(api.CodeAgentUnreachable, "the agent does not listen: %v", err)
	case <-ctx.Done():
		return nil, errdefs.New(api.CodeAgentUnreachable,
			"the agent does not listen: %w", context.Cause(ctx))
	}
}
