package warm

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// slowPreparation is the time from which saving a prepared VM costs less than it spares.
const slowPreparation = time.Second

// Preparation is work that a run's VM needs before its command, such as getting a workspace.
// The VM is saved afterwards, as a template from which the next such run has less to do.
type Preparation interface {
	// Key is the same for the runs that may start from each other's template.
	Key() string
	// Suits reports whether such a template is worth starting from.
	Suits(ctx context.Context, template machine.Base) bool
	// Prepare does the work, or what is left of it. isLarge says that it is worth saving,
	// however quick it was.
	Prepare(ctx context.Context, guest *machine.Guest) (notices []string, isLarge bool, err error)
}

// preparedKey is all that a prepared template depends on. Unlike another template, it has seen
// the mounts, the network and the secrets of its run.
type preparedKey struct {
	templateKey
	Memory      *vm.Memory
	Owner       string
	Preparation string
}

// Prepared is Scratch for a run whose VM needs a preparation.
func (s *Service) Prepared(ctx context.Context, b blueprint.Blueprint, cold bool, p Preparation) (*Scratch, error) {
	source, record, err := s.open(ctx, b, cold)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	name := store.DigestName(preparedKey{
		templateKey: keyOf(source, record.Config),
		Memory:      source.Bundle.Memory,
		Owner:       record.Owner,
		Preparation: p.Key(),
	})
	// The copy of a VM's memory is made for this run alone, so no later run has the same source.
	isOneOff := source.Stage != nil && source.Bundle.Memory != nil
	mayCache := !cold && !isOneOff && !mustBoot(record.Config)

	var scratch *Scratch
	if mayCache {
		scratch = s.startPrepared(ctx, name, record, p)
	}
	isFromTemplate := scratch != nil
	if !isFromTemplate {
		scratch, err = s.launch(ctx, b, source, record, cold)
		if err != nil {
			source.Stage.PurgeIfFailed(err)
			return nil, err
		}
	}

	began := time.Now()
	notices, isLarge, err := p.Prepare(ctx, scratch.Guest)
	if err != nil {
		err = scratch.Explain(err)
		_ = scratch.Destroy() // The next sweep finds what is left.
		return nil, err
	}
	scratch.Notices = append(scratch.Notices, notices...)
	if mayCache && !isFromTemplate && (isLarge || time.Since(began) > slowPreparation) {
		if err := s.savePrepared(ctx, name, source.ID, scratch); err != nil {
			zap.L().Warn("the next run has to prepare its VM again", zap.Error(err))
		}
	}
	return scratch, nil
}

// startPrepared returns nil if there is no template to start from. Another run may be replacing
// it, so a failure only means the longer way.
func (s *Service) startPrepared(ctx context.Context, name string, record store.Record, p Preparation) *Scratch {
	template, err := s.Home.Templates().Get(name)
	if err != nil {
		return nil
	}
	base := machine.BaseOf(template)
	base.IsTemplate = true
	if !p.Suits(ctx, base) {
		_ = s.Home.Templates().RemoveEntry(ctx, template)
		s.Spares.DropOrphans()
		return nil
	}
	markUsed(template)
	record.Config.Process = template.Config.Process
	scratch, _ := s.start(ctx, base, record, nil)
	return scratch
}

func (s *Service) savePrepared(ctx context.Context, name, sourceID string, scratch *Scratch) error {
	step := progress.Begin(ctx, "Saving the VM, so that later runs start from here", 0)
	defer step.End()
	stage, err := s.Home.Stage()
	if err != nil {
		return err
	}
	defer stage.Discard()
	capture, err := scratch.Supervisor.Capture(ctx, stage.Dir)
	if err != nil {
		return err
	}
	template := store.Frozen{Name: name, Origin: sourceID, Bundle: capture.Bundle}
	// Its forks must not share an identity that this guest may have got by now.
	template.Anonymous = false
	if _, err := s.Home.Templates().Put(ctx, stage, template, true); err != nil {
		return err
	}
	// The next run starts from the new template, and has no use for a spare of the old.
	scratch.startNextSpare = nil
	s.evictTemplates(ctx, name)
	return nil
}
