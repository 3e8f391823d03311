package dockerfile

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Resolver returns the configuration of an image, which it may have to pull.
type Resolver func(ctx context.Context, image Image) (vm.Config, error)

// Plan works out the steps that the target needs. It resolves each of Images once, and nothing else.
func (f *File) Plan(ctx context.Context, options Options, resolve Resolver) (*Plan, error) {
	images, err := f.Images(options)
	if err != nil {
		return nil, err
	}
	g, err := f.newGraph(options)
	if err != nil {
		return nil, err
	}
	p := &planner{
		graph:    g,
		resolve:  resolve,
		listed:   images,
		planned:  map[reference]*plannedSource{},
		declared: f.declaredArguments(),
		plan:     &Plan{Warnings: slices.Clone(f.warnings)},
	}
	if _, err := p.planSource(ctx, reference{isStage: true, stage: g.target}); err != nil {
		return nil, err
	}
	p.warnOfUnusedArguments()
	return p.plan, nil
}

type planner struct {
	*graph
	resolve Resolver
	// listed are the images that the caller has been told of.
	listed  []Image
	planned map[reference]*plannedSource
	// declared has the names in all ARG instructions.
	declared map[string]bool
	plan     *Plan
}

// plannedSource is a stage or an image, with what a stage inherits from it.
type plannedSource struct {
	source Source
	config vm.Config
	// visible has the build arguments that are in scope at the end of a stage.
	visible *variables
}

// planSource plans each source once. For scratch it adds an empty stage.
func (p *planner) planSource(ctx context.Context, next reference) (*plannedSource, error) {
	if planned := p.planned[next]; planned != nil {
		return planned, nil
	}
	var planned *plannedSource
	var err error
	switch {
	case next.isStage:
		planned, err = p.planStage(ctx, next.stage)
		if err != nil {
			err = p.errorIn(p.file.stages[next.stage].from, err)
		}
	case next.image != Image{}:
		planned, err = p.resolveImage(ctx, next.image)
	default:
		planned = p.emptyImage()
		from := Step{Line: 1, Text: "FROM " + scratch, Config: planned.config}
		planned.source.Stage = &Stage{Name: scratch, Arch: planned.config.Arch, Steps: []Step{from}}
		p.plan.Stages = append(p.plan.Stages, planned.source.Stage)
	}
	if err != nil {
		return nil, err
	}
	p.planned[next] = planned
	return planned, nil
}

func (p *planner) emptyImage() *plannedSource {
	arch := cmp.Or(p.options.Arch, p.options.HostArch)
	config := vm.Config{
		Hardware: vm.Hardware{OS: api.Linux, Arch: arch, Boot: vm.BootKernel},
		Agent:    true,
		Process:  vm.Process{Dir: "/"},
	}
	return &plannedSource{config: config, visible: newVariables()}
}

func (p *planner) resolveImage(ctx context.Context, image Image) (*plannedSource, error) {
	// Otherwise a base could bring in an image that the permission gate has not judged.
	if !slices.Contains(p.listed, image) {
		return nil, unsupported("the use of %.200q by a base alone", image.Name).
			WithHint("Name it in the Dockerfile too, as in `RUN --mount=from=%.200s,target=/mnt true`.", image.Name)
	}
	config, err := p.resolve(ctx, image)
	if err != nil {
		return nil, p.file.suggestStage(image, err)
	}
	if config.OS != api.Linux {
		return nil, unsupported("a build with the %s image %.200q", config.OS, image.Name).
			WithHint("Use a Linux image.")
	}
	if image.Arch != "" && image.Arch != config.Arch {
		p.warn("The image %q is for %s, and not for %s.", image.Name, config.Arch, image.Arch)
	}
	return &plannedSource{source: Source{Image: image}, config: config, visible: newVariables()}, nil
}

func (p *planner) planBase(ctx context.Context, index int) (*plannedSource, error) {
	base, err := p.base(index)
	if err != nil {
		return nil, err
	}
	if base == (reference{}) {
		return p.emptyImage(), nil
	}
	return p.planSource(ctx, base)
}

func (p *planner) planStage(ctx context.Context, index int) (*plannedSource, error) {
	base, err := p.planBase(ctx, index)
	if err != nil {
		return nil, err
	}
	body, err := p.body(index, base.config.Container.OnBuild)
	if err != nil {
		return nil, err
	}
	written := p.file.stages[index]
	state := newState(p.scope, base.config, base.visible)
	config, err := state.snapshot()
	if err != nil {
		return nil, err
	}
	stage := &Stage{
		Name:  cmp.Or(written.name, strconv.Itoa(index)),
		Arch:  base.config.Arch,
		From:  base.source,
		Steps: []Step{{Line: written.from.line, Text: written.from.text(), Config: config}},
	}
	for _, next := range body {
		step, err := p.planStep(ctx, state, next, index)
		if err != nil {
			return nil, p.errorIn(next, err)
		}
		stage.Steps = append(stage.Steps, step)
		config = step.Config
	}
	p.plan.Stages = append(p.plan.Stages, stage)
	return &plannedSource{source: Source{Stage: stage}, config: config, visible: state.visible}, nil
}

func (p *planner) planStep(ctx context.Context, state *state, next instruction, stage int) (Step, error) {
	if err := ctx.Err(); err != nil {
		return Step{}, err
	}
	for _, name := range next.arguments {
		p.declared[name] = true
	}
	sources := map[string]Source{}
	for _, name := range next.sources {
		source, err := p.source(name, stage)
		if err != nil {
			return Step{}, err
		}
		planned, err := p.planSource(ctx, source)
		if err != nil {
			return Step{}, err
		}
		sources[name] = planned.source
	}
	return state.apply(next, sources)
}

// declaredArguments includes those of unused stages, since one command line often serves all targets.
func (f *File) declaredArguments() map[string]bool {
	all := slices.Clone(f.globals)
	for _, stage := range f.stages {
		all = append(all, stage.body...)
	}
	declared := map[string]bool{}
	for _, next := range all {
		for _, name := range next.arguments {
			declared[name] = true
		}
	}
	return declared
}

func (p *planner) warnOfUnusedArguments() {
	names := slices.Sorted(maps.Keys(p.declared))
	for _, key := range p.scope.buildArgs.Keys() {
		_, isGlobal := p.scope.globals.Get(key)
		if p.declared[key] || isGlobal || slices.Contains(proxyArguments, strings.ToUpper(key)) {
			continue
		}
		p.warn("The build argument %q is not used, because no ARG declares it. %s", key, suggest.Name(key, names))
	}
}

func (p *planner) warn(format string, args ...any) {
	p.plan.Warnings = append(p.plan.Warnings, strings.TrimSpace(fmt.Sprintf(format, args...)))
}
