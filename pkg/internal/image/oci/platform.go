package oci

import (
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// pickPlatform returns the entry of an index that suits arch best.
func (image *Image) pickPlatform(choices []v1.Descriptor, arch api.Arch) (v1.Descriptor, error) {
	if files, ok := image.blobs.(*archive); ok {
		present := files.present(choices)
		if arch == "" && len(present) == 1 && len(choices) > 1 {
			// Take the only image that is there, as if the archive listed no other.
			return present[0], nil
		}
		choices = present
	}
	if arch == "" {
		arch = vm.HostArch
	}
	var best v1.Descriptor
	var otherPlatforms []string
	bestFit := fitNone
	for _, choice := range choices {
		fit := fitOf(choice.Platform, arch)
		if fit > bestFit {
			best = choice
			bestFit = fit
		}
		if fit == fitNone && choice.Platform.OS != attestationOS {
			otherPlatforms = append(otherPlatforms, choice.Platform.String())
		}
	}
	if bestFit == fitNone {
		return v1.Descriptor{}, image.errWrongPlatform(strings.Join(otherPlatforms, ", "), arch)
	}
	return best, nil
}

// attestationOS is the system that an index states for an attestation, which is no image.
const attestationOS = "unknown"

// platformFit says how well an index's entry suits an architecture. Higher is better.
type platformFit int

const (
	fitNone     platformFit = iota
	fitUnstated             // The entry names no platform.
	fitNewerCPU             // It needs a later processor than the baseline.
	fitBaseline
)

func fitOf(platform *v1.Platform, arch api.Arch) platformFit {
	switch {
	case platform == nil:
		return fitUnstated
	case platform.Architecture != string(arch), platform.OS != "linux" && platform.OS != "darwin":
		return fitNone
	case slices.Contains([]string{"", "v1", "v8"}, platform.Variant):
		return fitBaseline
	default:
		return fitNewerCPU
	}
}

func (image *Image) errWrongPlatform(offered string, wanted api.Arch) error {
	return errdefs.New(api.CodeUnsupported,
		"%s is for %.300q, not for linux/%s", image.name, offered, wanted).
		WithHint("Mirage runs linux/amd64 and linux/arm64 images. " +
			"Choose with --arch (arch); the one that is not the host's is emulated.")
}

// isRunnableArch reports whether Mirage runs arch, and whether it is the wanted one.
// An empty wanted accepts either.
func isRunnableArch(arch, wanted api.Arch) bool {
	return (arch == api.AMD64 || arch == api.ARM64) && (wanted == "" || arch == wanted)
}
