package build

import (
	"archive/tar"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"github.com/mirage/mirage/tests/rig"
)

// imageContent describes each file of an image by its path, and each setting by its name.
type imageContent map[string]string

func fetchImage(t *testing.T, reference string) v1.Image {
	parsed, err := name.ParseReference(reference)
	rig.Must(t, err)
	account := &authn.Basic{Username: rig.RegistryUser, Password: rig.RegistryPassword}
	image, err := remote.Image(parsed, remote.WithAuth(account), remote.WithContext(t.Context()))
	rig.Must(t, err)
	return image
}

func contentOf(t *testing.T, image v1.Image) imageContent {
	layers, err := image.Layers()
	rig.Must(t, err)
	tree := fileTree{}
	for _, layer := range layers {
		tree.apply(t, layer)
	}
	content := settingsOf(t, image)
	firstNames := map[*inode]string{}
	for _, name := range slices.Sorted(maps.Keys(tree)) {
		file := tree[name]
		content[name] = file.description
		if first, seen := firstNames[file]; seen {
			content[name] = "hard link to " + first
		} else {
			firstNames[file] = name
		}
	}
	return content
}

func differences(mirage, buildah imageContent) []string {
	all := maps.Clone(mirage)
	maps.Copy(all, buildah)
	var found []string
	for _, key := range slices.Sorted(maps.Keys(all)) {
		if mirage[key] != buildah[key] {
			found = append(found, fmt.Sprintf("%s\nmirage:  %s\nbuildah: %s", key, mirage[key], buildah[key]))
		}
	}
	return found
}

func settingsOf(t *testing.T, image v1.Image) imageContent {
	file, err := image.ConfigFile()
	rig.Must(t, err)
	config := file.Config
	// The two put a variable that is set again at different places.
	env := slices.Sorted(slices.Values(config.Env))
	health, err := json.Marshal(config.Healthcheck)
	rig.Must(t, err)
	return imageContent{
		"platform":    file.OS + "/" + file.Architecture,
		"MAINTAINER":  file.Author,
		"USER":        config.User,
		"ENV":         fmt.Sprintf("%q", env),
		"WORKDIR":     path.Join("/", config.WorkingDir),
		"ENTRYPOINT":  fmt.Sprintf("%q", config.Entrypoint),
		"CMD":         fmt.Sprintf("%q", config.Cmd),
		"LABEL":       fmt.Sprintf("%q", config.Labels),
		"EXPOSE":      fmt.Sprint(config.ExposedPorts),
		"VOLUME":      fmt.Sprint(config.Volumes),
		"STOPSIGNAL":  config.StopSignal,
		"HEALTHCHECK": string(health),
		"SHELL":       fmt.Sprintf("%q", config.Shell),
		"ONBUILD":     fmt.Sprintf("%q", config.OnBuild),
	}
}

// fileTree is an unpacked image. The names of a hard link share their inode.
type fileTree map[string]*inode

type inode struct {
	description string
	layer       v1.Layer
}

func (tree fileTree) apply(t *testing.T, layer v1.Layer) {
	stream, err := layer.Uncompressed()
	rig.Must(t, err)
	defer stream.Close()
	archive := tar.NewReader(stream)
	for {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return
		}
		rig.Must(t, err)
		name := path.Join("/", header.Name)
		dir, base := path.Split(name)
		deleted, isWhiteout := strings.CutPrefix(base, ".wh.")
		switch {
		case name == "/":
		case base == ".wh..wh..opq":
			tree.clearOlder(dir, layer)
		case isWhiteout:
			delete(tree, dir+deleted)
			tree.clearOlder(dir+deleted+"/", layer)
		case header.Typeflag == tar.TypeLink:
			tree[name] = tree[path.Join("/", header.Linkname)]
			rig.Equal(t, "the target of "+name+" exists", tree[name] != nil, true)
		default:
			if header.Typeflag != tar.TypeDir {
				tree.clearOlder(name+"/", layer)
			}
			tree[name] = &inode{description: describeFile(t, header, archive), layer: layer}
		}
	}
}

// clearOlder deletes what the layers before one have put below a folder.
func (tree fileTree) clearOlder(dir string, layer v1.Layer) {
	maps.DeleteFunc(tree, func(name string, file *inode) bool {
		return strings.HasPrefix(name, dir) && file.layer != layer
	})
}

func describeFile(t *testing.T, header *tar.Header, body io.Reader) string {
	if header.Typeflag == tar.TypeSymlink {
		return fmt.Sprintf("link %d:%d to %q", header.Uid, header.Gid, header.Linkname)
	}
	content, err := io.ReadAll(body)
	rig.Must(t, err)
	// Short content is shown, so that a failure explains itself.
	if len(content) > 1000 {
		content = fmt.Appendf(nil, "%d bytes with the hash %x", len(content), sha256.Sum256(content))
	}
	return fmt.Sprintf("%v %d:%d %q", header.FileInfo().Mode(), header.Uid, header.Gid, content)
}
