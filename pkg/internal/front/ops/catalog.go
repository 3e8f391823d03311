// Package ops defines Mirage's operations, each once. To add one, write its
// definition beside its neighbours and list it in operations.
package ops

import (
	"context"
	"os"
	"time"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/audit"
	"github.com/mirage/mirage/pkg/internal/front/access/policy"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

type (
	def[In, Out any] = op.Def[*machine.Host, In, Out]
	call             = op.Call[*machine.Host]
)

func operations() []op.Operation[*machine.Host] {
	return []op.Operation[*machine.Host]{
		Run, Exec, Matrix, Tunnel,
		Create, Clone, inTurn(Configure), inTurn(Prep), inTurn(Autologin),
		inTurn(Start), inTurn(Stop), inTurn(Restart), inTurn(Pause), inTurn(Resume), inTurn(Suspend),
		List, Info, Logs,
		inTurn(Forward), SecretSet, SecretList, SecretDelete,
		inTurn(Delete), Recover, Purge,
		inTurn(Snapshot), inTurn(Revert), SnapshotList, inTurn(SnapshotRename), inTurn(SnapshotDelete),
		ImageList, ImagePull, ImageImport, ImageCommit, ImagePush, ImageDelete, ImagePrune, Export, Import,
		FileRead, FileWrite, FileEdit, FileList, FileSearch, FileDelete, FileCopy,
		Screenshot, Input, View,
		JobGet, JobInput, JobList, JobCancel,
		ConfigGet, ConfigSet, ConfigUnset, TokenCreate, Approve,
		HostInfo, DiskUsage, Prune,
	}
}

// Operations describes every operation.
func Operations() []op.Description {
	var list []op.Description
	for _, operation := range operations() {
		list = append(list, operation)
	}
	return list
}

// Local is the op.Caller that runs operations on this host, in this process.
type Local struct {
	*job.Runner
	spares *machine.Spares
}

// patience is how long a call may block, within the shortest time-out of any
// known MCP client.
const patience = 50 * time.Second

// Router stands before this host's pipeline, and may send a call to another host.
type Router func(local op.Caller) op.Caller

// ForCommand returns a caller for one command, whose calls take as long as they
// take. router may be nil.
func ForCommand(router Router) (*Local, error) { return newLocal(0, nil, router) }

// ForServer returns a caller for a long-lived process. It keeps spare VMs, and
// turns a slow call into a job.
func ForServer(router Router) (*Local, error) { return newLocal(patience, &machine.Spares{}, router) }

func newLocal(patience time.Duration, spares *machine.Spares, router Router) (*Local, error) {
	home, err := store.Locate()
	var next op.Caller = pipeline{spares, operations()}
	if router != nil {
		next = router(next)
	}
	return &Local{&job.Runner{Next: contained{next}, Folder: job.Folder(home.JobsDir()), Patience: patience}, spares}, err
}

// Close ends the spares, and returns when the jobs have ended.
func (l *Local) Close() {
	if l.spares != nil {
		l.spares.Close()
	}
	l.Wait()
}

type sweptKey struct{}

// AlreadySwept marks the later calls of a command that makes one for each of many names.
// They skip the search for garbage, which reads every VM that has a time to live.
func AlreadySwept(ctx context.Context) context.Context {
	return context.WithValue(ctx, sweptKey{}, true)
}

// pipeline reads the settings for each call, so that a change needs no restart.
type pipeline struct {
	spares     *machine.Spares
	operations []op.Operation[*machine.Host]
}

// with returns the pipeline with other operations.
func (p pipeline) with(operations ...op.Operation[*machine.Host]) pipeline {
	return pipeline{p.spares, operations}
}

func (p pipeline) Call(ctx context.Context, req op.Request) (op.Result, error) {
	host, err := machine.Open(p.spares)
	if err != nil {
		return op.Result{}, errdefs.From(err)
	}
	// These two report and clear garbage themselves.
	if req.Op != HostInfo.Name && req.Op != Prune.Name && ctx.Value(sweptKey{}) == nil {
		host.Sweep(ctx)
	}
	home, err := os.Open(host.Home.Dir)
	if err != nil {
		return op.Result{}, errdefs.From(err)
	}
	defer home.Close()
	trail := audit.In(host.Home, host.Settings.Audit).Following(home)
	return (&op.Pipeline[*machine.Host]{
		Host:       host,
		Operations: p.operations,
		Gate:       policy.Gate{Home: host.Home, Recorder: trail},
		Recorder:   trail,
	}).Call(host.WithNetworkSettings(ctx), req)
}
