package control

import (
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"github.com/hashicorp/go-plugin/runner"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control/controlpb"
)

// Process describes a supervisor to spawn.
type Process struct {
	Path string
	// Env is its whole environment.
	Env       []string
	SocketDir string
	// Claim is the VM's lock, which it inherits: see InheritedClaim.
	Claim *os.File
	// Stderr receives the stack trace of a supervisor that panics.
	Stderr *os.File
}

// claimFD is the descriptor in which a supervisor has Process.Claim.
const claimFD = 3

// InheritedClaim returns Process.Claim inside the supervisor.
func InheritedClaim() *os.File {
	syscall.CloseOnExec(claimFD)
	return os.NewFile(claimFD, "claim")
}

// Spawn starts a detached supervisor and hands it a VM.
func Spawn(ctx context.Context, process Process, launch Launch) (*Client, error) {
	config := clientConfig()
	config.SkipHostEnv = true
	config.UnixSocketConfig = &plugin.UnixSocketConfig{TempDir: process.SocketDir}
	config.RunnerFunc = process.newRunner
	spawned := plugin.NewClient(config)
	address, err := spawned.Start()
	if err != nil {
		return nil, errdefs.New(api.CodeBootFailed, "%s did not start: %w", process.Path, err).
			WithHint("Read %s.", process.Stderr.Name())
	}
	conn, err := dial(address.String())
	if err != nil {
		return nil, err
	}
	client := newClient(conn, conn.Close)
	request := &controlpb.StartRequest{
		Dir:          launch.Dir,
		Socket:       address.String(),
		Gui:          launch.GUI,
		WarmUp:       launch.WarmUp,
		UnheldMs:     launch.HolderTimeout.Milliseconds(),
		FromTemplate: launch.FromTemplate,
	}
	// Send the request even if the caller has given up. Otherwise the supervisor would hold
	// the claim while it waits for one.
	_, err = call(context.WithoutCancel(ctx), client, quickTimeout, client.rpc.Start, request)
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return client, nil
}

// newRunner prepares the process for go-plugin. template has the environment of the handshake.
func (p Process) newRunner(
	_ hclog.Logger, template *exec.Cmd, socketDir string,
) (runner.Runner, error) {
	cmd := exec.Command(p.Path) //nolint:noctx // it outlives every context here
	cmd.Env = slices.Concat(template.Env, p.Env)
	cmd.Dir = "/"
	cmd.ExtraFiles = []*os.File{p.Claim}
	cmd.Stderr = p.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stdout, err := cmd.StdoutPipe() // for the handshake alone
	return &child{cmd: cmd, stdout: stdout, socketDir: socketDir}, err
}

func clientConfig() *plugin.ClientConfig {
	return &plugin.ClientConfig{
		HandshakeConfig:  handshake,
		Plugins:          plugin.PluginSet{pluginName: supervisorPlugin{}},
		AllowedProtocols: []plugin.Protocol{plugin.ProtocolGRPC},
		Logger:           hclog.NewNullLogger(),
		StartTimeout:     quickTimeout,
	}
}

// sameHost tells go-plugin that addresses need no translation, as they would for a container.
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
