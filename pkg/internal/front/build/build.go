// Package build makes an image of a Dockerfile.
//
// A build is a walk from state to state. A state is a frozen disk, and a step that changes files
// leads to the next one, which is a copy-on-write layer on top. The cache keeps each state under a
// key: a digest of the state before and of the step's inputs. So a build that finds all its keys
// starts no VM, and the image that it makes is a few hard links.
//
// At the first key that is missing, a builder starts. That is a helper VM, with a writable copy of
// the state attached as a further disk. It carries out the rest of the stage, and its supervisor
// freezes that disk after each step. The image itself never boots, so it needs no shell, and
// nothing of the VM gets into it.
package build

import (
	"context"
	"errors"
	"io"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/build/buildfiles"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/front/helpervm"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/warm"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Service builds in one home.
type Service struct {
	Home       store.Home
	Images     *images.Service
	Blueprints *blueprint.Service
	Helpers    *helpervm.Service
	Warm       *warm.Service
	Proxy      config.Proxy
	Trust      config.TrustFiles
	// CacheMB is the disk space that the cache may take after a build.
	CacheMB int
}

// Request says what to build.
type Request struct {
	// FileName is what messages call the Dockerfile.
	FileName string
	// Origin is what the image says that it was made from.
	Origin  string
	File    *dockerfile.File
	Options dockerfile.Options
	Context *buildfiles.Context
	// FindSource returns what a name in the Dockerfile stands for.
	FindSource func(dockerfile.Image) (blueprint.Source, error)

	// Machine has the builder's hardware and network.
	Machine vm.Config
	// Confinement is the network that VMs of the result inherit, unless it is zero.
	Confinement vm.Network
	// Owner stands for the agent that asks. Each has a cache of its own, and so has the person.
	Owner   string
	NoCache bool
	Targets []images.Target
	// ReplacesBuilt lets each target take the name of whichever built image has it in the end.
	ReplacesBuilt bool

	// Log gets a line for each step, and what the steps print. It is fit for a terminal.
	Log io.Writer
	// ExplainRefusals returns notices of what a builder's network has refused since a time.
	ExplainRefusals func(builder *store.VM, since time.Time) []string
}

// Result is what a build has done.
type Result struct {
	// Images has one for each target.
	Images  []store.Frozen
	Steps   []api.BuildStep
	Notices []string
}

// build is one call of Build.
type build struct {
	*Service
	Request
	cache store.BuildCache
	// work has a link to each file of every state so far, so that no eviction or deletion can harm them.
	work *store.Stage
	log  *stepLog

	// bases and stages have the states that a step can start from or read.
	bases  map[dockerfile.Image]*base
	stages map[*dockerfile.Stage]state
	// builder is nil while none runs.
	builder *builder
	// emptiedMounts are the cache mounts that NoCache has dealt with.
	emptiedMounts map[key]bool
	// cacheGrew says that the cache may have passed its limit.
	cacheGrew bool

	result Result
}

// Build carries out a Dockerfile. After a failure the cache keeps the steps that were completed.
func (s *Service) Build(ctx context.Context, request Request) (Result, error) {
	b := &build{
		Service:       s,
		Request:       request,
		cache:         s.Home.BuildCache(),
		bases:         map[dockerfile.Image]*base{},
		stages:        map[*dockerfile.Stage]state{},
		emptiedMounts: map[key]bool{},
	}
	if err := b.cache.MakeFolders(b.Owner); err != nil {
		return Result{}, err
	}
	work, err := s.Home.Stage()
	if err != nil {
		return Result{}, err
	}
	b.work = work
	defer b.cleanUp(context.WithoutCancel(ctx))

	plan, err := b.File.Plan(ctx, b.Options, b.resolveBase)
	if err != nil {
		return Result{}, err
	}
	hideCredentials(plan)
	if err := b.check(plan); err != nil {
		return Result{}, err
	}
	b.result.Notices = append(b.result.Notices, plan.Warnings...)
	b.log = newStepLog(b.Log, plan)
	for _, stage := range plan.Stages {
		if err := b.buildStage(ctx, stage); err != nil {
			return Result{}, err
		}
	}
	b.result.Steps = b.log.steps
	err = b.addImages(ctx, plan.Stages[len(plan.Stages)-1])
	return b.result, err
}

// check refuses, before any step runs, what only this host's limits or the caller's flags rule out.
func (b *build) check(plan *dockerfile.Plan) error {
	var errs []error
	for _, stage := range plan.Stages {
		for _, step := range stage.Steps {
			if err := errors.Join(checkDiskCount(step), b.checkSecrets(step)); err != nil {
				errs = append(errs, b.atLine(step, err))
			}
		}
	}
	return errors.Join(errs...)
}

func (b *build) cleanUp(ctx context.Context) {
	b.stopBuilder()
	b.work.Discard()
	_ = b.Context.SaveDigests() // now, so that the limit covers them. Without them files are read again.
	if !b.cacheGrew {
		return
	}
	if err := b.cache.Trim(ctx, int64(b.CacheMB)<<20); err != nil {
		zap.L().Warn("the build cache was not trimmed", zap.Error(err))
	}
}
