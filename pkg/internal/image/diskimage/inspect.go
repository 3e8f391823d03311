package diskimage

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

const (
	sectorSize = 512

	// A disk with a partition table, MBR or GPT, ends its first sector in mbrMagic.
	mbrMagic   = "\x55\xaa"
	mbrMagicAt = 510
)

// inspect makes sure that a raw file is a whole disk.
func inspect(file *os.File) (Disk, error) {
	info, err := file.Stat()
	if err != nil {
		return Disk{}, err
	}
	if format := foreignFormat(file); format != "" {
		return Disk{}, errdefs.New(api.CodeUnsupported,
			"the disk is in %s format, and Mirage reads raw and qcow2", format).
			WithHint("Convert it with `qemu-img convert -O raw FILE disk.raw`.")
	}
	if !has(file, mbrMagicAt, mbrMagic) {
		hint := "Give a whole disk, such as a cloud image. " +
			"A tar of a root file system goes to `mirage image import` (image_import)."
		if isISO(file) {
			hint = "It is a CD image: give it as --iso (iso)."
		}
		return Disk{}, errdefs.New(api.CodeInvalidArgument,
			"it has no partition table, so it cannot boot").
			WithHint("%s", hint)
	}
	return Disk{Size: info.Size(), EFI: hasSystemPartition(file)}, nil
}

func foreignFormat(file io.ReaderAt) string {
	switch {
	case has(file, 0, "KDMV"), has(file, 0, "# Disk DescriptorFile"):
		return "VMDK"
	case has(file, 0, "vhdxfile"):
		return "VHDX"
	case has(file, 0, "conectix"):
		return "VHD"
	case has(file, 0x40, "\x7f\x10\xda\xbe"):
		return "VDI"
	}
	return ""
}

// hasSystemPartition looks for an EFI system partition in the MBR, and in a GPT of the
// usual shape.
func hasSystemPartition(file io.ReaderAt) bool {
	const (
		mbrEntriesAt, mbrEntries, mbrEntrySize = 446, 4, 16
		mbrTypeAt, mbrSystemType               = 4, 0xef

		gptTableSectorAt         = sectorSize + 72
		gptEntries, gptEntrySize = 128, 128
		gptSystemType            = "\x28\x73\x2a\xc1\x1f\xf8\xd2\x11\xba\x4b\x00\xa0\xc9\x3e\xc9\x3b"
	)
	mbr := readPadded(file, mbrEntriesAt, mbrEntries*mbrEntrySize)
	for entry := range slices.Chunk(mbr, mbrEntrySize) {
		if entry[mbrTypeAt] == mbrSystemType {
			return true
		}
	}
	if !has(file, sectorSize, "EFI PART") {
		return false
	}
	tableSector := int64(binary.LittleEndian.Uint32(readPadded(file, gptTableSectorAt, 4)))
	gpt := readPadded(file, tableSector*sectorSize, gptEntries*gptEntrySize)
	for entry := range slices.Chunk(gpt, gptEntrySize) {
		if bytes.HasPrefix(entry, []byte(gptSystemType)) {
			return true
		}
	}
	return false
}

// isISO looks for the first volume descriptor of ISO 9660 or of UDF.
func isISO(file io.ReaderAt) bool {
	const identifier = 16*2048 + 1
	return has(file, identifier, "CD001") || has(file, identifier, "BEA01")
}

func checkISO(file io.ReaderAt) error {
	if isISO(file) {
		return nil
	}
	hint := "Give the .iso file itself, not a compressed copy or the page that links to it."
	if has(file, 0, qcow2Magic) || has(file, mbrMagicAt, mbrMagic) {
		hint = "It is a disk: give it as --disk (disk)."
	}
	return errdefs.New(api.CodeInvalidArgument, "it is not a CD or DVD image").WithHint("%s", hint)
}

func has(file io.ReaderAt, offset int64, magic string) bool {
	return string(readPadded(file, offset, len(magic))) == magic
}
