package fileserver

import (
	"io/fs"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

func isRegular(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFREG }

func isSymlink(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFLNK }

func isFolder(stat *unix.Stat_t) bool { return stat.Mode&unix.S_IFMT == unix.S_IFDIR }

func isSetID(stat *unix.Stat_t) bool { return stat.Mode&(unix.S_ISUID|unix.S_ISGID) != 0 }

//nolint:unconvert // Mode is narrower on macOS.
func modeOf(stat *unix.Stat_t) uint32 { return uint32(stat.Mode) }

func permissionsOf(stat *unix.Stat_t) fs.FileMode { return fs.FileMode(stat.Mode).Perm() }

//nolint:unconvert // Nlink is narrower on some systems.
func linkCount(stat *unix.Stat_t) uint64 { return uint64(stat.Nlink) }

func hasOtherNames(stat *unix.Stat_t) bool {
	return isRegular(stat) && stat.Nlink > 1
}

// inode identifies a file under whatever name it is reached.
type inode struct{ device, number uint64 }

//nolint:unconvert // The fields' widths differ between systems.
func inodeOf(stat *unix.Stat_t) inode { return inode{uint64(stat.Dev), stat.Ino} }

//nolint:unconvert // The fields' widths differ between systems.
func (s *Server) attrOf(stat *unix.Stat_t) remotefs.Attr {
	return remotefs.Attr{
		// The guest sees one device, so files of other devices need other numbers.
		Inode:    stat.Ino ^ (inodeOf(stat).device^s.identity.device)<<40,
		Size:     uint64(stat.Size),
		Blocks:   uint64(stat.Blocks),
		Accessed: stat.Atim.Nano(),
		Modified: stat.Mtim.Nano(),
		Changed:  stat.Ctim.Nano(),
		Mode:     modeOf(stat),
		Links:    uint32(stat.Nlink),
	}
}
