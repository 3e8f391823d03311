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
		answer(wire.CallReadFile, func(ctx context.Context, request wire.ReadFile) (wire.FileContent, error) {
			return s.files().Read(ctx, request)
		}),
		consume(wire.CallWriteFile, func(request wire.WriteFile, content io.Reader) (wire.FileInfo, error) {
			return s.files().Write(request, content)
		}),
		answer(wire.CallEditFile, func(_ context.Context, request wire.EditFile) (wire.Edited, error) {
			return s.files().Edit(request)
		}),
		answer(wire.CallListFiles, func(ctx context.Context, request wire.ListFiles) (wire.Listing, error) {
			return s.files().List(ctx, request)
		}),
		answer(wire.CallSearch, func(ctx context.Context, request wire.Search) (wire.Found, error) {
			return s.files().Search(ctx, request)
		}),
		answer(wire.CallDeleteFile, func(ctx context.Context, request wire.DeleteFile) (wire.Deleted, error) {
			return s.files().Delete(ctx, request)
		}),
		answer(wire.CallCheckCopies, func(context.Context, wire.None) (wire.None, error) { return wire.None{}, nil }),
		produce(wire.CallPack, func(_ context.Context, request wire.Pack, w io.Writer) (archive.Report, error) {
			return s.files().Pack(request, w)
		}),
		consume(wire.CallUnpack, func(request wire.Unpack, r io.Reader) (wire.Unpacked, error) {
			return s.files().Unpack(request, r)
		}),
	}
}

// files begins a file call. An image whose user does not exist falls back to
// the agent's own, so that the calls can be used to mend it.
func (s *Server) files() files.User {
	s.refreshMounts()
	user := files.User{Dir: s.absolute(""), Home: "/"}
	if account, err := s.account(""); err == nil {
		user.Home = account.Home
		if os.Geteuid() == 0 && (account.UID != 0 || account.GID != 0) {
			user.Owner = &archive.Owner{UID: int(account.UID), GID: int(account.GID)}
		}
	}
	user.Env = append([]string{"HOME=" + user.Home}, s.defaults.Load().env...)
	return user
}
