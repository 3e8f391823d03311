package oci

import (
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Reference names an image in a registry.
type Reference struct{ name name.Reference }

// ParseReference reads a reference as Docker does: alpine, python:3.12,
// ghcr.io/owner/image@sha256:….
func ParseReference(text string) (Reference, error) {
	const (
		host       = `(\[[0-9a-fA-F:]+\]|[A-Za-z0-9][A-Za-z0-9.-]*)(:\d{1,5})?/`
		component  = `[a-z0-9]+([._-]+[a-z0-9]+)*`
		tag        = `:\w[\w.-]*`
		digest     = `@sha256:[0-9a-f]{64}`
		maxRefSize = 512
	)
	// The library takes more than the grammar, such as ".." in a path.
	grammar := regexp.MustCompile(`^(` + host + `)?` + component + `(/` + component + `)*` +
		`(` + tag + `)?(` + digest + `)?$`)
	parsed, err := name.ParseReference(text)
	if err != nil || len(text) > maxRefSize || !grammar.MatchString(text) {
		return Reference{}, errdefs.New(api.CodeInvalidArgument,
			"%.200q is not an OCI reference", text).
			WithHint("Write [REGISTRY/]NAME[:TAG][@DIGEST] with the name in lower case, " +
				"such as python:3.12 or ghcr.io/owner/image:v1.")
	}
	return Reference{parsed}, nil
}

// String returns the short form that Docker shows, however the reference was
// spelt. It always has a colon, so it is never a local name.
func (r Reference) String() string {
	repository := r.name.Context()
	short := repository.Name()
	owner, _, _ := strings.Cut(repository.RepositoryStr(), "/")
	// Docker Hub's name stays if the owner would otherwise be taken for a registry.
	looksLikeRegistry := strings.Contains(owner, ".") || owner == "localhost"
	if r.onDockerHub() && !looksLikeRegistry {
		short = repository.RepositoryStr()
		official, ok := strings.CutPrefix(short, "library/")
		if ok && !strings.Contains(official, "/") {
			short = official
		}
	}
	if r.Pinned() {
		return short + "@" + r.name.Identifier()
	}
	return short + ":" + r.name.Identifier()
}

// Registry is the host, and maybe port, that the reference names.
func (r Reference) Registry() string { return r.name.Context().RegistryStr() }

// Pinned reports whether the reference is by digest, so its image never changes.
func (r Reference) Pinned() bool {
	_, ok := r.name.(name.Digest)
	return ok
}

func (r Reference) onDockerHub() bool { return r.Registry() == name.DefaultRegistry }
