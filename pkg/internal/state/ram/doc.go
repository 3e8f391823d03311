// Package ram stores the RAM of saved guests, so that each save costs only the pages that have
// changed since the last. It also checks a saved memory for damage.
//
// A saved RAM is a stack of files that never change, which bundles share by hard links:
//
//   - The image, ID.ram, is as large as the RAM and has each page at its own offset. Zero pages
//     are holes. A hypervisor can map it.
//   - A layer, ID.pages, has pages that differ from the files below it, packed together.
//
// Each has an index, ID.sums. It begins with the eight bytes "MIRSUMS" and 1, the format's version.
// Then come entries of 24 bytes, in order of page, with little-endian numbers:
//
//	page  uint32    which page of the RAM this is
//	slot  uint32    where its content is in the file, counted in pages
//	sum   [2]uint64 its XXH3-128 checksum XOR that of a zero page, low half first
//
// So a zero page has the sum 0. It has no content in a layer, and no entry in the image.
//
// A Writer finds the pages that have changed by comparing checksums. It needs no record of what
// the guest wrote, so it cannot miss a write that a device made behind the hypervisor's back.
package ram
