package decompress

import (
	"bytes"
	"io"
	"os/exec"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

var text = bytes.Repeat([]byte("\xe8\x00\x01\x00\x00 some x86 calls "), 100_000)

func packed(t *testing.T) map[string][]byte {
	streams := map[string][]byte{}
	// The second is how Linux packs itself on x86.
	for _, command := range []string{"xz -0", "xz --check=crc32 --x86 --lzma2=preset=0", "gzip", "zstd"} {
		cmd := exec.CommandContext(t.Context(), "sh", "-c", command)
		cmd.Stdin = bytes.NewReader(text)
		stream, err := cmd.Output()
		if err != nil {
			t.Fatalf("%s: %v", command, err)
		}
		streams[command] = stream
	}
	return streams
}

func readStream(t *testing.T, data []byte) ([]byte, error) {
	stream, err := Stream(t.Context(), bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	return io.ReadAll(stream)
}

func TestFormats(t *testing.T) {
	for name, data := range packed(t) {
		t.Run(name, func(t *testing.T) {
			if got, err := Bytes(data, int64(len(text))); err != nil || !bytes.Equal(got, text) {
				t.Errorf("Bytes: %d bytes, %v", len(got), err)
			}
			if _, err := Bytes(data, int64(len(text)-1)); !errdefs.Is(err, api.CodeLimitExceeded) {
				t.Errorf("past the limit: %v", err)
			}
			if got, err := readStream(t, data); err != nil || !bytes.Equal(got, text) {
				t.Errorf("Stream: %d bytes, %v", len(got), err)
			}
			if _, err := readStream(t, data[:len(data)-1]); err == nil {
				t.Error("a cut stream was read without an error")
			}
		})
	}
}

func TestPlainPassesThrough(t *testing.T) {
	for _, data := range [][]byte{nil, []byte("x"), text} {
		if got, err := readStream(t, data); err != nil || !bytes.Equal(got, data) || Compressed(data) {
			t.Errorf("%d bytes gave %d, %v", len(data), len(got), err)
		}
	}
}
