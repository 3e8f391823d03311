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
	if hostOS == "darwin" && arch == api.AMD64 && has(image, 0x202, "HdrS") {
		return image, nil
	}
	return unpackImage(image, arch)
}

// unpackImage peels a kernel down to an ELF file on x86 and an Image on Arm.
// A guest that unpacks its own kernel spends seconds on it under emulation, and
// Apple Silicon takes nothing but an Image.
func unpackImage(image []byte, arch api.Arch) ([]byte, error) {
	// No format has more than a wrapper around a compressed stream.
	for range 3 {
		var err error
		switch {
		case arch == api.AMD64 && has(image, 0, "\x7fELF"), arch == api.ARM64 && has(image, 0x38, "ARMd"):
			return image, nil
		case decompress.Compressed(image):
			image, err = decompress.Bytes(image, maxFile)
		case has(image, 0, "MZ") && has(image, 4, "zimg"):
			// drivers/firmware/efi/libstub/zboot-header.S
			image = section(image, word(image, 8), word(image, 12))
		case has(image, 0x202, "HdrS"):
			image = bzImagePayload(image)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, errdefs.New(api.CodeUnsupported, "it holds no %s kernel in a form that Mirage can unpack", arch).
		WithHint("Upgrade Mirage, or use the kernel of Debian's stable release with `mirage config set mirror ftp.debian.org` (config_set).")
}

// bzImagePayload follows Documentation/arch/x86/boot.rst.
func bzImagePayload(image []byte) []byte {
	setupSectors := int64(image[0x1f1])
	payload := section(image, (setupSectors+1)*512+word(image, 0x248), word(image, 0x24c))
	// The unpacked size follows the stream, except with gzip, which ends in it.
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

func word(data []byte, offset int64) int64 {
	if field := section(data, offset, 4); field != nil {
		return int64(binary.LittleEndian.Uint32(field))
	}
	return 0
}
