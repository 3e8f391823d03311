package build

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// atLine adds to an error where its instruction stands.
func (b *build) atLine(step dockerfile.Step, err error) error {
	cause := errdefs.From(err)
	return errdefs.New(cause.Code, "%s:%d: %s: %w", b.FileName, step.Line, shorten(step.Text, maxTitleBytes), cause).
		WithHint("%s", cause.Hint)
}

// explainFailure returns the error of a step, with its line, its last output and the way to look into it.
func (b *build) explainFailure(ctx context.Context, at position, err error) error {
	b.log.end(false)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	var hints []string
	if failed, ok := errors.AsType[commandError](err); ok {
		err = errdefs.New(api.CodeStepFailed, "%s", strings.Join(append([]string{failed.Error()}, b.log.tail...), "\n"))
		hints = slices.Concat(b.causesOf(failed), b.secretsLacking(at.step().Run))
	} else if hint := errdefs.From(err).Hint; hint != "" {
		hints = append(hints, hint)
	}
	// Without a builder, the fault lies in the context or in this host, and a shell would not show it.
	if b.log.hasWorked && at.before.disk != "" {
		hints = append(hints, b.offerShell(ctx, at))
	}
	return errdefs.From(b.atLine(at.step(), err)).WithHint("%s", strings.Join(hints, " "))
}

// causesOf returns what Mirage knows of why a command may have failed.
func (b *build) causesOf(failed commandError) []string {
	causes := slices.Clone(b.result.Notices)
	if failed.OutOfMemory {
		causes = append(causes, "The step ran out of memory. Give the build more with --memory (memory_mb).")
	}
	if b.Machine.Network.Mode == api.NetNone && b.tailMatches(`(?i)resolv|unreachable|lookup|bad address|EAI_AGAIN`) {
		causes = append(causes, "The build has no network. Give it one with --net public (net).")
	}
	if b.tailMatches(`(?i)no space left on device`) {
		causes = append(causes, "If the image's disk is full, give the build a larger one with --disk-size (disk_mb).")
	}
	return causes
}

func (b *build) tailMatches(pattern string) bool {
	return slices.ContainsFunc(b.log.tail, regexp.MustCompile(pattern).MatchString)
}

// offerShell keeps the state before a step as a source whose own command is a shell, with the user,
// the folder and the variables that the step had.
func (b *build) offerShell(ctx context.Context, at position) string {
	step := at.step()
	config := step.Config
	if step.Run != nil {
		config.Process.Env = step.Run.Env
	}
	config.Process.Entrypoint = nil
	config.Process.Cmd = []string{"sh"}
	config.Init = ""
	config.Services = nil
	config.Network = b.Confinement

	const digits = 12
	id := string(b.keyAfter(at.before, keyOf(config.Process))[:digits])
	bundle, err := b.bundleOf(at.before, config)
	if err == nil {
		err = b.putEntry(ctx, store.Frozen{Name: id, Owner: b.Owner, Bundle: bundle})
	}
	if err != nil {
		return fmt.Sprintf("The state before this step could not be kept: %v.", err)
	}
	source := blueprint.BuildStepPrefix + id
	return fmt.Sprintf("Open a shell in the state before this step with `mirage run %s -it%s` (vm_run with image: %s).",
		source, networkFlags(b.Machine.Network), source)
}

// networkFlags give a run the network of a build, so that a step can be tried again by hand.
func networkFlags(network vm.Network) string {
	var flags strings.Builder
	if network.Mode != api.NetPublic {
		flags.WriteString(" --net " + string(network.Mode))
	}
	if network.Bridge != "" {
		flags.WriteString(":" + network.Bridge)
	}
	for _, rule := range network.Allow {
		flags.WriteString(" --allow '" + rule + "'") // a rule never holds a quote
	}
	return flags.String()
}
