package fileserver

import (
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// permissionBits is all of a mode that a guest can set: never setuid or setgid.
const permissionBits = 0o777 | unix.S_ISVTX

func (s *Server) mkdir(at place, request remotefs.Request) error {
	if _, err := at.stat(); err == nil {
		return unix.EEXIST // mkdir -p relies on this, also for a protected folder
	}
	err := s.guard.Create(s.hostPath(at.path), protect.Entry{Type: fs.ModeDir}, func() error {
		return unix.Mkdirat(at.dir, at.name, request.Mode&permissionBits|ownerAll)
	})
	if err != nil {
		return err
	}
	folder, err := at.openFolder()
	if err != nil {
		return err
	}
	defer folder.Close()
	initialize(int(folder.Fd()), request.Mode, request.Owner)
	return nil
}

// The rights that a new file or folder has until it is initialized.
const (
	ownerReadWrite = 0o600
	ownerAll       = 0o700
)

// initialize gives a new file or folder its owner, and its mode without the host's umask.
// Some file systems have neither, so failures are ignored.
func initialize(fd int, mode uint32, owner remotefs.Owner) {
	if owner.IsSet {
		_ = writeOwner(fd, owner)
	}
	var stat unix.Stat_t
	if unix.Fstat(fd, &stat) == nil && modeOf(&stat)&permissionBits != mode&permissionBits {
		// A folder keeps the setgid bit that it has inherited.
		_ = unix.Fchmod(fd, mode&permissionBits|modeOf(&stat)&unix.S_ISGID)
	}
}

func (s *Server) symlink(at place, target string) error {
	return s.judgeSymlink(at, target, func() error { return unix.Symlinkat(target, at.dir, at.name) })
}

// judgeSymlink calls create if the guest may have a symbolic link to target at a place.
func (s *Server) judgeSymlink(at place, target string, create func() error) error {
	if err := s.credentials.allowLink(at.path, target); err != nil {
		return err
	}
	entry := protect.Entry{Type: fs.ModeSymlink, Target: target}
	return s.guard.Create(s.hostPath(at.path), entry, create)
}

func (s *Server) remove(at place, flags int) error {
	return s.guard.Remove(s.hostPath(at.path), func() error {
		return unix.Unlinkat(at.dir, at.name, flags)
	})
}

func (s *Server) rename(from place, request remotefs.Request) error {
	to, err := s.locateNew(string(request.Data))
	if err != nil {
		return err
	}
	defer to.close()
	if from.path == "" || to.path == "" {
		return unix.EBUSY
	}
	if _, err := to.stat(); err == nil && request.Has(remotefs.Exclusive) {
		return unix.EEXIST
	}
	move := func() error { return renameAt(from, to, request.Flags) }
	if !request.Has(remotefs.Exchange) {
		return s.judgeMove(from, to, move)
	}
	return s.judgeMove(from, to, func() error { return s.judgeMove(to, from, move) })
}

// judgeMove calls move if the guest may move what is at one place to another.
func (s *Server) judgeMove(from, to place, move func() error) error {
	if err := s.hidden.allowMove(from, to.path); err != nil {
		return err
	}
	if err := s.credentials.allowMove(from, to.path); err != nil {
		return err
	}
	if err := s.guard.Rename(s.hostPath(from.path), s.hostPath(to.path), move); err != nil {
		return err
	}
	s.credentials.noteMove(to)
	return nil
}

// linkTemporary gives a name to a file from CreateTemporary.
func (s *Server) linkTemporary(to place, inode uint64) error {
	h := s.files.kept[inode]
	// Any other open file may have left the mount, or have been hidden.
	if h == nil || !h.temporary {
		return unix.ENOENT
	}
	err := s.guard.Put(s.hostPath(to.path), func() error { return linkOpenFile(h.fd, to) })
	if err != nil {
		return err
	}
	h.temporary = false
	h.path = to.path
	return nil
}

func (s *Server) link(to place, request remotefs.Request) error {
	if len(request.Data) == 0 && request.Inode != 0 {
		return s.linkTemporary(to, request.Inode)
	}
	from, err := s.locate(string(request.Data))
	if err != nil {
		return err
	}
	defer from.close()
	stat, err := s.statChangeable(from, request.Inode)
	if err != nil {
		return err
	}
	link := func() error { return unix.Linkat(from.dir, from.name, to.dir, to.name, 0) }
	if isSymlink(stat) {
		target, err := os.Readlink(s.hostPath(from.path))
		if err != nil {
			return err
		}
		return s.judgeSymlink(to, target, link)
	}
	if !isRegular(stat) || isSetID(stat) {
		return unix.EPERM
	}
	if err := s.credentials.allowLink(from.path, ""); err != nil {
		return err
	}
	if err := s.credentials.allowLink(to.path, ""); err != nil {
		return err
	}
	if err := s.guard.Link(s.hostPath(from.path), s.hostPath(to.path), link); err != nil {
		return err
	}
	// The new name is visible too, so the file needs no search for a hidden one.
	stat.Nlink++
	s.hidden.markCleared(stat)
	return nil
}

// statChangeable refuses the files that the guest may see but not touch.
func (s *Server) statChangeable(at place, inode uint64) (*unix.Stat_t, error) {
	stat, err := s.statMeant(at, inode)
	if err != nil {
		return nil, err
	}
	if !isRegular(stat) && !isFolder(stat) && !isSymlink(stat) {
		return nil, unix.EPERM
	}
	return stat, s.hidden.allowFile(s.top(), stat)
}

// setAttribute carries out a SetTimes, SetMode or SetSize request that names a path.
func (s *Server) setAttribute(at place, request remotefs.Request) error {
	stat, err := s.statChangeable(at, request.Inode)
	if err != nil {
		return err
	}
	switch request.Op {
	case remotefs.SetTimes:
		times := requestedTimes(request, stat)
		return unix.UtimesNanoAt(at.dir, at.name, times, unix.AT_SYMLINK_NOFOLLOW)
	case remotefs.SetMode:
		return s.setMode(at, stat, request.Mode)
	}
	h, err := s.openFile(at, remotefs.Request{Flags: remotefs.ForWriting})
	if err != nil {
		return err
	}
	defer unix.Close(h.fd)
	return s.truncate(h, request.Offset)
}

func (s *Server) setMode(at place, stat *unix.Stat_t, mode uint32) error {
	inode := s.attrOf(stat).Inode
	// The next write is to be judged by the new mode.
	defer s.closeRecent(inode)
	// A file that may have any content may have any mode.
	if h := s.files.recent[inode]; h != nil && h.path == at.path && h.hasVerdict() && !h.checked {
		return unix.Fchmod(h.fd, mode&permissionBits)
	}
	if err := s.allowChmod(at.path, stat, mode); err != nil {
		return err
	}
	return chmodAt(at, mode&permissionBits)
}

// allowChmod checks a change of mode. One that changes nothing always passes, so that
// chmod -R works on a tree that has protected files.
func (s *Server) allowChmod(path string, stat *unix.Stat_t, mode uint32) error {
	wanted := fs.FileMode(mode).Perm()
	if wanted == permissionsOf(stat) {
		return nil
	}
	if isFolder(stat) {
		wanted |= fs.ModeDir
	}
	return s.guard.Chmod(s.hostPath(path), wanted)
}

// requestedTimes returns the access and modification times that a SetTimes request gives a file.
func requestedTimes(request remotefs.Request, stat *unix.Stat_t) []unix.Timespec {
	both := []unix.Timespec{stat.Atim, stat.Mtim}
	for i, nanos := range []int64{request.Accessed, request.Modified} {
		if nanos != remotefs.KeepTime {
			both[i], _ = unix.TimeToTimespec(time.Unix(0, nanos))
		}
	}
	return both
}
