package manifest_test

import (
	"bytes"
	"errors"
	"io"
	"path/filepath"
	"slices"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/manifest"
	"github.com/mirage/mirage/tests/rig"
)

var sample = manifest.Entry{
	Path:    "d/\xff",
	Version: manifest.Version{Hash: manifest.Hash{1, 31: 2}, Size: 300, Kind: manifest.Executable},
	Stamp:   manifest.Stamp{Modified: -1, Changed: 3, Inode: 4},
	Offset:  5,
	Pack:    6,
	Perm:    0o755,
}

func encode(t *testing.T, entries ...manifest.Entry) []byte {
	t.Helper()
	var stream bytes.Buffer
	encoder := manifest.NewEncoder(&stream)
	for _, entry := range entries {
		rig.Must(t, encoder.Put(entry))
	}
	rig.Must(t, encoder.Close())
	return stream.Bytes()
}

func decode(stream []byte) (entries []manifest.Entry, err error) {
	decoder := manifest.NewDecoder(bytes.NewReader(stream))
	for {
		entry, err := decoder.Next()
		if errors.Is(err, io.EOF) {
			return entries, nil
		}
		if err != nil {
			return entries, err
		}
		entries = append(entries, entry)
	}
}

// stored is sample as merge bases and saved agents have it.
var stored = "\x43\x03d/\xff" + "\x01" + string(make([]byte, 30)) + "\x02" +
	"\xff\xff\xff\xff\xff\xff\xff\xff" + "\x03\x00\x00\x00\x00\x00\x00\x00" + "\x04\x00\x00\x00\x00\x00\x00\x00" +
	"\x02\xac\x02\xed\x03\x06\x05" + "\x00"

func TestTheEncodingStaysTheSame(t *testing.T) {
	rig.Equal(t, "the stream", string(encode(t, sample)), stored)
}

func TestAStreamThatIsCutShortIsRefused(t *testing.T) {
	whole := encode(t, sample, sample)
	for length := range whole {
		_, err := decode(whole[:length])
		rig.Equal(t, "the refusal", errdefs.Is(err, api.CodeCorrupt), true)
	}
}

func FuzzDecoder(f *testing.F) {
	f.Add([]byte(stored))
	f.Fuzz(func(t *testing.T, stream []byte) {
		entries, _ := decode(stream)
		for _, entry := range entries {
			if !filepath.IsLocal(entry.Path) || filepath.Clean(entry.Path) != entry.Path {
				t.Fatalf("the path %q was accepted", entry.Path)
			}
		}
		again, err := decode(encode(t, entries...))
		if err != nil || !slices.Equal(again, entries) {
			t.Fatalf("got %v, %v, want %v", again, err, entries)
		}
	})
}
