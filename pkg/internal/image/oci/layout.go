package oci

import (
	"cmp"
	"context"
	"maps"
	"path"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

const (
	layoutIndex = "index.json"
	dockerIndex = "manifest.json"
	// rootTar is the name of the one member of an archive that is a root tar.
	rootTar = ""

	tagAnnotation = "org.opencontainers.image.ref.name"
	// Docker leaves only the tag in tagAnnotation, and the whole name here.
	nameAnnotation = "io.containerd.image.name"
)

func blobPath(digest v1.Hash) string { return path.Join("blobs", digest.Algorithm, digest.Hex) }

// load finds the chosen image. What Docker saves today has both indexes.
func (a *archive) load(ctx context.Context, image *Image, choice Selector) error {
	image.choice = choice.Tag
	switch {
	case a.has(layoutIndex):
		return a.loadLayout(ctx, image, choice)
	case a.has(dockerIndex):
		return a.loadDockerSave(image, choice)
	case a.has(rootTar):
		image.container = &containerConfig{}
		image.layers = []layer{{path: rootTar, isRootTar: true}}
		image.archUnstated = choice.Arch == ""
		return image.checkContainer(choice.Arch)
	default:
		return errDamaged("%s has neither %s nor %s; it may be cut short",
			image.name, layoutIndex, dockerIndex)
	}
}

func readMember[T any](a *archive, name string) (*T, error) {
	content, _, err := a.openMember(name)
	if err != nil {
		return nil, err
	}
	defer content.Close()
	return decodeDocument[T](content)
}

func (a *archive) loadLayout(ctx context.Context, image *Image, choice Selector) error {
	index, err := readMember[manifest](a, layoutIndex)
	if err != nil {
		return err
	}
	// Docker 25 lists an image without a tag only in its own index.
	if len(index.Manifests) == 0 && a.has(dockerIndex) {
		return a.loadDockerSave(image, choice)
	}
	desc, err := image.pickEntry(index.Manifests, choice)
	if err != nil {
		return err
	}
	image.Tag = desc.Annotations[tagAnnotation]
	return image.load(ctx, desc, choice.Arch)
}

// pickEntry chooses among the entries of a layout's index, by digest or by name
// and platform.
func (image *Image) pickEntry(entries []v1.Descriptor, choice Selector) (v1.Descriptor, error) {
	// Entries with one name should be the platforms of one image.
	byName := map[string][]v1.Descriptor{}
	for _, desc := range entries {
		if desc.Digest.String() == choice.Tag {
			return desc, nil
		}
		if len(entries) == 1 || !isAttachment(desc) {
			name := cmp.Or(desc.Annotations[nameAnnotation], desc.Annotations[tagAnnotation])
			byName[name] = append(byName[name], desc)
		}
	}
	if len(byName) > 1 {
		// Entries without a name are images that lost their tag, or unmarked signatures.
		delete(byName, "")
	}
	platforms, err := pickTag(image, byName, choice.Tag, func(a, b []v1.Descriptor) bool {
		return slices.EqualFunc(a, b, func(a, b v1.Descriptor) bool { return a.Digest == b.Digest })
	})
	if err != nil {
		return v1.Descriptor{}, err
	}
	if len(platforms) == 1 {
		return platforms[0], nil
	}
	picked, err := image.pickPlatform(platforms, choice.Arch)
	if err != nil {
		return picked, err
	}
	if candidates := digestsForPlatform(platforms, picked.Platform); len(candidates) > 1 {
		return picked, image.errSeveralImages(candidates)
	}
	return picked, nil
}

// digestsForPlatform returns the distinct digests of the entries that may be for a
// platform. One that is not stated matches any other.
func digestsForPlatform(entries []v1.Descriptor, platform *v1.Platform) []string {
	var digests []string
	for _, entry := range entries {
		if entry.Platform == nil || platform == nil || entry.Platform.Equals(*platform) {
			digests = append(digests, entry.Digest.String())
		}
	}
	slices.Sort(digests)
	return slices.Compact(digests)
}

// isAttachment reports whether an entry says that it is a signature, an
// attestation or the like.
func isAttachment(desc v1.Descriptor) bool {
	kind := types.MediaType(desc.ArtifactType)
	isOtherArtifact := kind != "" && !kind.IsConfig() && kind != machineConfigType
	isAttestation := desc.Platform != nil && desc.Platform.OS == attestationOS
	return isOtherArtifact || isAttestation
}

func (image *Image) errSeveralImages(names []string) error {
	return errdefs.New(api.CodeInvalidArgument,
		"%s holds several images: %.1000q", image.name, strings.Join(names, ", ")).
		WithHint("Choose one of those with --tag (tag).")
}

// savedImage is an entry of a docker-save archive's manifest.json.
type savedImage struct {
	Config   string
	RepoTags []string
	Layers   []string
}

func (a *archive) loadDockerSave(image *Image, choice Selector) error {
	index, err := readMember[[]savedImage](a, dockerIndex)
	if err != nil {
		return err
	}
	byName := map[string]savedImage{}
	for _, saved := range *index {
		if len(saved.RepoTags) == 0 {
			byName[saved.Config] = saved
		}
		for _, name := range saved.RepoTags {
			byName[name] = saved
		}
	}
	sameImage := func(a, b savedImage) bool { return a.Config == b.Config }
	saved, err := pickTag(image, byName, choice.Tag, sameImage)
	if err != nil {
		return err
	}
	image.container, err = readMember[containerConfig](a, saved.Config)
	if err != nil {
		return err
	}
	diffIDs := image.container.RootFS.DiffIDs
	if len(diffIDs) != len(saved.Layers) {
		return errDamaged("%s lists %d layers, but digests for %d",
			image.name, len(saved.Layers), len(diffIDs))
	}
	for i, name := range saved.Layers {
		image.layers = append(image.layers, layer{path: name, diffID: diffIDs[i]})
	}
	return image.checkContainer(choice.Arch)
}

// pickTag returns the image whose name is tag or ends with it. Without a tag,
// all the names must be of the same image.
func pickTag[T any](image *Image, byName map[string]T, tag string, same func(a, b T) bool) (T, error) {
	picked, found := byName[tag]
	if found {
		return picked, nil
	}
	names := slices.Sorted(maps.Keys(byName))
	for _, name := range names {
		if tag != "" && !strings.HasSuffix(name, "/"+tag) && !strings.HasSuffix(name, ":"+tag) {
			continue
		}
		if found && !same(picked, byName[name]) {
			return picked, image.errSeveralImages(names)
		}
		picked = byName[name]
		found = true
	}
	if !found {
		return picked, errdefs.New(api.CodeNotFound,
			"%s holds no image %q, only %.500q", image.name, tag, strings.Join(names, ", ")).
			WithHint("Choose one of those with --tag (tag).")
	}
	return picked, nil
}
