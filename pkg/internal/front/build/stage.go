package build

import (
	"context"

	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// position is a step that is about to be taken.
type position struct {
	stage *dockerfile.Stage
	index int
	// before is the state that the steps so far have left.
	before state
}

func (p position) step() dockerfile.Step { return p.stage.Steps[p.index] }

// buildStage takes the steps of a stage whose sources are all there.
func (b *build) buildStage(ctx context.Context, stage *dockerfile.Stage) error {
	// No builder serves two stages. A step may have changed the builder itself, and that must
	// not reach a cache entry which does not descend from this step.
	defer b.stopBuilder()
	at := position{stage: stage, before: b.stateOf(stage.From)}
	for i := range stage.Steps {
		at.index = i
		b.log.next()
		after, cached, err := b.takeStep(ctx, at)
		if err != nil {
			return b.explainFailure(ctx, at, err)
		}
		b.log.end(cached)
		at.before = after
	}
	b.stages[stage] = at.before
	return nil
}

func (b *build) takeStep(ctx context.Context, at position) (after state, cached bool, err error) {
	if ctx.Err() != nil {
		return state{}, false, context.Cause(ctx)
	}
	switch step := at.step(); {
	case step.Run != nil:
		return b.takeRun(ctx, at, *step.Run)
	case step.Copy != nil && step.Copy.From.IsZero():
		return b.takeUpload(ctx, at, *step.Copy)
	case step.Copy != nil:
		return b.takeCopyFrom(ctx, at, *step.Copy)
	case step.Mkdir != nil:
		return b.takeMkdir(ctx, at, *step.Mkdir)
	default:
		cached, err = b.takeSetting(at)
		return at.before, cached, err
	}
}

// takeSetting is for a step that changes only the configuration, which the plan has worked out. It
// counts as cached if an earlier build came the same way.
func (b *build) takeSetting(at position) (cached bool, err error) {
	step := at.step()
	k := b.keyAfter(at.before, keyOf(step.Text), store.DigestName(step.Config))
	wasMarked, err := b.cache.Mark(string(k))
	return wasMarked && !b.NoCache, err
}

// change has a builder do the work of a step, and returns the state after it.
func (b *build) change(ctx context.Context, at position, work func(*builder) error) (state, error) {
	b.log.begin()
	step := progress.Begin(ctx, b.log.title, 0)
	defer step.End()
	if b.builder == nil || b.builder.at.id != at.before.id || !b.builder.hasDisksFor(at.step()) {
		if err := b.startBuilder(ctx, at); err != nil {
			return state{}, err
		}
	}
	b.log.hasWorked = true
	if err := work(b.builder); err != nil {
		return state{}, b.builder.Explain(err)
	}
	after, err := b.builder.freeze(ctx)
	if err != nil {
		return state{}, b.builder.Explain(err)
	}
	if b.builder.layers >= mostLayersOfBuilder {
		b.stopBuilder() // the next one starts on merged layers
	}
	return after, nil
}
