package ops

import (
	"context"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/build"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/jobdir"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.ImageBuild, &definition[api.ImageBuildArgs, imageBuildPlan, api.ImageBuildResult]{
		facts: op.Facts{
			Title: "Build an image",
			Description: "Build a local image from a Dockerfile, in VMs, for vm_run and vm_create. Steps are " +
				"cached, so build again after each change. RUN has the build's network, and a secret mount " +
				"holds a placeholder. A failure gives the line, the output and an image to look into. " +
				"Returns the steps, or after 50 s a job.",
			Toolset:    op.VM,
			Effect:     op.Change,
			AmountsTo:  op.Names(api.VMCreate, api.VMStart, api.VMExec, api.ImageCommit),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.KeepsDisks,
			Route:      op.ToChosen,
			Overwrites: true,
			Idempotent: true,
			OpenWorld:  true,
			Unlisted: []string{
				"other_names", "replace", "cpus", "disk_mb", "arch", "nested", "rosetta",
				"display", "mounts", "volumes", "hide", "writable", "audio", "microphone", "clipboard", "vnc",
			},
			Making: &making,
		},
		resolve:   resolveImageBuild,
		run:       runImageBuild,
		fleetView: buildInFleet,
	})
}

type imageBuildPlan struct {
	op.Needs
	input   buildInput
	options dockerfile.Options
	sources buildSources
	// machine is the builder's configuration.
	machine vm.Config
	targets []images.Target
	noCache bool
}

func resolveImageBuild(_ context.Context, c *Call, args *api.ImageBuildArgs) (plan imageBuildPlan, err error) {
	plan.noCache = args.NoCache
	plan.options = dockerfile.Options{
		BuildArgs: args.BuildArgs,
		Target:    args.Target,
		Arch:      args.Arch,
		HostArch:  vm.HostArch,
	}
	if err := checkBuilderArgs(args.MachineArgs); err != nil {
		return plan, err
	}
	for _, name := range append([]string{args.Image}, args.OtherNames...) {
		target, err := needBuiltImage(c, &plan.Needs, name, args.Replace)
		if err != nil {
			return plan, err
		}
		plan.targets = append(plan.targets, target)
	}
	plan.input, err = resolveBuildInput(c, &plan.Needs, args)
	if err != nil {
		return plan, err
	}
	if plan.input.err == nil {
		plan.sources, plan.input.err = resolveBuildSources(c, &plan.Needs, plan.input.file, plan.options)
	}
	err = plan.resolveMachine(c, args.MachineArgs)
	return plan, err
}

// checkBuilderArgs refuses the settings that no step could use.
func checkBuilderArgs(args api.MachineArgs) error {
	if len(slices.Concat(args.Mounts, args.Volumes, args.Hide, args.Writable)) > 0 {
		return errdefs.New(api.CodeUnsupported, "a build has no mounts or volumes, since its cache could not follow them").
			WithHint("Use `RUN --mount` of the type bind or cache in the Dockerfile, and .dockerignore to leave files out.")
	}
	isOn := func(device *bool) bool { return device != nil && *device }
	hasScreen := args.Display != "" && args.Display != "none"
	if hasScreen || slices.ContainsFunc([]*bool{args.Audio, args.Microphone, args.Clipboard, args.VNC}, isOn) {
		return errdefs.New(api.CodeUnsupported, "a build has no screen, sound or clipboard").
			WithHint("Give those to the VMs that you make of the image.")
	}
	return nil
}

// needBuiltImage lets a build replace the image of an earlier one unasked, as Docker does. Any
// other image may be the only copy of somebody's work.
func needBuiltImage(c *Call, needs *op.Needs, name string, replace bool) (images.Target, error) {
	old, _ := c.Images.GetLocal(name) // there may be none
	// A free name is no reason to refuse if another build takes it before it is checked.
	mayReplace := replace || old.Build != nil || old.Name == "" && c.Client.IsPerson()
	target, err := needNewImage(c, needs, api.NewImageArgs{Image: name, Replace: mayReplace})
	if c.Client.IsPerson() {
		// A committed image may take the name while the build runs, so the build looks again.
		target.Replace = replace
	}
	return target, err
}

