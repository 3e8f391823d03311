package sftpserver

import (
	"io"
	"io/fs"

	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// openFile is a file or a folder that is open in the guest. RequestServer chooses a method by
// how it was opened, and not by the request. So each method checks the request.
type openFile struct {
	handlers *handlers
	handle   uint64
}

func (f *openFile) ReadAt(p []byte, offset int64) (int, error) {
	result, err := f.transfer(typeRead, wire.FileRequest{Op: wire.FileReadAt, Offset: offset, Count: len(p)}, p)
	if err == nil && result.Read < len(p) {
		err = io.EOF
	}
	return result.Read, err
}

func (f *openFile) WriteAt(p []byte, offset int64) (int, error) {
	if _, err := f.transfer(typeWrite, wire.FileRequest{Op: wire.FileWriteAt, Offset: offset}, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// transfer lets the next read or write set out before this one has its reply.
func (f *openFile) transfer(kind byte, request wire.FileRequest, data []byte) (agentclient.FileResult, error) {
	h := f.handlers
	if h.sequence.current().kind != kind {
		return agentclient.FileResult{}, errBadHandle()
	}
	request.Handle = f.handle
	receive := h.session.Send(request, data)
	h.sequence.letNextOverlap()
	return h.checked(receive())
}

// ListAt needs no offset, since RequestServer asks for each page once and in order.
func (f *openFile) ListAt(page []fs.FileInfo, _ int64) (int, error) {
	if f.handlers.sequence.current().kind != typeReaddir {
		return 0, errBadHandle()
	}
	reply, err := f.handlers.ask(wire.FileRequest{Op: wire.FileReadDir, Handle: f.handle, Count: len(page)})
	if err != nil {
		return 0, err
	}
	if len(reply.Entries) == 0 {
		return 0, io.EOF
	}
	for i, entry := range reply.Entries {
		page[i] = fileInfo{name: entry.Name, attributes: entry.Attributes}
	}
	return len(reply.Entries), nil
}

func (f *openFile) Close() error {
	// RequestServer also closes what is left when it ends. The guest does that by itself,
	// and may be what has stopped answering.
	if f.handlers.sequence.hasStopped() {
		return nil
	}
	_, err := f.handlers.ask(wire.FileRequest{Op: wire.FileClose, Handle: f.handle})
	return err
}
