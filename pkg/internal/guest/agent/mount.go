package agent

import (
	"cmp"
	"context"
	"io"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/guest/files"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Mounter is a Machine that can show folders of the host.
type Mounter interface {
	// Mount mounts a folder, unless the same is mounted already. attach gives it
	// a stream to the host, and blocks until that has broken or been replaced.
	Mount(mount wire.Mount, uid, gid int) (attach func(io.ReadWriter), err error)
	// KeepMounts unmounts every folder but those at dirs.
	KeepMounts(dirs []string)
	// RefreshMounts makes all that the host has changed so far visible.
	RefreshMounts()
}

// cachingMounter is a Mounter that keeps state between the host's files and the guest's programs.
type cachingMounter interface {
	// FlushMounts returns once the host has all that was written, and holds nothing for a
	// process that has ended. It fails if a write has, and no program has been told.
	FlushMounts() error
	// ReadNames is the function of that name in files.User.
	ReadNames(dir, after string, limit int) (entries []files.Name, more, ok bool)
}

func (s *Server) mount(c *call, mount wire.Mount) error {
	mounter, ok := s.machine.(Mounter)
	if !ok {
		return errdefs.New(api.CodeUnsupported, "the agent in this guest cannot mount folders").
			WithHint("Copy the folder in with `mirage cp` (file_copy).")
	}
	owner, _ := s.account("") // root, if the image's user does not exist
	attach, err := mounter.Mount(mount, int(owner.UID), int(owner.GID))
	if err != nil {
		return err
	}
	if err := c.Send(&wire.None{}); err != nil {
		return err
	}
	attach(c)
	// Closing a stream ends only its writing. A deadline in the past also ends a read that the
	// mount may be waiting in.
	return c.stream.SetDeadline(time.Unix(1, 0))
}

// mountArranger is a Mounter whose mounts can lie inside each other.
type mountArranger interface {
	MountLocalDir(guest string, uid, gid int) error
	ArrangeMounts(served []string) error
}

var errCannotArrange = errdefs.New(api.CodeUnsupported, "this guest cannot put one mount in another")

func (s *Server) mountLocalDir(_ context.Context, request wire.LocalDir) (wire.None, error) {
	arranger, ok := s.machine.(mountArranger)
	if !ok {
		return wire.None{}, errCannotArrange
	}
	owner, _ := s.account("") // root, if the image's user does not exist
	return wire.None{}, arranger.MountLocalDir(request.Guest, int(owner.UID), int(owner.GID))
}

func (s *Server) arrangeMounts(_ context.Context, request wire.ArrangeMounts) (wire.None, error) {
	arranger, ok := s.machine.(mountArranger)
	if !ok {
		return wire.None{}, errCannotArrange
	}
	return wire.None{}, arranger.ArrangeMounts(request.Served)
}

// mountHolder is a Mounter whose open files depend on the host's handles.
type mountHolder interface {
	// HoldMounts returns once the mounts at dirs can do without those handles. They
	// take no requests until ctx ends.
	HoldMounts(ctx context.Context, dirs []string) error
}

func (s *Server) holdMounts(c *call, request wire.HoldMounts) error {
	ctx, release := context.WithCancel(c.watch())
	defer release()
	if holder, ok := s.machine.(mountHolder); ok {
		if err := holder.HoldMounts(ctx, request.Dirs); err != nil {
			return err
		}
	}
	if err := c.Send(&wire.None{}); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}

func (s *Server) keepMounts(dirs []string) {
	if mounter, ok := s.machine.(Mounter); ok {
		mounter.KeepMounts(dirs)
	}
}

func (s *Server) refreshMounts() {
	if mounter, ok := s.machine.(Mounter); ok {
		mounter.RefreshMounts()
	}
}

func (s *Server) flushMounts() error {
	if mounter, ok := s.machine.(cachingMounter); ok {
		return mounter.FlushMounts()
	}
	return nil
}

// flushed completes a file call that may have changed a mount.
func flushed[Reply any](s *Server, reply Reply, err error) (Reply, error) {
	return reply, cmp.Or(err, s.flushMounts())
}
