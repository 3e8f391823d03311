package debian

import (
	"cmp"
	"context"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/decompress"
	"github.com/mirage/mirage/pkg/internal/image/download"
)

const (
	// DefaultMirror serves hosts without apt. Plain HTTP is enough, since all
	// that it sends is checked against the archive's signature.
	DefaultMirror = "http://ftp.debian.org/debian"
	// Suite is the release that is read from a mirror. Move it and keys/ together.
	Suite = "trixie"
)

// mirrorRepository reads an archive over HTTP. Trust runs from the keyring to
// InRelease, from there to the list of packages, and from there to each package.
type mirrorRepository struct {
	client download.Client
	// root is the address of the folder that holds dists/.
	root string
	// list is the verified, compressed list of packages.
	list string
}

func openMirror(ctx context.Context, archive Archive, arch api.Arch) (*mirrorRepository, error) {
	r := &mirrorRepository{
		client: download.Client{Cache: archive.Cache, Proxy: archive.Proxy},
		root:   mirrorRoot(archive.Mirror),
	}
	keyring, err := loadKeyring(archive.Keyring)
	if err != nil {
		return nil, err
	}
	dist := r.root + "/dists/" + Suite
	signed, err := r.client.Bytes(ctx, dist+"/InRelease", maxReleaseSize)
	if err != nil {
		return nil, withMirrorHint(err)
	}
	release, err := verifyRelease(signed, keyring, time.Now())
	if err != nil {
		return nil, err
	}
	list, err := release.packageList(arch)
	if err != nil {
		return nil, err
	}
	list.URL = dist + "/" + list.URL
	r.list, err = r.client.File(ctx, list)
	if err != nil {
		return nil, withMirrorHint(err)
	}
	return r, nil
}

// mirrorRoot completes a bare host name to the usual address of its archive.
func mirrorRoot(mirror string) string {
	root := strings.TrimRight(cmp.Or(strings.TrimSpace(mirror), DefaultMirror), "/")
	if strings.Contains(root, "://") {
		return root
	}
	if !strings.Contains(root, "/") {
		root += "/debian"
	}
	return "http://" + root
}

func (r *mirrorRepository) find(ctx context.Context, name string) (Package, error) {
	file, err := os.Open(r.list)
	if err != nil {
		return Package{}, err
	}
	defer file.Close()
	list, err := decompress.Stream(ctx, file)
	if err != nil {
		return Package{}, err
	}
	defer list.Close()
	return findNewest(list, name)
}

func (r *mirrorRepository) fetch(ctx context.Context, pkg Package) (string, func(), error) {
	file, err := r.client.File(ctx, download.Request{
		URL:    r.root + "/" + path.Clean(pkg.filename),
		Digest: pkg.digest,
		Size:   pkg.size,
	})
	if err != nil {
		return "", nil, withMirrorHint(err)
	}
	// Each download has a folder of its own.
	discard := func() { _ = os.RemoveAll(filepath.Dir(file)) }
	return file, discard, nil
}

// withMirrorHint suggests another mirror, if that could help with a failed download.
func withMirrorHint(err error) error {
	if errdefs.Is(err, api.CodeUnavailable) || errdefs.Is(err, api.CodeNotFound) {
		return errdefs.From(err).WithHint("%s", mirrorHint)
	}
	return err
}
