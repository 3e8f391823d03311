package ops

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// The copies of a run in a fleet use the front's files. The host runs its usual steps, and
// at each copy asks the front to make it, which the front does as for file_copy.
// While it waits, the host lends the run's agent to the front's connection.

// CopyAnswer is how that copy went.
type CopyAnswer struct {
	Copied      Copied `json:"copied"`
	LeftInGuest bool   `json:"left_in_guest,omitempty"`
}

// AskForCopy has a front make a copy. The index counts through copy_in, and then copy_out.
type AskForCopy func(ctx context.Context, index int) (CopyAnswer, error)

// Copier makes that copy, through the connection on which the host asked for it.
type Copier func(ctx context.Context, connection op.Caller, index int) (CopyAnswer, error)

// frontConnection is a host's pipeline for the one call of a connection.
type frontConnection struct {
	pipeline op.Caller
	ask      AskForCopy
	// lent is the VM of a run that waits for a copy.
	lent atomic.Pointer[machine.Guest]
}

// ServeFront returns the Router for one connection to a fleet's host, which gives commands
// their host's half.
func ServeFront(ask AskForCopy) Router {
	return func(local op.Caller) op.Caller {
		front := &frontConnection{ask: ask}
		// A pipeline takes the first operation of a name.
		halves := []op.Operation[*machine.Host]{hostedExec, front.hostedRun()}
		front.pipeline = local.(pipeline).with(append(halves, operations()...)...)
		return front
	}
}

func (f *frontConnection) Call(ctx context.Context, req op.Request) (op.Result, error) {
	guest := f.lent.Load()
	if guest == nil || req.Op != Tunnel.Name || !canTunnel(req.Streams) {
		return f.pipeline.Call(ctx, req)
	}
	// The gate has allowed the run, with its copies, and the VM is the run's own.
	if err := joinAgent(ctx, guest, req.Streams); err != nil {
		return op.Result{}, err
	}
	return op.NewResult(struct{}{})
}

func (f *frontConnection) copy(ctx context.Context, guest *machine.Guest, index int) (Copied, error) {
	f.lent.Store(guest)
	defer f.lent.Store(nil)
	answer, err := f.ask(ctx, index)
	answer.Copied.leftInGuest = answer.LeftInGuest
	return answer.Copied, err
}

// hostedRunArgs are the arguments of vm_run as a fleet's host takes them.
type hostedRunArgs struct {
	RunArgs
	OpenStdinArg
	FrontFiles bool `json:"front_files,omitempty" desc:"Whether the host paths of the copies are the front's."`
}

// remoteRun is the front's half of a run that has copies.
func remoteRun(host RemoteHost, req op.Request) *def[RunArgs, json.RawMessage] {
	return &def[RunArgs, json.RawMessage]{
		Info: Run.Info,
		Resolve: func(_ context.Context, c *call, in *RunArgs) (needs op.Needs, err error) {
			err = in.planCopies(c, &needs, in.Writable)
			return needs, err
		},
		Run: func(ctx context.Context, c *call, in RunArgs) (_ json.RawMessage, err error) {
			if err := in.checkCopies(c); err != nil {
				return nil, err
			}
			if req.Args, err = withArgument(req.Args, "front_files", true); err != nil {
				return nil, err
			}
			result, err := remoteCommand(ctx, host.WithCopier(copierFor(c, in.transfers)), req)
			return result.Value, err
		},
	}
}

// copierFor makes each of the planned copies once and in order, whatever the host asks for.
func copierFor(c *call, transfers []transfer) Copier {
	var mu sync.Mutex
	next := 0
	return func(ctx context.Context, connection op.Caller, index int) (CopyAnswer, error) {
		mu.Lock()
		defer mu.Unlock()
		if index != next || next == len(transfers) {
			return CopyAnswer{}, errdefs.New(api.CodeDenied, "the host asked for copy %d out of turn", index)
		}
		next++
		copied, err := transfers[index].run(ctx, c, &machine.Guest{Client: remoteAgent(connection, c.Client, "")})
		return CopyAnswer{Copied: copied, LeftInGuest: copied.leftInGuest}, err
	}
}

// hostedRun is the host's half of any run.
func (f *frontConnection) hostedRun() *def[hostedRunArgs, RunResult] {
	return &def[hostedRunArgs, RunResult]{
		Info: Run.Info,
		Resolve: func(ctx context.Context, c *call, in *hostedRunArgs) (op.Needs, error) {
			in.noteStdin(c)
			if !in.FrontFiles {
				return Run.Resolve(ctx, c, &in.RunArgs)
			}
			return in.resolveWithoutFiles(ctx, c, f)
		},
		Run: func(ctx context.Context, c *call, in hostedRunArgs) (RunResult, error) {
			in.attachToFront(c)
			return Run.Run(ctx, c, in.RunArgs)
		},
	}
}

// resolveWithoutFiles keeps the front's paths from being taken for this host's. They stay
// in the arguments, which a person may have to approve.
func (a *hostedRunArgs) resolveWithoutFiles(ctx context.Context, c *call, front *frontConnection) (op.Needs, error) {
	copies, writable := a.RunCopyArgs, a.Writable
	a.RunCopyArgs = RunCopyArgs{}
	if len(copies.CopyOut) > 0 {
		a.Writable = nil // it is about the front's files too
	}
	needs, err := Run.Resolve(ctx, c, &a.RunArgs)
	if err != nil {
		return needs, err
	}
	a.RunCopyArgs, a.Writable = copies, writable

	for i := range len(copies.CopyIn) + len(copies.CopyOut) {
		t := transfer{elsewhere: func(ctx context.Context, guest *machine.Guest) (Copied, error) {
			return front.copy(ctx, guest, i)
		}}
		if i >= len(copies.CopyIn) {
			t.guest, _, _ = strings.Cut(copies.CopyOut[i-len(copies.CopyIn)], ":")
		}
		a.transfers = append(a.transfers, t)
	}
	needs.Implies = append(needs.Implies, FileCopy.Name)
	if len(copies.CopyIn) > 0 {
		needs.Implies = append(needs.Implies, FileWrite.Name)
	}
	if len(copies.CopyOut) > 0 {
		needs.Implies = append(needs.Implies, FileRead.Name)
	}
	return needs, nil
}
