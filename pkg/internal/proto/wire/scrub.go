package wire

import (
	"github.com/mirage/mirage/pkg/internal/byterange"
	"github.com/mirage/mirage/pkg/internal/sanitize"
)

// The calls for a helper VM whose third disk is a copy of one that is to leave the host.
const (
	// CallScrub replays the disk's journals and removes private files from it. Its byte
	// stream is the ranges of the disk that are in use, each as a start and an end of 8
	// big-endian bytes. The reply follows them.
	CallScrub Call[Scrub, Scrubbed] = "scrub"
	// CallPackDisk sends the disk's ext4 as a tar that keeps everything a container image
	// can hold. The reply follows the bytes.
	CallPackDisk Call[None, None] = "pack-disk"
	// CallPackChanges is CallPackDisk for only what differs from the ext4 on the fourth disk,
	// as a layer of a container image.
	CallPackChanges Call[None, None] = "pack-changes"
)

// Scrub says what to remove.
type Scrub struct {
	// Publish and NoAgent are those of a sanitize.Cleaner.
	Publish, NoAgent bool
	// Everywhere searches every file for the authority, and not only the usual folders.
	Everywhere bool
	// HasBase spares the private files that the ext4 on the fourth disk has just the same.
	HasBase bool
}

// MaxScrubbedFiles bounds each list of files in Scrubbed.
const MaxScrubbedFiles = 300

// Scrubbed says what was found on a disk.
type Scrubbed struct {
	Removed, Kept []PrivateFile
	// MoreRemoved counts the files for which Removed has no room.
	MoreRemoved int
	// Opaque are the volumes of which it is not known what is in use. The byte stream
	// has none of their ranges.
	Opaque []OpaqueVolume
}

// PrivateFile is a file or folder that must not leave the host.
type PrivateFile struct {
	Kind sanitize.Kind
	// Volume is empty on a disk that has no partitions.
	Volume, Path string
}

// OpaqueVolume is a partition, a logical volume or a whole disk.
type OpaqueVolume struct {
	Name, Cause string
	Pieces      []byterange.Range
}
