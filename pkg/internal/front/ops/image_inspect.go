package ops

import (
	"context"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/redact"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.ImageInspect, &definition[api.ImageInspectArgs, imageInspectPlan, api.ImageInspectResult]{
		facts: op.Facts{
			Title: "Describe an image",
			Description: "Describe one local image: its user, variables, entrypoint, command, labels, " +
				"ports and health check, where it came from, its digest and size, its other names, and " +
				"the steps that made it. It asks no registry, so image_pull a reference first. For all " +
				"images, use image_list; for a VM, vm_info.",
			Toolset:    op.Images,
			Effect:     op.Read,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToChosen,
			Idempotent: true,
		},
		resolve: resolveImageInspect,
		run:     runImageInspect,
	})
}

type imageInspectPlan struct {
	op.Needs
	image store.Frozen
}

func resolveImageInspect(_ context.Context, c *Call, args *api.ImageInspectArgs) (imageInspectPlan, error) {
	var plan imageInspectPlan
	image, err := needImage(c, &plan.Needs, args.Image, args.Arch)
	if err != nil && images.IsDefault(args.Image) {
		plan.image = unmadeDefaultImage()
		return plan, nil
	}
	plan.image = image.found
	return plan, err
}

func runImageInspect(_ context.Context, c *Call, plan imageInspectPlan) (api.ImageInspectResult, error) {
	image := plan.image
	container := image.Config.Container
	result := api.ImageInspectResult{
		Image:        describeImage(c, image),
		ID:           images.IDOf(image),
		Defaults:     describeDefaults(c, image.Config.Process),
		Labels:       image.Config.Labels,
		ExposedPorts: container.ExposedPorts,
		Volumes:      container.Volumes,
		StopSignal:   container.StopSignal,
		Healthcheck:  describeHealthcheck(container.Healthcheck),
		Shell:        container.Shell,
		OnBuild:      container.OnBuild,
		Author:       container.Author,
		Init:         image.Config.Init,
		History:      describeHistory(c, image),
	}
	for _, other := range c.Images.OtherNames(image) {
		result.OtherNames = append(result.OtherNames, c.Images.ListedName(other))
	}
	for _, service := range image.Config.Services {
		spec := service.Name
		if service.Command != "" {
			spec += "=" + lineForCaller(c, service.Command)
		}
		result.Services = append(result.Services, spec)
	}
	if image.Build != nil && image.Build.Base != nil {
		result.Base = image.Build.Base.Origin
		result.BaseDigest = image.Build.Base.Digest
	}
	return result, nil
}

func describeHealthcheck(check *vm.Healthcheck) *api.Healthcheck {
	if check == nil {
		return nil
	}
	return &api.Healthcheck{
		Test:           check.Test,
		IntervalS:      check.Interval.Seconds(),
		TimeoutS:       check.Timeout.Seconds(),
		StartPeriodS:   check.StartPeriod.Seconds(),
		StartIntervalS: check.StartInterval.Seconds(),
		Retries:        check.Retries,
	}
}

// describeHistory returns the steps of the container image that an image is or was built on,
// and then those of its build.
func describeHistory(c *Call, image store.Frozen) []api.ImageStep {
	var steps []api.ImageStep
	if base := images.BuildBaseOf(image); base != nil && base.Layering != nil {
		for _, entry := range base.Layering.History {
			if instruction := strings.TrimSpace(entry.CreatedBy); instruction != "" {
				steps = append(steps, api.ImageStep{Instruction: lineForCaller(c, instruction), Created: entry.Created})
			}
		}
	}
	if image.Build != nil {
		for _, instruction := range image.Build.History {
			steps = append(steps, api.ImageStep{Instruction: lineForCaller(c, instruction)})
		}
	}
	return steps
}

// lineForCaller hides from an agent what looks like a credential, as describeDefaults does.
func lineForCaller(c *Call, line string) string {
	if c.Client.IsPerson() {
		return line
	}
	return redact.Line(line, maxWord)
}
