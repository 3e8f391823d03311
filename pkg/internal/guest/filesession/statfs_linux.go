package filesession

import (
	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// describeFileSystem reads the fields that differ between systems.
func describeFileSystem(stat *unix.Statfs_t) wire.FileSystem {
	return wire.FileSystem{
		BlockSize: uint64(stat.Frsize),
		MaxName:   uint64(stat.Namelen),
		ReadOnly:  stat.Flags&unix.ST_RDONLY != 0,
	}
}