// resolveMachine gives the builder the size of a Linux VM, and the network of a confined source.
func (p *imageBuildPlan) resolveMachine(c *Call, args api.MachineArgs) error {
	settings, err := resolveSettings(c, args)
	if err != nil {
		return err
	}
	size := c.Settings.Sizes.Linux
	before := *emptyConfig(c)
	before.Hardware = vm.Hardware{
		OS:       api.Linux,
		Arch:     vm.HostArch,
		Boot:     vm.BootKernel,
		CPUs:     size.CPUs,
		MemoryMB: size.MemoryMB,
		DiskMB:   size.DiskMB,
	}
	if p.sources.confinement.Confined() {
		before.Network = p.sources.confinement
	}
	p.machine = before
	if err := settings.applyToNew(&p.machine); err != nil {
		return err
	}
	p.Before = &before
	p.Config = new(p.machine)
	return nil
}

func runImageBuild(ctx context.Context, c *Call, plan imageBuildPlan) (api.ImageBuildResult, error) {
	if plan.input.err != nil {
		return api.ImageBuildResult{}, plan.input.err
	}
	files, err := plan.input.openContext(c)
	if err != nil {
		return api.ImageBuildResult{}, err
	}
	defer files.close()

	what := "build " + plan.targets[0].Name
	c.Job.Describe("", what)
	if c.Client.IsPerson() {
		ctx = c.asJobOnceBusy(ctx, "", what)
	}
	ctx, cancel := withProfileLimit(ctx, c)
	defer cancel()
	request := build.Request{
		FileName:        plan.input.name,
		Origin:          plan.input.origin(),
		File:            plan.input.file,
		Options:         plan.options,
		Context:         files.Context,
		FindSource:      func(image dockerfile.Image) (blueprint.Source, error) { return plan.sources.load(c, image) },
		Machine:         plan.machine,
		Owner:           c.Client.Owner(),
		NoCache:         plan.noCache,
		Targets:         plan.targets,
		ReplacesBuilt:   c.Client.IsPerson(),
		Log:             c.Job.Writer(jobdir.Stderr),
		ExplainRefusals: func(v *store.VM, since time.Time) []string { return explainRefusals(c, v, since) },
	}
	if !c.Client.IsPerson() {
		request.Confinement = plan.sources.confinement
	}
	built, err := c.Builder.Build(ctx, request)
	if err != nil {
		return api.ImageBuildResult{}, explainBuildFailure(c, err, files.notices)
	}
	return api.ImageBuildResult{
		Image:   images.Name(built.Images[0]),
		Steps:   built.Steps,
		Notices: slices.Concat(files.notices, built.Notices),
	}, nil
}

// withProfileLimit holds a build to the time to live of its caller's VMs.
func withProfileLimit(ctx context.Context, c *Call) (context.Context, context.CancelFunc) {
	limit := time.Duration(c.Grant.TTL.Seconds()) * time.Second
	if limit == 0 {
		return context.WithCancel(ctx)
	}
	tooLong := errdefs.New(api.CodeTimeout, "the build has passed the %s that your profile gives a VM", limit).
		WithHint("Build again: the steps that were completed are cached.")
	return context.WithTimeoutCause(ctx, limit, tooLong)
}

// explainBuildFailure adds what the result would have told, and where an agent finds all the output.
func explainBuildFailure(c *Call, err error, notices []string) error {
	failure := errdefs.From(err)
	for _, notice := range notices {
		failure = failure.WithHint("%s %s", failure.Hint, notice)
	}
	if failure.Code != api.CodeStepFailed || c.Client.IsPerson() {
		return failure
	}
	id, keepErr := c.Job.Keep()
	if keepErr != nil {
		return failure
	}
	return failure.WithHint("%s Read all of the output with `mirage job get %s` (job_get).", failure.Hint, id)
}

func buildInFleet(api.ImageBuildArgs) op.FleetView {
	const message = "a build needs its context and its VMs on one machine, and a fleet has them on two"
	return op.FleetView{Refusal: errdefs.New(api.CodeUnsupported, message).
		WithHint("Build on one host, and share the image with `mirage image push` (image_push).")}
}
