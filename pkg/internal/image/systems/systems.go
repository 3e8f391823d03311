// Package systems is the catalog of operating systems that Mirage can download.
// Most entries name their publisher's checksum list rather than a file, so they follow
// the publisher's updates and every download is verified.
package systems

import (
	"bytes"
	_ "embed"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/download"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/textfile"
	"github.com/mirage/mirage/pkg/internal/vm"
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
	return slices.DeleteFunc([]api.Arch{api.AMD64, api.ARM64}, func(arch api.Arch) bool { return s.source(arch) == nil })
}

// Source returns where to find the system for arch.
func (s System) Source(arch api.Arch) (Source, error) {
	if source := s.source(arch); source != nil {
		return *source, nil
	}
	return Source{}, errdefs.New(api.CodeUnsupported, "%s is published only for %s", s.ID, s.Arches()[0]).
		WithHint("Pick another system from `mirage image catalog` (image_list), or ask for that architecture with --arch.")
}

func (s System) source(arch api.Arch) *Source {
	return map[api.Arch]*Source{api.AMD64: s.AMD64, api.ARM64: s.ARM64}[arch]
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
	} else if err != nil {
		return nil, err
	}
	own, err := parse(text)
	if err != nil {
		return nil, errdefs.New(api.CodeInvalidArgument, "%s: %w", file, err).WithHint("Correct the file; docs/systems.md describes it.")
	}
	return append(slices.DeleteFunc(catalog, func(s System) bool { return own.index(s.ID) >= 0 }), own...), nil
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

func parse(text []byte) (Catalog, error) {
	var document struct {
		Format  int     `toml:"format"`
		Systems Catalog `toml:"system"`
	}
	err := toml.NewDecoder(bytes.NewReader(text)).DisallowUnknownFields().Decode(&document)
	if document.Format > 1 {
		return nil, fmt.Errorf("it has format %d, which needs a newer Mirage", document.Format)
	}
	if err != nil {
		return nil, locate(err)
	}
	for i, system := range document.Systems {
		if err := system.check(); err != nil {
			return nil, fmt.Errorf("system %d (%.80q): %w", i+1, system.ID, err)
		}
		if document.Systems.index(system.ID) != i {
			return nil, fmt.Errorf("the id %s appears twice", system.ID)
		}
	}
	return document.Systems, nil
}

// locate adds the line to an error of the TOML decoder.
func locate(err error) error {
	if unknown, ok := errors.AsType[*toml.StrictMissingError](err); ok {
		line, _ := unknown.Errors[0].Position()
		key := unknown.Errors[0].Key()
		name := key[len(key)-1]
		if matches := suggest.Matches(name, strings.Fields("format system id name os kind amd64 arm64 sums file url digest mac_warning")); len(matches) > 0 {
			return fmt.Errorf("line %d: unknown key %.80q; did you mean %s?", line, name, matches[0])
		}
		return fmt.Errorf("line %d: unknown key %.80q", line, name)
	}
	if syntax, ok := errors.AsType[*toml.DecodeError](err); ok {
		line, _ := syntax.Position()
		return fmt.Errorf("line %d: %w", line, err)
	}
	return err
}

func (s System) check() error {
	switch {
	case vm.CheckName(s.ID) != nil:
		return errors.New("id must be letters, digits, dots, dashes and underscores")
	case !slices.Contains([]api.OS{api.Linux, api.MacOS, api.OtherOS}, s.OS):
		return errors.New("os must be linux, macos or other")
	case !slices.Contains([]Kind{Disk, ISO, IPSW}, s.Kind) || (s.Kind == IPSW) != (s.OS == api.MacOS):
		return errors.New("kind must be ipsw for macos, and otherwise disk or iso")
	case len(s.Arches()) == 0:
		return errors.New("it needs a source for amd64 or arm64")
	}
	for _, arch := range s.Arches() {
		source := *s.source(arch)
		_, badGlob := path.Match(source.File, "")
		listed := source.Sums != "" && source.File != "" && badGlob == nil && source == Source{Sums: source.Sums, File: source.File}
		pinned := source.URL != "" && source.Digest.Valid() && source == Source{URL: source.URL, Digest: source.Digest}
		if !listed && !pinned && (s.Kind != IPSW || source != Source{URL: Latest}) {
			return fmt.Errorf("%s needs either sums and file, or url and a SHA-256 or SHA-512 digest", arch)
		}
	}
	return nil
}
