package rpc

import (
	"io"
	"slices"

	"github.com/mirage/mirage/pkg/internal/proto/callpb"
)

// remoteOutput writes to the caller's stdout or stderr.
type remoteOutput struct {
	call     *incomingCall
	isStderr bool
}

func (o remoteOutput) Write(p []byte) (written int, err error) {
	for chunk := range slices.Chunk(p, outputChunkSize) {
		output := &callpb.Output{Data: chunk, IsStderr: o.isStderr}
		if err := o.call.send(&callpb.FromCallee{Message: &callpb.FromCallee_Output{Output: output}}); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}

// remoteInput reads the caller's stdin. It asks for one chunk at a time, so input that a
// command does not read never holds up a signal or a hang-up behind it.
type remoteInput struct {
	call   *incomingCall
	unread []byte
	// end is what Read returns once unread is empty. It is nil until the input has ended.
	end error
}

func (i *remoteInput) Read(p []byte) (int, error) {
	for len(i.unread) == 0 {
		if i.end != nil {
			return 0, i.end
		}
		if err := i.fetch(); err != nil {
			return 0, err
		}
	}
	n := copy(p, i.unread)
	i.unread = i.unread[n:]
	return n, nil
}

func (i *remoteInput) fetch() error {
	wantsInput := &callpb.FromCallee_WantsInput{WantsInput: &callpb.Empty{}}
	if err := i.call.send(&callpb.FromCallee{Message: wantsInput}); err != nil {
		return err
	}
	select {
	case input := <-i.call.inputs:
		i.unread = input.GetData()
		i.end = decodeError(input.GetError())
		if i.end == nil && input.GetIsEnd() {
			i.end = io.EOF
		}
		return nil
	case <-i.call.done:
		return io.ErrUnexpectedEOF
	}
}
