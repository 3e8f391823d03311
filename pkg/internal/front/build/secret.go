package build

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/net/secret"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// A secret mount holds the placeholder of one of the build's secrets. The builder's network puts
// the value in its place, in requests to that secret's hosts.

// secretName returns the name of the secret for a mount's id, which may have dashes and dots.
func secretName(id string) string {
	return strings.NewReplacer("-", "_", ".", "_").Replace(id)
}

// secretFor returns the secret that the build was given for a mount. Case matters only if two fit.
func (b *build) secretFor(mount dockerfile.Mount) (name string, given bool) {
	wanted := secretName(mount.ID)
	names := b.Machine.Network.Secrets
	if slices.Contains(names, wanted) {
		return wanted, true
	}
	for _, name := range names {
		if strings.EqualFold(name, wanted) {
			return name, true
		}
	}
	return "", false
}

func (b *build) checkSecrets(step dockerfile.Step) error {
	if step.Run == nil {
		return nil
	}
	for _, mount := range step.Run.Mounts {
		if mount.Type != dockerfile.SecretMount || !mount.Required {
			continue
		}
		if _, given := b.secretFor(mount); !given {
			return errdefs.New(api.CodeInvalidArgument, "the build was not given the secret %q", mount.ID).
				WithHint("Store it with `mirage secret set %s --host HOST`, and name it with --secret (secrets).",
					secretName(mount.ID))
		}
	}
	return nil
}

// secretsLacking returns a sentence for each secret that a step went without.
func (b *build) secretsLacking(run *dockerfile.Run) (sentences []string) {
	for _, mount := range run.Mounts {
		if _, given := b.secretFor(mount); mount.Type == dockerfile.SecretMount && !given {
			const format = "The step mounts the secret %q, which the build was not given."
			sentences = append(sentences, fmt.Sprintf(format, mount.ID))
		}
	}
	return sentences
}

// addSecret gives a step the file and the variable of a secret mount. As in Docker, a step goes
// without a secret that is neither given nor required.
func (b *build) addSecret(step *wire.RunStep, mount dockerfile.Mount, file wire.StepMount) {
	name, given := b.secretFor(mount)
	if !given {
		return
	}
	placeholder := secret.NewStore(b.Home).Placeholder(name)
	if mount.Variable != "" {
		step.Env = append(step.Env, mount.Variable+"="+placeholder)
	}
	if mount.Target != "" {
		file.Kind = wire.MountFile
		file.Content = []byte(placeholder)
		file.ReadOnly = true
		step.Mounts = append(step.Mounts, file)
	}
}
