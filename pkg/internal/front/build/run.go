package build

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/build/buildfiles"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// These are in the builder. A cache's disk has its content in a folder, away from lost+found.
const (
	contextsDir = "/var/tmp/context"
	contentDir  = "/content"
)

// commandError is the end of a command that has failed.
type commandError struct{ wire.Exit }

func (e commandError) Error() string { return fmt.Sprintf("exit code %d", e.Code) }

// takeRun gives a step one of two keys. A command such as apt-get update succeeds although it is
// cut off. So what a step leaves without a network, or after a refusal, serves only the same rules.
func (b *build) takeRun(ctx context.Context, at position, run dockerfile.Run) (state, bool, error) {
	uploads, err := b.prepareContextMounts(ctx, run)
	defer uploads.close()
	if err != nil {
		return state{}, false, err
	}
	network := b.Machine.Network
	anyNetwork := b.keyOfRun(at, run, uploads)
	thisNetwork := b.keyAfter(at.before, anyNetwork, append([]string{string(network.Mode)}, network.Allow...)...)
	if after, found := b.lookUp(at.before, thisNetwork, anyNetwork); found {
		return after, true, nil
	}

	k := anyNetwork
	after, err := b.change(ctx, at, func(running *builder) error {
		err := b.runCommand(ctx, running, run, uploads)
		if network.Mode == api.NetNone || running.wasRefused {
			k = thisNetwork
		}
		return err
	})
	if err != nil {
		return state{}, false, err
	}
	if k == anyNetwork {
		// Only --no-cache gets here with such an entry, which would be found before the new one.
		if err := b.cache.RemoveStep(ctx, string(thisNetwork)); err != nil {
			return state{}, false, err
		}
	}
	return after, false, b.remember(ctx, after, k)
}

// keyOfRun leaves out what Docker does: the proxy, the content of caches and the values of secrets.
func (b *build) keyOfRun(at position, run dockerfile.Run, uploads contextMounts) key {
	inputs := []string{string(at.stage.Arch)}
	run.ProxyEnv = nil
	run.Mounts = slices.Clone(run.Mounts)
	for i, mount := range run.Mounts {
		run.Mounts[i].From = dockerfile.Source{}
		switch {
		case uploads[i] != nil:
			inputs = append(inputs, uploads[i].Digest)
		case mount.Type == dockerfile.SecretMount:
			name, _ := b.secretFor(mount)
			inputs = append(inputs, name)
		default:
			inputs = append(inputs, b.stateOf(mount.From).id)
		}
	}
	return b.keyAfter(at.before, keyOf(run), inputs...)
}

// contextMounts has the files of each bind mount of the context, by the mount's index.
type contextMounts map[int]*buildfiles.Upload

func (m contextMounts) close() {
	for _, upload := range m {
		_ = upload.Close()
	}
}

// prepareContextMounts returns what it has prepared beside an error too.
func (b *build) prepareContextMounts(ctx context.Context, run dockerfile.Run) (contextMounts, error) {
	uploads := contextMounts{}
	for i, mount := range run.Mounts {
		if mount.Type != dockerfile.BindMount || !mount.From.IsZero() {
			continue
		}
		upload, err := b.prepareUpload(ctx, copyOfPath(mount.Path))
		if err != nil {
			return uploads, err
		}
		uploads[i] = upload
	}
	return uploads, nil
}

// copyOfPath copies one file or folder to contentDir. The path of a mount has no wildcards.
func copyOfPath(path string) dockerfile.Copy {
	literal := strings.NewReplacer("*", "[*]", "?", "[?]", "[", "[[]").Replace(path)
	return dockerfile.Copy{Paths: []string{literal}, Dest: contentDir}
}

func (b *build) runCommand(ctx context.Context, running *builder, run dockerfile.Run, uploads contextMounts) error {
	step := wire.RunStep{
		Argv:      run.Argv,
		Env:       slices.Concat(run.ProxyEnv, run.Env),
		Dir:       run.Dir,
		User:      run.User,
		NoNetwork: run.NoNetwork,
	}
	if run.Script != "" {
		script := wire.StepMount{Kind: wire.MountFile, Target: dockerfile.ScriptPath, Mode: 0o755, ReadOnly: true}
		script.Content = []byte(run.Script)
		step.Mounts = append(step.Mounts, script)
	}
	for i, mount := range run.Mounts {
		if err := b.addMount(ctx, running, &step, mount, uploads[i]); err != nil {
			return err
		}
	}
	// As in Docker, a mount inside another is made after that, whichever is written first.
	slices.SortStableFunc(step.Mounts, func(a, b wire.StepMount) int { return strings.Compare(a.Target, b.Target) })

	began := time.Now()
	exit, err := running.RunStep(ctx, step, b.log)
	for _, notice := range b.ExplainRefusals(running.VM, began) {
		running.wasRefused = true
		b.notify(notice)
	}
	if err == nil && exit.Code != 0 {
		return commandError{exit}
	}
	return err
}

func (b *build) notify(notice string) {
	if !slices.Contains(b.result.Notices, notice) {
		b.result.Notices = append(b.result.Notices, notice)
	}
}

// addMount gives a step one of its mounts. upload is set for a bind mount of the context.
func (b *build) addMount(
	ctx context.Context, running *builder, step *wire.RunStep, mount dockerfile.Mount, upload *buildfiles.Upload,
) (err error) {
	added := wire.StepMount{
		Target:   mount.Target,
		ReadOnly: mount.ReadOnly,
		UID:      mount.UID,
		GID:      mount.GID,
		Mode:     mount.Mode,
	}
	switch mount.Type {
	case dockerfile.SecretMount:
		b.addSecret(step, mount, added)
		return nil
	case dockerfile.TmpfsMount:
		added.Kind = wire.MountTmpfs
		added.Size = mount.Size
	case dockerfile.CacheMount:
		added.Kind = wire.MountCache
		added.Root = running.rootOf(cacheDisk(mount))
		added.Path = contentDir
		err = running.seedCache(ctx, mount)
	case dockerfile.BindMount:
		added.Kind = wire.MountCopy
		if upload != nil {
			added.Path = contentDir
			added.Root, err = running.receive(ctx, upload)
		} else {
			added.Path = mount.Path
			added.Root = running.rootOf(sourceDisk(mount.From))
		}
	default:
		err = errdefs.New(api.CodeInternal, "there is no mount of the type %q", mount.Type)
	}
	step.Mounts = append(step.Mounts, added)
	return err
}

// receive puts files of the context on the builder's own disk, once, and returns their root.
func (r *builder) receive(ctx context.Context, upload *buildfiles.Upload) (root string, err error) {
	root = contextsDir + "/" + string(keyOf(upload.Digest))
	if r.received[root] {
		return root, nil
	}
	if err := buildfiles.Mkdir(ctx, r.Client, "/", dockerfile.Mkdir{Path: root}); err != nil {
		return "", err
	}
	r.received[root] = true
	return root, upload.Send(ctx, r.Client, root)
}

// seedCache fills a new cache mount from its source, if it has one.
func (r *builder) seedCache(ctx context.Context, mount dockerfile.Mount) error {
	cache := r.diskFor(cacheDisk(mount))
	if !cache.needsSeed {
		return nil
	}
	sourceRoot := r.rootOf(sourceDisk(mount.From))
	if err := buildfiles.CopyFrom(ctx, r.Client, sourceRoot, cache.root, copyOfPath(mount.Path)); err != nil {
		return err
	}
	cache.needsSeed = false
	return nil
}
