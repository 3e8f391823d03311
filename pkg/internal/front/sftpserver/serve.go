// Package sftpserver speaks SFTP for a VM that has no SFTP server. pkg/sftp's RequestServer
// decodes each request, and a handler turns it into one of a file session in the guest.
//
//	client ── sequencer ── RequestServer ── handlers ── file_session ── guest
//
// The sequencer makes up for what RequestServer lacks: see sequencer.go.
package sftpserver

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/pkg/sftp"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// endTimeout is how long the guest has to end its session once the client has left.
const endTimeout = 30 * time.Second

// Serve answers the SFTP client on channel with the files of a VM, as one of its users. The
// user "" is the VM's default one. Serve returns nil once the client has ended its input and
// has all replies. If the session cannot begin, nothing is written to channel.
//
// Serve closes channel only if ctx ends, so that the caller can still send an error or an
// exit status. The caller closes it afterwards, and ends ctx if the client vanishes.
func Serve(ctx context.Context, caller op.Caller, vm, user string, channel io.ReadWriteCloser) error {
	defer context.AfterFunc(ctx, func() { _ = channel.Close() })()
	call := startCall(ctx, caller, api.FileSessionArgs{Name: vm, User: user})
	err := serve(call.ended, agentclient.NewFileSession(call), channel)
	callErr := call.end()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	// If the call has failed, err only says that its streams broke.
	if errors.Is(err, wire.ErrBroken) {
		return cmp.Or(callErr, err)
	}
	return cmp.Or(err, callErr)
}

// serve answers a client until it leaves, or until ctx ends with the session.
func serve(ctx context.Context, session *agentclient.FileSession, channel io.ReadWriter) error {
	// The first reply shows that the gate and the guest have agreed.
	if _, err := session.Do(wire.FileRequest{Op: wire.FileStat, Path: "."}); err != nil {
		return err
	}
	requests, admitted := io.Pipe()
	defer requests.Close()
	sequence := newSequencer(channel, admitted)
	defer context.AfterFunc(ctx, func() { sequence.stop(wire.ErrBroken) })()
	files := newHandlers(session, sequence)
	go func() { sequence.stop(panics.Catch(func() error { return sequence.run(files) })) }()

	server := sftp.NewRequestServer(
		struct {
			io.ReadCloser
			io.Writer
		}{requests, sequence},
		sftp.Handlers{FileGet: files, FilePut: files, FileCmd: files, FileList: files},
		sftp.WithRSMaxTxPacket(maxData),
	)
	if err := server.Serve(); !errors.Is(err, io.EOF) {
		sequence.stop(errMalformed())
	}
	return sequence.result()
}

func errMalformed() error {
	return errdefs.New(api.CodeInvalidArgument, "the client sent a packet that is not SFTP version 3").
		WithHint("Use a client such as OpenSSH's `sftp`.")
}

// sessionCall is a call of file_session. Its reads and writes are the session's streams.
type sessionCall struct {
	replies  *io.PipeReader
	requests *io.PipeWriter
	cancel   context.CancelFunc
	// ended is done once err has been set.
	ended context.Context
	err   error
}

func startCall(ctx context.Context, caller op.Caller, args api.FileSessionArgs) *sessionCall {
	stdin, requests := io.Pipe()
	replies, stdout := io.Pipe()
	ctx, cancel := context.WithCancel(ctx)
	ended, markEnded := context.WithCancel(context.Background())
	call := &sessionCall{replies: replies, requests: requests, cancel: cancel, ended: ended}
	// This frees both ends, whatever they wait for.
	context.AfterFunc(ctx, func() {
		_ = stdin.CloseWithError(wire.ErrBroken)
		_ = stdout.Close()
	})
	go func() {
		defer markEnded()
		defer cancel()
		defer panics.Recover(&call.err)
		streams := &op.Streams{Stdin: stdin, Stdout: stdout, Stderr: io.Discard}
		_, call.err = op.Invoke(ctx, caller, op.Request{Streams: streams}, api.FileSession, args)
	}()
	return call
}

func (c *sessionCall) Read(p []byte) (int, error)  { return c.replies.Read(p) }
func (c *sessionCall) Write(p []byte) (int, error) { return c.requests.Write(p) }

// end lets the guest close its files, and returns the error of the call.
func (c *sessionCall) end() error {
	_ = c.requests.Close()
	// No reply is due, so one that comes fails the call.
	_ = c.replies.CloseWithError(wire.ErrBroken)
	timer := time.AfterFunc(endTimeout, c.cancel)
	defer timer.Stop()
	<-c.ended.Done()
	return c.err
}
