package files

import (
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// metadataPrefix begins the names of the extended attributes that hold a file's metadata.
const metadataPrefix = "user.e2b."

// metadataKeys returns none for a file whose attributes cannot be listed.
func metadataKeys(path string) (keys []string) {
	list, _ := readSized(func(buffer []byte) (int, error) { return unix.Listxattr(path, buffer) })
	for name := range strings.SplitSeq(string(list), "\x00") {
		if key, ok := strings.CutPrefix(name, metadataPrefix); ok {
			keys = append(keys, key)
		}
	}
	return keys
}

// readMetadata leaves out what does not fit in wire.MaxMetadata.
func readMetadata(path string) (metadata []wire.Metadatum) {
	room := wire.MaxMetadata
	for _, key := range metadataKeys(path) {
		value, err := readSized(func(buffer []byte) (int, error) {
			return unix.Getxattr(path, metadataPrefix+key, buffer)
		})
		datum := wire.Metadatum{Key: key, Value: string(value)}
		if err == nil && datum.Cost() <= room {
			room -= datum.Cost()
			metadata = append(metadata, datum)
		}
	}
	return metadata
}

func writeMetadata(path string, request wire.WriteFile) error {
	if request.ClearMetadata {
		for _, key := range metadataKeys(path) {
			if err := unix.Removexattr(path, metadataPrefix+key); err != nil {
				return metadataError(path, err)
			}
		}
	}
	for _, datum := range request.Metadata {
		if err := unix.Setxattr(path, metadataPrefix+datum.Key, []byte(datum.Value), 0); err != nil {
			return metadataError(path, err)
		}
	}
	return nil
}

func metadataError(path string, err error) error {
	return errdefs.New(errdefs.From(err).Code, "%s was written, but its metadata was not: %w", path, err).
		WithHint("Its file system has to take extended attributes. Most take about 4 KB for a file.")
}
