package oci

import (
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

// maxExamined bounds the manifests of one index that are read to see what they lack.
const maxExamined = 256

// present returns the entries of an index whose content is in the archive. `docker save`
// keeps a registry's whole index, but only the platforms that were pulled. If none is
// whole it returns them all, so that the error says what the wanted one lacks.
func (a *archive) present(entries []v1.Descriptor) []v1.Descriptor {
	if len(entries) > maxExamined {
		return entries
	}
	whole := slices.DeleteFunc(slices.Clone(entries), func(entry v1.Descriptor) bool {
		return isAttachment(entry) || a.lacksPartOf(entry)
	})
	if len(whole) == 0 {
		return entries
	}
	return whole
}

func (a *archive) lacksPartOf(entry v1.Descriptor) bool {
	if !a.has(blobPath(entry.Digest)) {
		return true
	}
	found, err := readMember[manifest](a, blobPath(entry.Digest))
	if err != nil || found.Config.Digest == (v1.Hash{}) {
		return false // Damage, or a further index, is dealt with if it is chosen.
	}
	missing := func(blob v1.Descriptor) bool { return !a.has(blobPath(blob.Digest)) }
	return missing(found.Config) || slices.ContainsFunc(found.Layers, missing)
}
