package sftpserver

import (
	"cmp"
	"io"

	"github.com/pkg/sftp"

	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// handlers are all that RequestServer calls. They take paths and handles from the sequencer,
// and not from an sftp.Request.
type handlers struct {
	session  *agentclient.FileSession
	sequence *sequencer
	// users and groups keep the names of ids. Only requests that run alone use them.
	users, groups map[string]string
}

// RequestServer looks for these, and does something else if one is missing.
var (
	_ sftp.OpenFileWriter       = (*handlers)(nil)
	_ sftp.PosixRenameFileCmder = (*handlers)(nil)
	_ sftp.StatVFSFileCmder     = (*handlers)(nil)
	_ sftp.LstatFileLister      = (*handlers)(nil)
	_ sftp.RealPathFileLister   = (*handlers)(nil)
	_ sftp.ReadlinkFileLister   = (*handlers)(nil)
	_ sftp.NameLookupFileLister = (*handlers)(nil)
)

func newHandlers(session *agentclient.FileSession, sequence *sequencer) *handlers {
	return &handlers{
		session:  session,
		sequence: sequence,
		users:    map[string]string{},
		groups:   map[string]string{},
	}
}

// ask makes a request of the guest, and returns its failure as an SFTP status.
func (h *handlers) ask(request wire.FileRequest) (agentclient.FileResult, error) {
	return h.checked(h.session.Do(request))
}

func (h *handlers) checked(reply agentclient.FileResult, err error) (agentclient.FileResult, error) {
	if err != nil {
		h.sequence.stop(err)
		return reply, statusError{code: sftp.ErrSSHFxFailure, text: err.Error()}
	}
	if reply.Failure != nil {
		return reply, statusOf(*reply.Failure)
	}
	return reply, nil
}

// onTarget returns a request on the path or the handle that the client has named.
func (h *handlers) onTarget(op wire.FileOp) wire.FileRequest {
	current := h.sequence.current()
	if current.kind == typeFstat || current.kind == typeFsetstat {
		return wire.FileRequest{Op: op, Handle: h.sequence.guestHandle(current.first)}
	}
	return wire.FileRequest{Op: op, Path: current.first, NewPath: current.second}
}

func (h *handlers) Fileread(r *sftp.Request) (io.ReaderAt, error)  { return h.OpenFile(r) }
func (h *handlers) Filewrite(r *sftp.Request) (io.WriterAt, error) { return h.OpenFile(r) }

func (h *handlers) OpenFile(r *sftp.Request) (sftp.WriterAtReaderAt, error) {
	changes, err := changesOf(r)
	if err != nil {
		return nil, err
	}
	flags := r.Pflags()
	request := h.onTarget(wire.FileOpen)
	request.Flags = wire.OpenFlags{
		Read:      flags.Read,
		Write:     flags.Write,
		Append:    flags.Append,
		Create:    flags.Creat,
		Truncate:  flags.Trunc,
		Exclusive: flags.Excl,
	}
	request.Mode = 0o666
	if changes.Mode != nil {
		request.Mode = *changes.Mode
	}
	return h.open(request)
}

func (h *handlers) open(request wire.FileRequest) (*openFile, error) {
	if h.sequence.openHandles() >= wire.MaxFileHandles {
		return nil, statusError{code: sftp.ErrSSHFxFailure, text: "too many open files"}
	}
	reply, err := h.ask(request)
	if err != nil {
		return nil, err
	}
	h.sequence.noteOpened(reply.Handle)
	return &openFile{handlers: h, handle: reply.Handle}, nil
}

func (h *handlers) Filecmd(r *sftp.Request) (err error) {
	var request wire.FileRequest
	switch r.Method {
	case "Setstat":
		request = h.onTarget(wire.FileSetStat)
		request.Changes, err = changesOf(r)
	case "Mkdir":
		request = h.onTarget(wire.FileMkdir)
		request.Mode = h.sequence.current().folderMode
	case "Rmdir":
		request = h.onTarget(wire.FileRmdir)
	case "Remove":
		request = h.onTarget(wire.FileRemove)
	case "Rename":
		request = h.onTarget(wire.FileRename)
	case "Link":
		request = h.onTarget(wire.FileLink)
	case "Symlink":
		// The draft has the link first. OpenSSH sends its content first, and other clients follow it.
		request = h.onTarget(wire.FileSymlink)
	default:
		err = sftp.ErrSSHFxOpUnsupported
	}
	if err != nil {
		return err
	}
	_, err = h.ask(request)
	return err
}

func (h *handlers) PosixRename(*sftp.Request) error {
	_, err := h.ask(h.onTarget(wire.FileReplace))
	return err
}

func (h *handlers) Filelist(r *sftp.Request) (sftp.ListerAt, error) {
	if r.Method == "List" {
		return h.open(h.onTarget(wire.FileOpenDir))
	}
	reply, err := h.ask(h.onTarget(wire.FileStat))
	return fileInfo{attributes: reply.Attributes}, err
}

func (h *handlers) Lstat(*sftp.Request) (sftp.ListerAt, error) {
	reply, err := h.ask(h.onTarget(wire.FileLstat))
	return fileInfo{attributes: reply.Attributes}, err
}

func (h *handlers) Readlink(string) (string, error) {
	reply, err := h.ask(h.onTarget(wire.FileReadlink))
	return reply.Path, err
}

func (h *handlers) RealPath(path string) (string, error) {
	reply, err := h.ask(wire.FileRequest{Op: wire.FileRealpath, Path: cmp.Or(path, ".")})
	return reply.Path, err
}

func (h *handlers) StatVFS(*sftp.Request) (*sftp.StatVFS, error) {
	reply, err := h.ask(h.onTarget(wire.FileStatFS))
	if err != nil {
		return nil, err
	}
	system := reply.FileSystem
	stat := &sftp.StatVFS{
		Bsize:   system.BlockSize,
		Frsize:  system.BlockSize,
		Blocks:  system.Blocks,
		Bfree:   system.FreeBlocks,
		Bavail:  system.AvailableBlocks,
		Files:   system.Files,
		Ffree:   system.FreeFiles,
		Favail:  system.FreeFiles,
		Namemax: system.MaxName,
	}
	if system.ReadOnly {
		const readOnlyFlag = 1
		stat.Flag = readOnlyFlag
	}
	return stat, nil
}
