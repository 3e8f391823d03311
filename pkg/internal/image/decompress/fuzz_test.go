package decompress

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"os/exec"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func FuzzBytes(f *testing.F) {
	for _, program := range []string{"xz", "gzip", "zstd", "bzip2", "cat"} {
		cmd := exec.CommandContext(f.Context(), program)
		cmd.Stdin = strings.NewReader(strings.Repeat("some text ", 20))
		seed, err := cmd.Output()
		if err != nil {
			f.Fatalf("%s: %v", program, err)
		}
		f.Add(seed)
	}
	f.Add([]byte("\x50\x2a\x4d\x18\x00\x00\x00\x00"))
	f.Add([]byte("BZh"))
	f.Fuzz(func(t *testing.T, data []byte) {
		const limit = 1 << 16
		if Compressed(data) != Compressed(data[:min(len(data), HeadSize)]) {
			t.Fatal("the head does not tell the format")
		}
		content, err := Bytes(data, limit)
		switch {
		case err != nil && !errdefs.Is(err, api.CodeCorrupt) && !errdefs.Is(err, api.CodeLimitExceeded):
			t.Fatalf("an unclassified error: %v", err)
		case len(content) > limit:
			t.Fatalf("%d bytes passed the limit", len(content))
		case !Compressed(data) && len(data) <= limit && !bytes.Equal(content, data):
			t.Fatalf("plain data became %q, %v", content, err)
		}
	})
}

func TestAStreamCannotClaimAnyAmountOfMemory(t *testing.T) {
	stream := packed(t)["xz -0"]
	// The first block's header follows the stream's 12 bytes, and ends in its CRC.
	header := stream[12 : 12+4*(int(stream[12])+1)]
	fields, sum := header[:len(header)-4], header[len(header)-4:]
	const lzma2Filter, fourGiB = "\x21\x01", 40
	fields[bytes.LastIndex(fields, []byte(lzma2Filter))+len(lzma2Filter)] = fourGiB
	binary.LittleEndian.PutUint32(sum, crc32.ChecksumIEEE(fields))
	if _, err := readStream(t, stream); err == nil || !strings.Contains(err.Error(), "limit") {
		t.Fatalf("got %v", err)
	}
}
