// Package systems is the catalog of operating systems that Mirage can download.
// Most entries name their publisher's checksum list rather than a file, so they follow
// the publisher's updates and every download is verified.
package systems

import (
	_ "embed"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/download"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

// Kind is the form in which a system is published.
type Kind string

// The kinds.
const (
	// Disk is an installed system, usually with cloud-init.
	Disk Kind = "disk"
	ISO  Kind = "iso"
	IPSW Kind = "ipsw"
)

// System is one entry of the catalog.
type System struct {
	ID    string  `toml:"id"`
	Name  string  `toml:"name"`
	OS    api.OS  `toml:"os"`
	Kind  Kind    `toml:"kind"`
	AMD64 *Source `toml:"amd64"`
	ARM64 *Source `toml:"arm64"`
	// MacWarning is shown on a Mac, before the download.
	MacWarning string `toml:"mac_warning"`
}

// Source is where one architecture's file is found: by Sums and File, or by URL
// and Digest.
type Source struct {
	// Sums is the address of a checksum list, and File a glob of names in it.
	Sums string `toml:"sums"`
	File string `toml:"file"`

	URL    string          `toml:"url"`
	Digest download.Digest `toml:"digest"`
}

// Latest is the URL of the IPSW that the host's hypervisor recommends.
const Latest = "latest"

// Arches lists the architectures for which the system is published.
func (s System) Arches() []api.Arch {
	unpublished := func(arch api.Arch) bool { return s.source(arch) == nil }
	return slices.DeleteFunc([]api.Arch{api.AMD64, api.ARM64}, unpublished)
}

// Source returns where to find the system for arch.
func (s System) Source(arch api.Arch) (Source, error) {
	if source := s.source(arch); source != nil {
		return *source, nil
	}
	return Source{}, errdefs.New(api.CodeUnsupported,
		"%s is published only for %s", s.ID, s.Arches()[0]).
		WithHint("Pick another system from `mirage image catalog` (image_list), " +
			"or ask for that architecture with --arch (arch).")
}

func (s System) source(arch api.Arch) *Source {
	switch arch {
	case api.AMD64:
		return s.AMD64
	case api.ARM64:
		return s.ARM64
	}
	return nil
}

// Catalog is a list of systems with distinct ids.
type Catalog []System

//go:embed systems.toml
var builtin []byte

// maxFileSize is room for a few thousand systems.
const maxFileSize = 1 << 20

// Load returns Mirage's systems with those of the home's systems.toml, which
// replace any of the same id.
func Load(home store.Home) (Catalog, error) {
	catalog, err := parse(builtin)
	if err != nil {
		return nil, err
	}
	file := home.SystemsFile()
	text, err := textfile.ReadFile(file, maxFileSize)
	if errors.Is(err, fs.ErrNotExist) {
		return catalog, nil
	}
	if err != nil {
		return nil, err
	}
	own, err := parse(text)
	if err != nil {
		return nil, errdefs.New(api.CodeInvalidArgument, "%s: %w", file, err).
			WithHint("Correct the file; docs/systems.md describes it.")
	}
	replaced := func(s System) bool { return own.index(s.ID) >= 0 }
	return append(slices.DeleteFunc(catalog, replaced), own...), nil
}

// Find returns the system with that id, in any letter case.
func (c Catalog) Find(id string) (System, error) {
	if i := c.index(id); i >= 0 {
		return c[i], nil
	}
	var ids, family []string
	for _, system := range c {
		ids = append(ids, system.ID)
		if strings.HasPrefix(system.ID, strings.ToLower(id)+"-") {
			family = append(family, system.ID)
		}
	}
	suggestion := suggest.Name(id, ids)
	if family != nil {
		suggestion = "It has " + strings.Join(family, ", ") + ". "
	}
	return System{}, errdefs.New(api.CodeNotFound, "the catalog has no system %.80q", id).
		WithHint("%sSee them all with `mirage image catalog` (image_list).", suggestion)
}

func (c Catalog) index(id string) int {
	return slices.IndexFunc(c, func(s System) bool { return strings.EqualFold(s.ID, id) })
}
