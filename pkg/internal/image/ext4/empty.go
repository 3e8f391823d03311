package ext4

import (
	"os"

	"github.com/mirage/mirage/pkg/internal/hostfs"
)

// WriteEmpty puts a sparse file system with no files at path. It has at least minSize bytes.
func WriteEmpty(path string, minSize int64) error {
	return hostfs.Replace(path, 0o600, func(file *os.File) error {
		writer, err := NewWriter(file, Options{MinSize: minSize})
		if err != nil {
			return err
		}
		return writer.Close()
	})
}
