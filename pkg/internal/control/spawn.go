package control

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"
	"google.golang.org/grpc"

	"github.com/mirage/mirage/pkg/internal/control/controlpb"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Process describes a supervisor to spawn.
type Process struct {
	Path string
	// Env is its whole environment.
	Env       []string
	SocketDir string
	// Claim is the VM's lock, which it inherits: see InheritedClaim.
	Claim *os.File
	// Stderr takes the last words of a supervisor that panics.
	Stderr *os.File
}

// InheritedClaim returns Process.Claim inside the supervisor.
func InheritedClaim() *os.File {
	const fd = 3
	syscall.CloseOnExec(fd)
	return os.NewFile(fd, "claim")
}

// Spawn starts a detached supervisor and hands it a VM.
func Spawn(ctx context.Context, process Process, launch Launch) (*Client, error) {
	config := clientConfig()
	config.SkipHostEnv = true
	config.UnixSocketConfig = &plugin.UnixSocketConfig{TempDir: process.SocketDir}
	config.RunnerFunc = func(_ hclog.Logger, template *exec.Cmd, socketDir string) (runner.Runner, error) {
		cmd := exec.Command(process.Path) //nolint:noctx // it outlives every context here
		cmd.Env, cmd.Dir = append(template.Env, process.Env...), "/"
		cmd.ExtraFiles, cmd.Stderr = []*os.File{process.Claim}, process.Stderr
		cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
		stdout, err := cmd.StdoutPipe() // for the handshake alone
		return &child{cmd: cmd, stdout: stdout, socketDir: socketDir}, err
	}
	spawned := plugin.NewClient(config)
	address, err := spawned.Start()
	if err != nil {
		return nil, errdefs.New(errdefs.BootFailed, "%s did not start: %w", process.Path, err).WithHint("Read %s.", process.Stderr.Name())
	}
	client, err := dispense(spawned, func() {})
	if err != nil {
		return nil, err
	}
	// Once spawned it gets its VM even if the caller gives up, or it would hold
	// the claim while it waits for one.
	_, err = client.rpc.Start(context.WithoutCancel(ctx), &controlpb.StartRequest{
		Dir: launch.Dir, Socket: address.String(), Gui: launch.GUI, WarmUp: launch.WarmUp, UnheldMs: launch.Unheld.Milliseconds(),
	})
	if err != nil {
		return nil, errors.Join(fromStatus(err), client.Close())
	}
	return client, nil
}

// Attach connects to a supervisor that any front spawned. The socket's folder
// is private and named at random for one supervisor, so whatever answers there
// is the right one.
func Attach(socket string, protocol int) (*Client, error) {
	if protocol > Protocol {
		return nil, errdefs.New(errdefs.Unsupported, "this VM was started by a newer Mirage").WithHint("Upgrade Mirage.")
	}
	// go-plugin dials lazily, and would not notice a dead socket before the first call.
	probe, err := net.Dial("unix", socket) //nolint:noctx // a Unix socket answers at once
	if err != nil {
		return nil, errdefs.New(errdefs.WrongState, "%w", ErrGone)
	}
	_ = probe.Close()
	attached := stranger{detached: make(chan struct{})}
	config := clientConfig()
	config.Reattach = &plugin.ReattachConfig{
		Protocol:     plugin.ProtocolGRPC,
		Addr:         &net.UnixAddr{Net: "unix", Name: socket},
		ReattachFunc: func() (runner.AttachedRunner, error) { return attached, nil },
	}
	return dispense(plugin.NewClient(config), func() { close(attached.detached) })
}

func clientConfig() *plugin.ClientConfig {
	return &plugin.ClientConfig{
		HandshakeConfig:  handshake,
		Plugins:          plugin.PluginSet{pluginName: supervisorPlugin{}},
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		Logger:           hclog.NewNullLogger(),
		GRPCDialOptions:  []grpc.DialOption{grpc.WithStaticStreamWindowSize(window), grpc.WithStaticConnWindowSize(window), grpc.WithIdleTimeout(0)},
	}
}

func dispense(from *plugin.Client, detach func()) (*Client, error) {
	protocol, err := from.Client()
	if err != nil {
		detach()
		return nil, fromStatus(err)
	}
	dispensed, err := protocol.Dispense(pluginName)
	if err != nil {
		detach()
		return nil, err
	}
	client := dispensed.(*Client)
	client.detach = sync.OnceFunc(detach)
	return client, nil
}

type sameHost struct{}

func (sameHost) PluginToHost(network, address string) (string, string, error) {
	return network, address, nil
}

func (sameHost) HostToPlugin(network, address string) (string, string, error) {
	return network, address, nil
}

// child runs a supervisor that shares no terminal, stdin or stderr with its front.
type child struct {
	sameHost
	cmd       *exec.Cmd
	stdout    io.ReadCloser
	socketDir string
}

func (c *child) Start(context.Context) error     { return c.cmd.Start() }
func (c *child) Wait(context.Context) error      { return c.cmd.Wait() }
func (c *child) Diagnose(context.Context) string { return "" }
func (c *child) Stdout() io.ReadCloser           { return c.stdout }
func (c *child) Stderr() io.ReadCloser           { return io.NopCloser(strings.NewReader("")) }
func (c *child) Name() string                    { return c.cmd.Path }
func (c *child) ID() string                      { return strconv.Itoa(c.cmd.Process.Pid) }

// Kill is reached only when the handshake fails.
func (c *child) Kill(context.Context) error {
	return errors.Join(c.cmd.Process.Kill(), os.RemoveAll(c.socketDir))
}

// stranger stands for a supervisor that is not our child. It knows no pid, so
// it can never signal a process that has reused one.
type stranger struct {
	sameHost
	detached chan struct{}
}

func (s stranger) Wait(context.Context) error {
	<-s.detached
	return nil
}

func (stranger) Kill(context.Context) error { return nil }
func (stranger) ID() string                 { return pluginName }
