package kernel

import (
	"bytes"
	"encoding/binary"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/decompress"
)

// bootableImage returns the kernel in the form that the hypervisor of the host
// system boots. An Intel Mac gets the bzImage as it is, since that is the form
// which Virtualization.framework is known to load there.
func bootableImage(image []byte, arch api.Arch, hostOS string) ([]byte, error) {
	if hostOS == "darwin" && arch == api.AMD64 && isBzImage(image) {
		return image, nil
	}
	return unpackImage(image, arch)
}

// unpackImage unwraps a kernel until it is an ELF file on x86 or an Image on Arm.
// A guest that unpacks its own kernel spends seconds on it under emulation, and
// Apple Silicon takes nothing but an Image.
func unpackImage(image []byte, arch api.Arch) ([]byte, error) {
	// At most, there is a wrapper, a compressed stream in it, and the kernel in that.
	for range 3 {
		switch {
		case arch == api.AMD64 && has(image, 0, "\x7fELF"):
			return image, nil
		case arch == api.ARM64 && has(image, 0x38, "ARMd"):
			return image, nil
		case decompress.Compressed(image):
			unpacked, err := decompress.Bytes(image, maxFileSize)
			if err != nil {
				return nil, err
			}
			image = unpacked
		case has(image, 0, "MZ") && has(image, 4, "zimg"):
			// The layout is in the kernel's drivers/firmware/efi/libstub/zboot-header.S.
			image = section(image, uint32At(image, 8), uint32At(image, 12))
		case isBzImage(image):
			image = bzImagePayload(image)
		}
	}
	return nil, errdefs.New(api.CodeUnsupported,
		"it holds no %s kernel in a form that Mirage can unpack", arch).
		WithHint("Upgrade Mirage, or use the kernel of Debian's stable release with " +
			"`mirage config set mirror ftp.debian.org` (config_set).")
}

func isBzImage(image []byte) bool { return has(image, 0x202, "HdrS") }

// bzImagePayload follows Documentation/arch/x86/boot.rst.
func bzImagePayload(image []byte) []byte {
	const setupSectorsAt, payloadOffsetAt, payloadSizeAt = 0x1f1, 0x248, 0x24c
	setupSize := (int64(image[setupSectorsAt]) + 1) * 512
	start := setupSize + uint32At(image, payloadOffsetAt)
	payload := section(image, start, uint32At(image, payloadSizeAt))
	// The last four bytes are the unpacked size. Only with gzip are they part of the stream.
	if !has(payload, 0, "\x1f\x8b") {
		payload = section(payload, 0, int64(len(payload))-4)
	}
	return payload
}

// section returns nothing for a range that data does not cover.
func section(data []byte, offset, size int64) []byte {
	if size < 0 || offset+size > int64(len(data)) {
		return nil
	}
	return data[offset : offset+size]
}

func has(data []byte, offset int64, magic string) bool {
	return bytes.Equal(section(data, offset, int64(len(magic))), []byte(magic))
}

func uint32At(data []byte, offset int64) int64 {
	if field := section(data, offset, 4); field != nil {
		return int64(binary.LittleEndian.Uint32(field))
	}
	return 0
}
