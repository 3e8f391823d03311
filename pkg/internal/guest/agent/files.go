package agent

import (
	"context"
	"io"
	"os"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/guest/files"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func (s *Server) fileRoutes() []route {
	return []route{
		replyRoute(wire.CallReadFile, s.readFile),
		uploadRoute(wire.CallWriteFile, s.writeFile),
		replyRoute(wire.CallEditFile, s.editFile),
		replyRoute(wire.CallEditSeveral, s.editSeveral),
		replyRoute(wire.CallListFiles, s.listFiles),
		replyRoute(wire.CallSearch, s.search),
		replyRoute(wire.CallDeleteFile, s.deleteFile),
		replyRoute(wire.CallMoveFile, s.moveFile),
		// The host only wants to know that these two calls exist.
		replyRoute(wire.CallCheckFileOptions, s.ping),
		replyRoute(wire.CallCheckCopies, s.ping),
		downloadRoute(wire.CallPack, s.pack),
		uploadRoute(wire.CallUnpack, s.unpack),
		uploadRoute(wire.CallUnpackForeign, s.unpackForeign),
	}
}

func (s *Server) readFile(ctx context.Context, request wire.ReadFile) (wire.FileContent, error) {
	user, err := s.filesAs(request.User)
	if err != nil {
		return wire.FileContent{}, err
	}
	return user.Read(ctx, request)
}

func (s *Server) writeFile(request wire.WriteFile, content io.Reader) (wire.FileInfo, error) {
	user, err := s.filesAs(request.User)
	if err != nil {
		return wire.FileInfo{}, err
	}
	reply, err := user.Write(request, content)
	return flushed(s, reply, err)
}

func (s *Server) editFile(_ context.Context, request wire.EditFile) (wire.Edited, error) {
	user, err := s.filesAs(request.User)
	if err != nil {
		return wire.Edited{}, err
	}
	reply, err := user.Edit(request)
	return flushed(s, reply, err)
}

func (s *Server) editSeveral(_ context.Context, request wire.EditSeveral) (wire.EditedSeveral, error) {
	user, err := s.filesAs(request.User)
	if err != nil {
		return wire.EditedSeveral{}, err
	}
	reply, err := user.EditSeveral(request)
	return flushed(s, reply, err)
}

func (s *Server) listFiles(ctx context.Context, request wire.ListFiles) (wire.Listing, error) {
	user, err := s.filesAs(request.User)
	if err != nil {
		return wire.Listing{}, err
	}
	return user.List(ctx, request)
}

func (s *Server) search(ctx context.Context, request wire.Search) (wire.Found, error) {
	user, err := s.filesAs(request.User)
	if err != nil {
		return wire.Found{}, err
	}
	return user.Search(ctx, request)
}

func (s *Server) deleteFile(ctx context.Context, request wire.DeleteFile) (wire.Deleted, error) {
	user, err := s.filesAs(request.User)
	if err != nil {
		return wire.Deleted{}, err
	}
	reply, err := user.Delete(ctx, request)
	return flushed(s, reply, err)
}

func (s *Server) moveFile(ctx context.Context, request wire.MoveFile) (wire.FileInfo, error) {
	user, err := s.filesAs(request.User)
	if err != nil {
		return wire.FileInfo{}, err
	}
	reply, err := user.Move(ctx, request)
	return flushed(s, reply, err)
}

// watchFolder sends changes until the host hangs up. It is not among fileRoutes, which keep a spare
// processor for as long as they last.
func (s *Server) watchFolder(c *call, request wire.Watch) error {
	user, err := s.filesAs(request.User)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	syncs := make(chan struct{})
	goroutines.Go(func() {
		defer cancel()
		for c.Receive(&wire.None{}) == nil {
			select {
			case syncs <- struct{}{}:
			case <-ctx.Done():
			}
		}
		c.interrupt()
	})
	return user.Watch(ctx, request, syncs, func(changes wire.Changes) error { return c.Send(&changes) })
}

func (s *Server) pack(_ context.Context, request wire.Pack, w io.Writer) (archive.Report, error) {
	return s.files().Pack(request, w)
}

func (s *Server) unpack(request wire.Unpack, r io.Reader) (wire.Unpacked, error) {
	reply, err := s.files().Unpack(request, r)
	return flushed(s, reply, err)
}

func (s *Server) unpackForeign(request wire.Unpack, r io.Reader) (wire.Unpacked, error) {
	reply, err := s.files().UnpackForeign(request, r)
	return flushed(s, reply, err)
}

// files returns the user for whom a file call is made, and lets the call see the host's latest
// changes in mounts. If the image's user does not exist, the agent's own is used, so that the
// file calls can repair the image.
func (s *Server) files() files.User {
	account, err := s.account("")
	if err != nil {
		account = Account{Home: "/"}
	}
	return s.filesOf(account)
}

// filesAs is files for a request that may name a user.
func (s *Server) filesAs(name string) (files.User, error) {
	if name == "" {
		return s.files(), nil
	}
	account, err := s.account(name)
	if errdefs.Is(err, api.CodeNotFound) {
		// From a file call, that code says that the file is missing.
		missing := errdefs.From(err)
		err = errdefs.New(api.CodeInvalidArgument, "%s", missing.Message).WithHint("%s", missing.Hint)
	}
	if err != nil {
		return files.User{}, err
	}
	return s.filesOf(account), nil
}

func (s *Server) filesOf(account Account) files.User {
	s.refreshMounts()
	user := files.User{Dir: s.absolute(""), Home: account.Home, UserName: userName, GroupName: groupName}
	if os.Geteuid() == 0 && (account.UID != 0 || account.GID != 0) {
		user.Owner = &archive.Owner{UID: int(account.UID), GID: int(account.GID)}
	}
	if mounter, ok := s.machine.(cachingMounter); ok {
		user.ReadNames = mounter.ReadNames
	}
	user.Env = append([]string{"HOME=" + user.Home}, s.defaults.Load().env...)
	return user
}
