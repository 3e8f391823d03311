// Package buildfiles is the host's part of a Dockerfile's COPY, ADD and WORKDIR. It reads the build
// context, downloads URLs, and sums both up for the build's cache without a VM. Package
// guest/stagecopy then writes the files into a root: a folder of the guest that holds a stage.
package buildfiles

import (
	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/inroot"
	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// ContextOptions say what a context leaves out, and where it remembers digests.
type ContextOptions struct {
	// Dockerfile is a host path. If a file has this path and ".dockerignore" after it, that
	// takes the place of the context's .dockerignore.
	Dockerfile string
	// Hide, if set, leaves out further paths, each with all that is below it.
	Hide func(rel string) bool
	// DigestCache, if set, is a file that spares later builds the reading of unchanged files.
	DigestCache string
	// IsStandIn says that the build was given no context, and that the folder is an empty one.
	IsStandIn bool
}

// Context is the host folder from which a build copies. It is safe for concurrent use.
type Context struct {
	root    *inroot.Root
	rules   *ignoreRules
	digests *digestCache
}

// OpenContext opens the folder dir and reads its .dockerignore.
func OpenContext(dir string, options ContextOptions) (*Context, error) {
	root, err := inroot.Open(dir)
	if hostfs.IsMissing(err) {
		return nil, errdefs.New(api.CodeNotFound, "the build context %q is not a folder", dir).
			WithHint("Name the folder that has the files to copy, which is often the Dockerfile's.")
	}
	if err != nil {
		return nil, err
	}
	rules, err := loadIgnoreRules(dir, options)
	if err != nil {
		root.Close()
		return nil, err
	}
	return &Context{root: root, rules: rules, digests: loadDigestCache(options.DigestCache)}, nil
}

// Ignores reports whether .dockerignore leaves out a path, which is relative to the context.
func (c *Context) Ignores(rel string) bool { return c.rules.ignores(rel) }

// SaveDigests writes the digest cache, if it has changed.
func (c *Context) SaveDigests() error { return c.digests.save() }

// Close saves the digest cache. The context's uploads cannot be sent afterwards.
func (c *Context) Close() error {
	c.root.Close()
	return c.digests.save()
}
