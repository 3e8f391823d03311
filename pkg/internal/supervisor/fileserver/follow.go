package fileserver

import (
	"errors"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// A guest can have a file stay open for as long as it likes. Meanwhile a person may move that
// file to a name with other rules, as when they install a script as a hook.

// verdictLifetime is how long the guard's leave to write an open file holds.
const verdictLifetime = time.Second

// follow refuses a request on a file that was opened earlier, if the rules of its present name
// do. A file whose name is unknown or outside the mount can still be read, but not changed.
func (s *Server) follow(h *handle, request remotefs.Request) error {
	var stat unix.Stat_t
	if err := unix.Fstat(h.fd, &stat); err != nil || stat.Nlink == 0 {
		return err
	}
	if s.checkName(h.path, &stat) != nil {
		path, err := s.presentPath(h, &stat)
		if err != nil {
			if request.Changes() || errors.Is(err, errHidden) {
				return unix.ESTALE
			}
			return nil
		}
		h.path = path
		h.judged = time.Time{}
	}
	if err := s.hidden.allowFile(s.top(), &stat); err != nil {
		return err
	}
	if access, _ := accessFor(request); access != remotefs.ForWriting || h.hasVerdict() {
		return nil
	}
	if err := s.acquireLock(); err != nil {
		return err
	}
	return s.judgeWriting(h, s.guard.Write)
}

// checkName returns why a path does not show an open file to the guest.
func (s *Server) checkName(path string, open *unix.Stat_t) error {
	at, err := s.locateAnew(path)
	if err != nil {
		return err
	}
	defer at.close()
	named, err := at.stat()
	if err != nil {
		return err
	}
	if inodeOf(named) != inodeOf(open) || s.onlyFile != "" && path != s.onlyFile {
		return unix.ESTALE
	}
	return nil
}

// presentPath asks the kernel where an open file is now.
func (s *Server) presentPath(h *handle, open *unix.Stat_t) (string, error) {
	duplicate, err := unix.FcntlInt(uintptr(h.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return "", err
	}
	file := os.NewFile(uintptr(duplicate), s.hostPath(h.path))
	defer file.Close()
	path, isInside := strings.CutPrefix(hostfs.PathOf(file), hostfs.PathOf(s.folder)+"/")
	if !isInside {
		return "", unix.ESTALE
	}
	return path, s.checkName(path, open)
}

// judgeWriting asks whether the guest may write to the file at a handle's path.
func (s *Server) judgeWriting(h *handle, judge func(hostPath string) (checked bool, err error)) error {
	if err := s.allowChangeAt(h.path); err != nil {
		return err
	}
	checked, err := judge(s.hostPath(h.path))
	if err != nil {
		return err
	}
	h.checked = checked
	h.judged = time.Now()
	return nil
}

// hasVerdict reports whether the handle has lately passed judgeWriting.
func (h *handle) hasVerdict() bool { return time.Since(h.judged) < verdictLifetime }
