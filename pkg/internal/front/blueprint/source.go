package blueprint

import (
	"cmp"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Source is what a VM can be made from. Finding one changes nothing. If VM, Frozen and Pull
// are all unset, it is the default image, which is still to be made.
type Source struct {
	// Name is the canonical form of what the user wrote.
	Name string
	// VM is set for a VM, and for one of its snapshots.
	VM *store.VM
	// Frozen is set for a snapshot, and for an image that is here already.
	Frozen *store.Frozen
	// Arch is the architecture asked of an image.
	Arch api.Arch
	// Pull is set for an image that has to come from a registry.
	Pull *oci.Reference

	// notLocal is set if Pull is only a guess: the name is a bare word, or is like that of a local
	// image. It is the error of the local search, and is reported if the pull fails too.
	notLocal *api.Error
	// suggestion names the local images that may have been meant.
	suggestion string
}

// FindVM looks up a VM by name. The caller gives it, and so decides which VMs exist.
type FindVM = func(name string) (*store.VM, error)

// FindSource resolves a VM, VM@SNAPSHOT, a local image or an OCI reference, in that order.
// The empty name is the default image.
func (s *Service) FindSource(name string, arch api.Arch, findVM FindVM) (Source, error) {
	source := Source{Name: cmp.Or(name, images.Default), Arch: cmp.Or(arch, vm.HostArch)}
	vmName, snapshotName, hasSnapshot := strings.Cut(source.Name, "@")
	hasDigest := strings.Contains(snapshotName, ":") // as in alpine@sha256:...
	if name == "" || vm.CheckName(vmName) != nil || hasDigest {
		return s.findImage(source, nil)
	}
	v, err := findVM(vmName)
	if errdefs.Is(err, api.CodeNotFound) && !hasSnapshot {
		return s.findImage(source, findVM)
	}
	if err != nil {
		return source, err
	}
	source.Name = v.Name
	source.VM = v
	if !hasSnapshot {
		return source, v.Err
	}
	snapshot, err := v.Snapshots().Get(snapshotName)
	source.Name = v.Name + "@" + snapshot.Name
	source.Frozen = &snapshot
	return source, err
}

// DefaultSource returns the default image as a source.
func (s *Service) DefaultSource(arch api.Arch) (Source, error) {
	source := Source{Name: images.Default, Arch: arch}
	image, err := s.Images.GetDefault(arch)
	if errdefs.Is(err, api.CodeNotFound) {
		return source, nil // Open makes it
	}
	if err != nil {
		return source, err
	}
	source.Frozen = &image
	return source, nil
}

// findImage resolves a name that is no VM's. findVM is nil if it could not have been one.
func (s *Service) findImage(source Source, findVM FindVM) (Source, error) {
	if images.IsDefault(source.Name) {
		return s.DefaultSource(source.Arch)
	}
	image, err := s.Images.GetLocal(source.Name)
	if errdefs.Is(err, api.CodeNotFound) && strings.HasPrefix(source.Name, BuildStepPrefix) {
		return s.findBuildStep(source)
	}
	if errdefs.Is(err, api.CodeNotFound) {
		return s.findReference(source, findVM)
	}
	if err != nil {
		return source, err
	}
	// A bare name would not do for app:latest, since a VM called app wins over that.
	if name := images.Name(image); strings.Contains(name, ":") {
		source.Name = name
	}
	source.Frozen = &image
	return source, nil
}

// findReference resolves a name that no VM or local image has. An image that was pulled before
// is used without asking its registry. A bare word that is close to a local name is taken
// for a typo, and not for an image on Docker Hub.
func (s *Service) findReference(source Source, findVM FindVM) (Source, error) {
	isBareWord := vm.CheckName(source.Name) == nil
	ref, refErr := oci.ParseReference(source.Name)
	if refErr == nil {
		if image, err := s.Images.GetPulled(ref, source.Arch); err == nil {
			source.Name = ref.String()
			source.Frozen = &image
			return source, nil
		}
	}
	typoOf := ""
	if isBareWord {
		typoOf = suggest.Name(source.Name, s.bareNames(findVM))
	}
	suggestion := cmp.Or(typoOf, s.Images.SuggestLocal(source.Name))
	notLocal := errdefs.New(api.CodeNotFound, "there is no VM or image %.200q", source.Name).
		WithHint("%sSee `mirage ls` (vm_list) and `mirage image ls` (image_list).", suggestion)
	if refErr != nil {
		if _, err := images.CanonicalName(source.Name); err == nil {
			return source, notLocal
		}
		return source, refErr
	}
	if typoOf != "" {
		return source, notLocal.WithHint("%s For Docker's official image, write %s.", notLocal.Hint, ref)
	}
	if isBareWord || suggestion != "" {
		source.notLocal = notLocal
		source.suggestion = suggestion
	}
	source.Name = ref.String()
	source.Pull = &ref
	return source, nil
}

// bareNames lists what a bare word could have been a typo of.
func (s *Service) bareNames(findVM FindVM) []string {
	hasTag := func(name string) bool { return strings.Contains(name, ":") }
	names := append(slices.DeleteFunc(s.Images.LocalNames(), hasTag), images.Default)
	if findVM == nil {
		return names
	}
	for _, name := range s.Home.Names() {
		if v, err := findVM(name); err == nil {
			names = append(names, v.Name)
		}
	}
	return names
}
