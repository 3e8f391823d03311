package agent

import (
	"context"
	"io"
	"os"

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
		// The host only wants to know that this call exists.
		replyRoute(wire.CallCheckCopies, s.ping),
		downloadRoute(wire.CallPack, s.pack),
		uploadRoute(wire.CallUnpack, s.unpack),
		uploadRoute(wire.CallUnpackForeign, s.unpackForeign),
	}
}

func (s *Server) readFile(ctx context.Context, request wire.ReadFile) (wire.FileContent, error) {
	return s.files().Read(ctx, request)
}

func (s *Server) writeFile(request wire.WriteFile, content io.Reader) (wire.FileInfo, error) {
	reply, err := s.files().Write(request, content)
	return flushed(s, reply, err)
}

func (s *Server) editFile(_ context.Context, request wire.EditFile) (wire.Edited, error) {
	reply, err := s.files().Edit(request)
	return flushed(s, reply, err)
}

func (s *Server) editSeveral(_ context.Context, request wire.EditSeveral) (wire.EditedSeveral, error) {
	reply, err := s.files().EditSeveral(request)
	return flushed(s, reply, err)
}

func (s *Server) listFiles(ctx context.Context, request wire.ListFiles) (wire.Listing, error) {
	return s.files().List(ctx, request)
}

func (s *Server) search(ctx context.Context, request wire.Search) (wire.Found, error) {
	return s.files().Search(ctx, request)
}

func (s *Server) deleteFile(ctx context.Context, request wire.DeleteFile) (wire.Deleted, error) {
	reply, err := s.files().Delete(ctx, request)
	return flushed(s, reply, err)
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
	s.refreshMounts()
	user := files.User{Dir: s.absolute(""), Home: "/"}
	if account, err := s.account(""); err == nil {
		user.Home = account.Home
		if os.Geteuid() == 0 && (account.UID != 0 || account.GID != 0) {
			user.Owner = &archive.Owner{UID: int(account.UID), GID: int(account.GID)}
		}
	}
	if mounter, ok := s.machine.(cachingMounter); ok {
		user.ReadNames = mounter.ReadNames
	}
	user.Env = append([]string{"HOME=" + user.Home}, s.defaults.Load().env...)
	return user
}
