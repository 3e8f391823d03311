package agent

import (
	"context"
	"encoding/binary"
	"io"
	"os"
	"slices"
	"syscall"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/treediff"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// This file lets the agent of a helper VM stand in for that of another VM, whose disk it has.

// diskMounter is a Machine that can be such a helper.
type diskMounter interface {
	// MountAttached mounts a disk read-only at dir, so that none of its programs can run.
	// unclean says that its last user never unmounted it.
	MountAttached(index int, dir string) (unclean bool, err error)
	// CoverFolder makes a folder look empty.
	CoverFolder(dir string) error
}

// mountPoints has a folder for each disk that can be attached.
var mountPoints = []string{"/run/mirage/first", "/run/mirage/second"}

// enteredDisks are the disks of a helper whose root is the first of them.
type enteredDisks struct {
	roots []*os.Root
	// lostPower says that one of them is as after a power cut.
	lostPower bool
}

func (s *Server) diskRoutes() []route {
	return []route{
		replyRoute(wire.CallEnterDisk, s.enterDisk),
		replyRoute(wire.CallCheckDisk, s.checkDisk),
		downloadRoute(wire.CallDiffDisks, s.diffDisks),
	}
}

func (s *Server) enterDisk(_ context.Context, request wire.EnterDisk) (wire.None, error) {
	s.settingUp.Lock()
	defer s.settingUp.Unlock()
	mounter, ok := s.machine.(diskMounter)
	count := len(request.Disks)
	if !ok || count == 0 || count > len(mountPoints) || s.disks.Load() != nil {
		return wire.None{}, errdefs.New(api.CodeUnsupported, "this guest cannot enter these disks")
	}
	var entered enteredDisks
	for i, disk := range request.Disks {
		if err := os.MkdirAll(mountPoints[i], 0o700); err != nil {
			return wire.None{}, err
		}
		unclean, err := mounter.MountAttached(i, mountPoints[i])
		if err != nil {
			return wire.None{}, err
		}
		root, err := os.OpenRoot(mountPoints[i])
		if err != nil {
			return wire.None{}, err
		}
		entered.roots = append(entered.roots, root)
		entered.lostPower = entered.lostPower || (unclean && !disk.Synced)
	}
	if err := syscall.Chroot(mountPoints[0]); err != nil {
		return wire.None{}, err
	}
	if err := os.Chdir("/"); err != nil {
		return wire.None{}, err
	}
	for _, dir := range request.Covered {
		if err := mounter.CoverFolder(dir); err != nil {
			return wire.None{}, err
		}
	}
	process := request.Process
	s.defaults.Store(&defaults{user: process.User, dir: process.Dir, env: process.Env})
	s.disks.Store(&entered)
	return wire.None{}, nil
}

func (s *Server) checkDisk(context.Context, wire.None) (wire.None, error) {
	if s.disks.Load() == nil {
		return wire.None{}, errdefs.New(api.CodeAgentUnreachable,
			"the helper VM has lost the disk that it was reading").
			WithHint("Repeat the call.")
	}
	return wire.None{}, nil
}

func (s *Server) diffDisks(ctx context.Context, request wire.DiffDisks, w io.Writer) (wire.DiffedDisks, error) {
	var reply wire.DiffedDisks
	disks := s.disks.Load()
	if disks == nil || len(disks.roots) < 2 {
		return reply, errdefs.New(api.CodeWrongState, "this guest has no two disks to compare")
	}
	after, before := disks.roots[0], disks.roots[1]
	user := s.files()
	// Links in Skip are not resolved, or the disk could choose what is left out.
	options := treediff.Options{Skip: request.Skip, ReadAll: disks.lostPower}
	for _, path := range request.Paths {
		spellings := user.Spellings(path)
		options.Only = append(options.Only, spellings...)
		exists := func(path string) bool { return hasPath(after, path) || hasPath(before, path) }
		if !slices.ContainsFunc(spellings, exists) {
			reply.Missing = append(reply.Missing, path)
		}
	}
	changes, err := treediff.Compare(ctx, before, after, options)
	if err != nil {
		return reply, err
	}
	for _, change := range changes {
		encoded := wire.Marshal(&change)
		if _, err := w.Write(append(binary.AppendUvarint(nil, uint64(len(encoded))), encoded...)); err != nil {
			return reply, err
		}
	}
	return reply, nil
}

func hasPath(root *os.Root, absolute string) bool {
	_, err := root.Lstat("." + absolute)
	return err == nil
}
