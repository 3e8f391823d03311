package fileserver

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/pathfold"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// allowChange refuses a request that would change something read-only.
func (s *Server) allowChange(request remotefs.Request) error {
	if !request.Changes() {
		return nil
	}
	if s.mount.ReadOnly {
		return unix.EROFS
	}
	if len(s.readOnlyPaths) == 0 {
		return nil
	}
	paths := []string{request.Path}
	if request.Op == remotefs.Rename || request.Op == remotefs.Link {
		paths = append(paths, string(request.Data))
	}
	for _, path := range paths {
		if err := s.allowChangeAt(path); err != nil {
			return err
		}
		// Moving a folder would take a read-only path in it out from under its rule.
		if request.Op == remotefs.Rename && s.holdsReadOnlyPath(path) {
			return unix.EBUSY
		}
	}
	return nil
}

func (s *Server) allowChangeAt(path string) error {
	covers := func(readOnly string) bool { return vm.GuestWithin(pathfold.Fold(path), readOnly) }
	if s.mount.ReadOnly || slices.ContainsFunc(s.readOnlyPaths, covers) {
		return unix.EROFS
	}
	return nil
}

func (s *Server) holdsReadOnlyPath(folder string) bool {
	isInside := func(readOnly string) bool { return vm.GuestWithin(readOnly, pathfold.Fold(folder)) }
	return slices.ContainsFunc(s.readOnlyPaths, isInside)
}
