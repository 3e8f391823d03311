package ops

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/net/forward"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// RemoteHost is another host of a fleet.
type RemoteHost interface {
	op.Caller
	// WithCopier returns a caller whose calls may ask for copies.
	WithCopier(Copier) op.Caller
}

// CallRemote makes a call on another host. Most pass as they are. But jobs, files
// and ports belong with the caller, so the calls that use them have a half that
// runs here, under this host's gate. Only a run that names its host means that
// host's files.
func CallRemote(ctx context.Context, local op.Caller, host RemoteHost, req op.Request) (op.Result, error) {
	switch req.Op {
	case Run.Name:
		var copies RunCopyArgs
		_ = json.Unmarshal(req.Args, &copies) // the host says what is wrong with them
		if req.Host == "" && len(copies.CopyIn)+len(copies.CopyOut) > 0 {
			return local.(pipeline).with(remoteRun(host, req)).Call(ctx, req)
		}
		return remoteCommand(ctx, host, req)
	case Exec.Name:
		return remoteCommand(ctx, host, req)
	case FileCopy.Name, Forward.Name:
		return local.(pipeline).with(remoteCopy(host), remoteForward(host)).Call(ctx, req)
	}
	return host.Call(ctx, req)
}

// Tunnel joins its caller's streams to one call to a VM's agent.
var Tunnel = &def[TunnelArgs, struct{}]{
	Info: op.Info{
		Name: "vm_tunnel", Title: "Reach a VM's agent", Toolset: op.NoToolset, Effect: op.Change,
		JudgedAs:    "vm_exec", // the agent does whatever it is asked
		Description: "Carry one call to a VM's agent, for a front on another machine that copies files or forwards a port.",
	},
	Resolve: func(_ context.Context, c *call, in *TunnelArgs) (op.Needs, error) {
		if !canTunnel(c.Streams) {
			return op.Needs{}, errdefs.New(api.CodeInvalidArgument, "a tunnel needs streams")
		}
		return needGuest(c, &in.Name)
	},
	Run: func(ctx context.Context, c *call, in TunnelArgs) (struct{}, error) {
		return withGuest(ctx, c, in.Name, func(guest *machine.Guest) (struct{}, error) {
			return struct{}{}, joinAgent(ctx, guest, c.Streams)
		})
	},
}

func canTunnel(streams *op.Streams) bool {
	return streams != nil && streams.Stdin != nil && streams.Stdout != nil
}

func joinAgent(ctx context.Context, guest *machine.Guest, streams *op.Streams) error {
	agent, err := guest.Supervisor.OpenAgent(ctx)
	if err != nil {
		return err
	}
	defer agent.Close()
	context.AfterFunc(ctx, func() { _ = agent.Close() })
	go func() {
		defer panics.Log()
		_, _ = io.Copy(agent, streams.Stdin)
	}()
	// One byte says that the tunnel is open.
	_, err = io.Copy(streams.Stdout, io.MultiReader(strings.NewReader("\x00"), agent))
	return err
}

// TunnelArgs are the arguments of vm_tunnel.
type TunnelArgs struct {
	Name string `json:"name" desc:"The VM whose agent to reach." pattern:"name"`
}

type tunnelEnd struct {
	io.Reader
	io.Writer
	hangUp func()
}

func (t tunnelEnd) Close() error {
	t.hangUp()
	return nil
}

// remoteAgent returns a client whose every call goes through a Tunnel.
func remoteAgent(host op.Caller, caller op.Client, name string) *agentclient.Client {
	return agentclient.New(func(ctx context.Context) (io.ReadWriteCloser, error) {
		lifetime, cancel := context.WithCancel(context.WithoutCancel(ctx))
		toAgent, writer := io.Pipe()
		reader, fromAgent := io.Pipe()
		end := tunnelEnd{reader, writer, func() {
			cancel()
			_ = errors.Join(reader.Close(), writer.Close())
		}}
		go func() {
			streams := &op.Streams{Stdin: toAgent, Stdout: fromAgent, Stderr: io.Discard}
			err := panics.Catch(func() error {
				_, err := Tunnel.Invoke(lifetime, host, op.Request{Client: caller, Streams: streams}, TunnelArgs{name})
				return err
			})
			_ = errors.Join(fromAgent.CloseWithError(err), toAgent.Close())
		}()
		defer context.AfterFunc(ctx, end.hangUp)()
		if _, err := reader.Read(make([]byte, 1)); err != nil {
			end.hangUp()
			return nil, err
		}
		return end, nil
	})
}

