// Package control connects fronts to supervisors. It is the only package that
// knows go-plugin, whose defaults assume a child that dies with its one parent:
// here the child is detached, and any number of later fronts reattach.
package control

import (
	"context"
	"io"
	"time"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/mirage/mirage/pkg/internal/proto/control/controlpb"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Protocol changes only with a break in control.proto.
const Protocol = 1

// AgentVariable holds, in a supervisor's environment, the path of the current agent for its guest.
// A Mac's supervisor may be a signed copy, with no agent beside it.
const AgentVariable = "MIRAGE_SUPERVISOR_AGENT"

// TransportVariable holds, in a supervisor's environment, the value of the setting transport.
const TransportVariable = "MIRAGE_SUPERVISOR_TRANSPORT"

// DeletionShutdownTimeout is how long a guest has to shut down before its VM goes to the trash.
const DeletionShutdownTimeout = 8 * time.Second

// Service is what a supervisor does. control.proto describes each call.
type Service interface {
	JobService
	Start(ctx context.Context, launch Launch) error
	Ready(ctx context.Context) error
	// Hold admits one holder, ever.
	Hold() (release func(), err error)
	Stop(ctx context.Context, force bool) (forced bool, err error)
	Pause(ctx context.Context) error
	Resume(ctx context.Context) error
	Suspend(ctx context.Context) error
	Capture(ctx context.Context, dir string) (Capture, error)
	FreezeAttached(ctx context.Context) (name string, err error)
	Reconfigure(ctx context.Context) error
	Eject(ctx context.Context) error
	Open(ctx context.Context, target Target) (conn io.ReadWriteCloser, password string, err error)
	// AwaitRecord returns at once while the VM lives, and otherwise when its record shows how it ended.
	// It is no call of its own: the server runs it before it reports any error.
	AwaitRecord(ctx context.Context)
}

// Launch tells a new supervisor what to run.
type Launch struct {
	// Dir is the VM's folder.
	Dir string
	// Socket is where the supervisor listens. Spawn fills it in.
	Socket string
	GUI    bool
	// WarmUp runs a command before the VM counts as ready, so that the next one
	// finds its code loaded and, under emulation, translated.
	WarmUp bool
	// FromTemplate says that the VM's saved memory is a warm template's, which can be made again.
	FromTemplate bool
	// HolderTimeout is how long a scratch VM waits for a front to call Hold. Then it ends.
	HolderTimeout time.Duration
}

// Capture is a running machine's disk and memory, from one pause.
type Capture struct {
	Bundle vm.Bundle
	Pause  time.Duration
}

// Target is what a tunnel leads to.
type Target string

// The targets.
const (
	Agent  Target = "agent"
	Screen Target = "screen"
	// Observer is Agent for a call that does not count as using the VM.
	Observer Target = "observer"
	// Usage sends the JSON of a vm.Usage, and ends. It does not count as using the VM either.
	Usage Target = "usage"
	// SSH is port 22 of a macOS guest that is being provisioned.
	SSH Target = "ssh"
	// Screenshot sends one picture of the screen as a PPM, and ends.
	Screenshot Target = "photograph"
)

const (
	pluginName = "supervisor"
	// windowSize is the flow-control window of a tunnel. A fixed one also stops
	// gRPC's pings to measure the link.
	windowSize = 2 << 20
)

var handshake = plugin.HandshakeConfig{
	ProtocolVersion:  Protocol,
	MagicCookieKey:   "MIRAGE_PLUGIN",
	MagicCookieValue: pluginName,
}

type supervisorPlugin struct {
	plugin.NetRPCUnsupportedPlugin
	service Service
}

func (p supervisorPlugin) GRPCServer(_ *plugin.GRPCBroker, s *grpc.Server) error {
	controlpb.RegisterSupervisorServer(s, server{service: p.service})
	return nil
}

func (supervisorPlugin) GRPCClient(
	_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn,
) (any, error) {
	return controlpb.NewSupervisorClient(conn), nil
}
