package buildfiles

import (
	"context"
	"crypto/sha256"
	"io"
	"os"
	"strings"

	"github.com/mirage/mirage/pkg/internal/filetree/inroot"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Send writes the upload into a root of the guest. It fails if what it has sent is not what
// Digest stands for. The root may then hold a part of it.
func (u *Upload) Send(ctx context.Context, guest *agentclient.Client, root string) error {
	s := sender{context: u.context, buffer: make([]byte, bufferSize)}
	if u.context != nil {
		var err error
		s.root, err = u.context.root.Reopen()
		if err != nil {
			return err
		}
		defer s.root.Close()
	}
	return guest.UploadToStage(ctx, targetOf(root, u.step), func(stream io.Writer) error {
		s.stream = stream
		for i := range u.items {
			if err := s.send(ctx, &u.items[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

type sender struct {
	context *Context
	root    *inroot.Root
	stream  io.Writer
	buffer  []byte
}

func (s *sender) send(ctx context.Context, next *item) error {
	switch {
	case !next.HasContent():
		return wire.WriteEntry(s.stream, next.Entry)
	case next.download != nil:
		return s.sendChecked(ctx, next, next.download.file)
	case next.location == "":
		return s.sendChecked(ctx, next, strings.NewReader(next.document))
	}
	file, err := openInContext(s.root, next)
	if err != nil {
		return s.context.rules.explain(err)
	}
	defer file.Close()
	return s.sendChecked(ctx, next, file)
}

// sendChecked sends an item that has content, and compares that with the item's sum.
func (s *sender) sendChecked(ctx context.Context, next *item, file io.ReaderAt) error {
	sum := sha256.New()
	content := io.TeeReader(io.NewSectionReader(file, 0, next.Size), sum)
	unpack := false
	if next.mayUnpack {
		var err error
		unpack, err = isArchive(ctx, next.Path, io.NewSectionReader(file, 0, next.Size))
		if err != nil {
			return err
		}
	}
	send := s.sendFile
	if unpack {
		send = s.sendArchive
	}
	if err := send(ctx, next, content); err != nil {
		return err
	}
	// The sum also covers what follows the end of an archive.
	if _, err := io.Copy(io.Discard, content); err != nil {
		return err
	}
	if contentSum(sum.Sum(nil)) == next.sum {
		return nil
	}
	if next.download != nil {
		_ = os.Remove(next.download.path) // The error below says enough.
	} else {
		s.context.digests.forget(next.fingerprint)
	}
	return next.changed()
}

func (s *sender) sendFile(_ context.Context, file *item, content io.Reader) error {
	if err := wire.WriteEntry(s.stream, file.Entry); err != nil {
		return err
	}
	_, err := io.CopyBuffer(s.stream, content, s.buffer)
	return err
}