func remoteCopy(host op.Caller) *def[FileCopyArgs, Copied] {
	return &def[FileCopyArgs, Copied]{
		Info: FileCopy.Info,
		Resolve: func(_ context.Context, c *call, in *FileCopyArgs) (needs op.Needs, err error) {
			needs.VMs = []string{in.Name}
			err = in.plan(c, &needs)
			return needs, err
		},
		Run: func(ctx context.Context, c *call, in FileCopyArgs) (Copied, error) {
			if err := in.transfer.check(c); err != nil {
				return Copied{}, err
			}
			return in.transfer.run(ctx, c, &machine.Guest{Client: remoteAgent(host, c.Client, in.Name)})
		},
	}
}

// remoteForward listens here. No supervisor runs here, so each forward is a job,
// whose command is the forward as `mirage forward` spells it.
func remoteForward(host op.Caller) *def[ForwardArgs, ForwardResult] {
	return &def[ForwardArgs, ForwardResult]{
		Info: Forward.Info,
		Resolve: func(_ context.Context, _ *call, in *ForwardArgs) (op.Needs, error) {
			exposes, err := in.resolve()
			return in.need(op.Needs{VMs: []string{in.Name}}, exposes), err
		},
		Run: func(ctx context.Context, c *call, in ForwardArgs) (ForwardResult, error) {
			result, removed := ForwardResult{Name: in.Name}, false
			for _, record := range c.Host.Jobs().List() {
				f, err := forward.Parse(record.Command)
				switch {
				case err != nil || record.Op != Forward.Name || record.State != api.JobRunning || !strings.EqualFold(record.VM, in.Name) || !c.Scope.Sees(record.VM, record.Owner):
				case in.Action == RemoveForward && in.matches(f):
					if _, err := c.Host.Jobs().Cancel(ctx, record.ID); err != nil {
						return result, err
					}
					removed = true
				default:
					result.Forwards = append(result.Forwards, f)
				}
			}
			switch i := slices.IndexFunc(result.Forwards, in.matches); {
			case in.Action == RemoveForward && !removed:
				return result, errdefs.New(api.CodeNotFound, "%s has no such forward from this machine", in.Name)
			case in.Action != AddForward:
				return result, nil
			case i >= 0:
				result.HostPort, result.Address = result.Forwards[i].HostPort, result.Forwards[i].Address()
				return result, nil
			}
			return result, serveForward(ctx, remoteAgent(host, c.Client, in.Name), in, result)
		},
	}
}

func serveForward(ctx context.Context, agent *agentclient.Client, in ForwardArgs, result ForwardResult) (err error) {
	added := vm.Forward{Bind: in.Bind, GuestPort: in.GuestPort}
	if added.HostPort, err = forward.Probe(in.Bind, in.HostPort); err != nil {
		return err
	}
	set := forward.NewSet(func(ctx context.Context, port int) (io.ReadWriteCloser, error) { return agent.Dial(ctx, port) })
	defer set.Apply(nil) //nolint:errcheck // closing reports nothing
	if err := cmp.Or(agent.Ping(ctx), set.Apply([]vm.Forward{added})); err != nil {
		return err
	}
	current := job.Current(ctx)
	current.Describe(in.Name, added.Address()+":"+strconv.Itoa(added.GuestPort))
	result.HostPort, result.Address, result.Forwards = added.HostPort, added.Address(), append(result.Forwards, added)
	answer, err := op.NewResult(result)
	if err != nil {
		return err
	}
	current.DetachWith(answer)
	<-ctx.Done()
	return ctx.Err()
}
