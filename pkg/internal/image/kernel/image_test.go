package kernel

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/mirage/mirage/pkg/api"
)

func TestOnlyAnIntelMacKeepsTheBzImage(t *testing.T) {
	const elf, sizeField = "\x7fELF kernel", "size"
	bzImage := make([]byte, 1024)
	bzImage[0x1f1] = 1 // The payload follows the boot sector and one sector of setup.
	copy(bzImage[0x202:], "HdrS")
	binary.LittleEndian.PutUint32(bzImage[0x24c:], uint32(len(elf+sizeField)))
	bzImage = append(bzImage, elf+sizeField...)

	for hostOS, want := range map[string][]byte{"darwin": bzImage, "linux": []byte(elf)} {
		got, err := bootableImage(bzImage, api.AMD64, hostOS)
		if err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s: got %.20q, %v", hostOS, got, err)
		}
	}
}
