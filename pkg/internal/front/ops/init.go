package ops

import (
	"cmp"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func errInitNeedsImage() error {
	return errdefs.New(api.CodeInvalidArgument, "only a container image can be given an init program").
		WithHint("Leave --init (init) out, or make an image of the VM with `mirage image commit` (image_commit).")
}

// checkInit refuses an init program that would be ignored: a medium boots its
// own, and a copy of a VM may carry on without a boot.
func checkInit(c *call, in CreateArgs) error {
	if in.Init == "" {
		return nil
	}
	b, err := blueprint(c, in.Image, in.Arch, in.MachineArgs)
	if in.MediumArgs != (MediumArgs{}) || b.Source.VM != nil {
		return errInitNeedsImage()
	}
	return cmp.Or(oci.CheckInit(in.Init), err)
}

// withInit has the blueprint's VM boot program, unless that is empty.
func withInit(b machine.Blueprint, program string) machine.Blueprint {
	if adjust := b.Adjust; program != "" {
		b.Adjust = func(config *vm.Config) error {
			if config.Boot != vm.BootKernel {
				return errInitNeedsImage()
			}
			config.Init = program
			return adjust(config)
		}
	}
	return b
}
