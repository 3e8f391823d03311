package ops

import (
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// sourceRef is what a plan copies: a VM, a snapshot or an image.
type sourceRef struct{ found blueprint.Source }

// needSource notes the ids of a source. It leaves it to the caller to add a VM to Needs.VMs.
func needSource(needs *op.Needs, source blueprint.Source) sourceRef {
	switch {
	case source.Frozen == nil:
	case source.VM != nil:
		needs.AddTarget(op.SnapshotTarget, source.Frozen.Name, source.Frozen.ID)
	case source.Name == images.Default:
		// It is made on first use, which must not void an approval.
	default:
		needs.AddTarget(op.ImageTarget, source.Name, source.Frozen.ID)
	}
	return sourceRef{source}
}

// needMoment resolves a VM, or one of its snapshots, and never an image. name becomes canonical.
func needMoment(c *Call, needs *op.Needs, name *string, snapshot string) (sourceRef, error) {
	v, err := c.findVM(*name)
	if err != nil {
		return sourceRef{}, err
	}
	*name = v.Name
	moment := v.Name
	if snapshot != "" {
		moment += "@" + snapshot
	}
	source, err := c.Blueprints.FindSource(moment, "", func(string) (*store.VM, error) { return v, nil })
	if err != nil {
		return sourceRef{}, err
	}
	needs.AddVM(v)
	return needSource(needs, source), nil
}

// load returns the source as it is now. It refuses a snapshot or an image that has been
// replaced.
func (r sourceRef) load(c *Call) (blueprint.Source, error) {
	source := r.found
	if source.VM != nil {
		v, err := refTo(source.VM).load(c)
		if err != nil {
			return source, err
		}
		source.VM = v
		source.Name = v.Name
		if source.Frozen != nil {
			source.Name += "@" + source.Frozen.Name
		}
	}
	if source.Frozen != nil {
		return source, source.Frozen.CheckUnchanged()
	}
	return source, nil
}

// isHere is false for an image that has yet to be pulled or made.
func (r sourceRef) isHere() bool { return r.found.VM != nil || r.found.Frozen != nil }

// hasWorkspace reports whether a copy of the source has one.
func (r sourceRef) hasWorkspace() bool {
	if r.found.Frozen != nil {
		return r.found.Frozen.Workspace != nil
	}
	return r.found.VM != nil && r.found.VM.Workspace != nil
}
