// Package download fetches files over HTTP into the cache. A download is
// verified, carries on after a cancel, a crash or a broken connection, and is
// made once however many processes ask for it.
package download

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/cache"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

// maxSize bounds a file whose size nobody stated.
const maxSize = 256 << 30

// Client downloads into one cache.
type Client struct {
	// Cache is the root of the cache.
	Cache string
	// Proxy applies wherever no proxy variable is set.
	Proxy config.Proxy
}

// Request names one file.
type Request struct {
	URL string
	// Digest is the checksum that the publisher lists. Without one, only TLS
	// vouches for the file, and its address must always serve the same content.
	Digest Digest
	// Size is the length in bytes, when it is known.
	Size int64
	// Name is the file's name in the cache and in progress reports. The default
	// is the end of the URL.
	Name string
}

// File returns the path of the requested file in the cache, downloading what is
// missing of it. The file is read-only.
func (c Client) File(ctx context.Context, request Request) (string, error) {
	address, err := parseURL(request.URL)
	if err != nil {
		return "", err
	}
	if request.Digest != "" && !request.Digest.Valid() {
		return "", errdefs.New(api.CodeInvalidArgument,
			"%.200q is not a SHA-256 or SHA-512 checksum", request.Digest)
	}
	remote := remoteFile{address: address, proxy: c.Proxy, hasChecksum: request.Digest != ""}
	folder, name := request.place(c.Cache, address)
	ready := func() bool { return request.isComplete(folder.Path(name)) }
	err = folder.Fill(ctx, ready, func() error {
		meter := &progressMeter{ctx: ctx, label: "Downloading " + name}
		defer meter.end()
		return Into(ctx, folder, name, request.source(remote, meter.show))
	})
	if err != nil {
		return "", err
	}
	return folder.Path(name), nil
}

// Cached returns the path of a file that File would return without a download.
func (c Client) Cached(request Request) (string, bool) {
	address, err := parseURL(request.URL)
	if err != nil {
		return "", false
	}
	folder, name := request.place(c.Cache, address)
	return folder.Path(name), request.isComplete(folder.Path(name))
}

func (r Request) isComplete(path string) bool {
	info, err := os.Stat(path)
	return err == nil && (r.Size == 0 || r.Size == info.Size())
}

// place returns where the cache keeps the file. The folder is named after the checksum
// if there is one, so that all of a file's mirrors share one copy.
func (r Request) place(cacheRoot string, address *url.URL) (folder cache.Folder, name string) {
	const maxNameLength = 150
	key := sha256.Sum256([]byte(cmp.Or(strings.ToLower(string(r.Digest)), r.URL)))
	folder = cache.Folder{Root: cacheRoot, Name: "download-" + hex.EncodeToString(key[:16])}

	// The name must not begin with a dot, as the files of an unfinished download do.
	unsafeParts := regexp.MustCompile(`^\W+|[^\w.+-]`)
	name = unsafeParts.ReplaceAllString(cmp.Or(r.Name, path.Base(address.Path)), "_")
	return folder, name[:min(len(name), maxNameLength)]
}

// progressMeter reports a download's progress across tries, which may start over.
type progressMeter struct {
	ctx   context.Context
	label string
	step  *progress.Step
	total int64
	shown int64
}

func (m *progressMeter) show(done, total int64) {
	if m.step == nil || total != m.total {
		m.end()
		m.step = progress.Begin(m.ctx, m.label, total)
		m.total = total
		m.shown = 0
	}
	m.step.Add(done - m.shown)
	m.shown = done
}

func (m *progressMeter) end() {
	if m.step != nil {
		m.step.End()
	}
}
