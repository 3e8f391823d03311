package fileserver

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
)

// takesOrdinaryNames reports whether the guest can expect to make files in a new folder.
func (s *Server) takesOrdinaryNames(path string, attr remotefs.Attr) bool {
	return attr.Mode&ownerAll == ownerAll && len(s.hidden.rules) == 0 && len(s.readOnlyPaths) == 0 &&
		s.guard.TakesOrdinaryNames(s.hostPath(path)) && s.hasRoomAt(path)
}

func (s *Server) hasRoomAt(path string) bool {
	folder, err := s.enter(path)
	if err != nil {
		return false
	}
	defer folder.close()
	return hasRoom(folder.dir)
}

// noteCreation remembers how a creation has ended for which the guest did not wait.
func (s *Server) noteCreation(request remotefs.Request, reply remotefs.Reply) {
	isUnawaitedCreation := request.Op == remotefs.CreateFile && request.Has(remotefs.Unawaited)
	if !isUnawaitedCreation || len(request.Path) > remotefs.MaxPath {
		return
	}
	// No request can follow one that is further back than that.
	if len(s.created) == remotefs.MaxOutcomes {
		s.created = s.created[1:]
	}
	s.created = append(s.created, creation{path: request.Path, inode: reply.Attr.Inode})
}

// creation is an unawaited CreateFile. inode is zero if it failed.
type creation struct {
	path  string
	inode uint64
}

// inodeCreatedAt returns the file that a request with FollowsCreation means.
func (s *Server) inodeCreatedAt(path string) (uint64, error) {
	for _, created := range slices.Backward(s.created) {
		if created.path != path {
			continue
		}
		// Someone else's file may have the name, and must not get the guest's content.
		if created.inode == 0 {
			return 0, unix.ESTALE
		}
		return created.inode, nil
	}
	// An earlier server has made it. The agent sends nothing after a failure that it knows of.
	at, stat, _ := s.look(path)
	defer at.close()
	if stat == nil {
		return 0, unix.ESTALE
	}
	return s.attrOf(stat).Inode, nil
}
