package agent

import (
	"slices"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// What is remembered of commands that have ended, for a host that retries.
const (
	rememberedExits   = 1024
	rememberedOutputs = 4
)

// commandTable finds commands by the ids that the host gave them.
type commandTable struct {
	mu    sync.Mutex
	byID  map[string]*command
	ended []*command
}

// follower is one stream's place in a command. The command's lock guards it.
type follower struct {
	// sent is the offset of the next output to send.
	sent int64
	// acknowledged is how much input the host has been told that the command took.
	acknowledged int64
	// wantsPID is set until the host has been told the command's pid.
	wantsPID bool
	// gone is set once the stream has ended.
	gone bool
	// done is set once nothing more will be sent.
	done bool
}

// exec follows a command for as long as the stream lasts. A host that hangs up
// kills the command; a session that is lost leaves it running.
func (s *Server) exec(c *call, request wire.Attach) error {
	s.openCalls.Add(1)
	defer s.openCalls.Add(-1)
	reader := &follower{sent: request.OutputOffset, acknowledged: request.InputOffset, wantsPID: request.WantsPID}
	command, err := s.attach(request, reader, c.sessionLost)
	if err != nil {
		return err
	}
	goroutines.Go(func() { command.sendToHost(c, reader) })
	command.receiveFromHost(c, request.InputOffset)
	c.interrupt()
	command.detach(reader, c.sessionLost())
	return nil
}

// attach makes reader the follower of a command, which it starts if it is new.
func (s *Server) attach(
	request wire.Attach, reader *follower, sessionLost func() bool,
) (*command, error) {
	table := &s.commands
	table.mu.Lock()
	defer table.mu.Unlock()
	id := request.Exec.ID
	known := table.byID[id]
	switch {
	case id == "":
		return nil, errdefs.New(api.CodeInvalidArgument, "a command needs an id")
	case known != nil && sessionLost():
		// The host may have returned to the command on its next session already.
		return nil, wire.ErrBroken
	case known != nil && known.takeOver(request, reader):
		return known, nil
	case known != nil, request.Resume:
		return nil, errdefs.New(api.CodeNotFound,
			"the guest knows nothing of the command %s at that point", id)
	}
	started, err := s.start(request, reader, table.retire)
	if err != nil {
		return nil, err
	}
	if table.byID == nil {
		table.byID = map[string]*command{}
	}
	table.byID[id] = started
	return started, nil
}

// retire notes that a command has ended, and forgets older ones.
func (t *commandTable) retire(c *command) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended = append(t.ended, c)
	if i := len(t.ended) - 1 - rememberedOutputs; i >= 0 {
		older := t.ended[i]
		older.update(func() {
			older.stale = true
			older.dropStaleOutput()
		})
	}
	if len(t.ended) > rememberedExits {
		delete(t.byID, t.ended[0].id)
		t.ended = slices.Delete(t.ended, 0, 1)
	}
}

// dropStaleOutput frees the output of a stale command, unless a host still reads it. The
// caller holds c.mu.
func (c *command) dropStaleOutput() {
	if c.stale && c.reader == nil {
		c.output = replay{end: c.output.end}
	}
}

// takeOver replaces the follower, unless the host has seen more than has
// happened: then the guest was reverted to an earlier moment of the command.
func (c *command) takeOver(request wire.Attach, reader *follower) (possible bool) {
	c.update(func() {
		possible = request.OutputOffset <= c.output.end && request.InputOffset <= c.received
		if possible {
			c.reader = reader
		}
	})
	return possible
}

// detach removes a follower whose stream has ended. If the host hung up, the command is
// killed. If the session was lost, the output waits a while for the host to return.
func (c *command) detach(reader *follower, sessionLost bool) {
	release := func() {
		c.update(func() {
			if c.reader != reader {
				return
			}
			c.reader = nil
			c.dropStaleOutput()
			if !sessionLost && c.tree != nil {
				c.tree.Kill()
			}
		})
	}
	c.update(func() { reader.gone = true })
	if sessionLost {
		time.AfterFunc(reattachTimeout, release)
	} else {
		release()
	}
}

// receiveFromHost applies the input and the controls that the host sends, until the stream
// ends. It never waits for the command.
func (c *command) receiveFromHost(from *call, offset int64) {
	for {
		kind, payload, err := from.ReadFrame()
		if err != nil {
			return
		}
		switch kind {
		case wire.KindData:
			c.queueInput(offset, payload)
			offset += int64(len(payload))
		case wire.KindEnd:
			c.update(func() { c.inputEnded = true })
		case wire.KindMessage:
			var control wire.ExecControl
			if wire.Unmarshal(payload, &control) == nil {
				c.control(control)
			}
		default: // From a newer host.
		}
	}
}

// sendToHost sends the command's output and events, up to its exit.
func (c *command) sendToHost(to *call, reader *follower) {
	defer c.update(func() { reader.done = true })
	for {
		output, event, err := c.nextToSend(reader)
		switch {
		case err != nil:
			_ = to.Fail(err)
		case len(output.data) > 0:
			err = to.WriteFrame(output.kind, output.data)
		default:
			err = to.Send(&event)
		}
		if err != nil || event.Exit != nil {
			return
		}
	}
}

// nextToSend waits until the reader is due some output or an event, and returns one of them.
func (c *command) nextToSend(reader *follower) (piece, wire.ExecEvent, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.reader == reader && !reader.gone {
		output := c.output.from(reader.sent)
		event := wire.ExecEvent{InputOffset: c.taken, Skipped: output.start - reader.sent}
		switch {
		case reader.wantsPID && c.pid != 0:
			reader.wantsPID = false
			return piece{}, wire.ExecEvent{PID: c.pid}, nil
		case event.Skipped > 0, c.taken-reader.acknowledged >= wire.InputWindow/4:
			// The host has to learn of a gap in the output, or of room for more input.
			reader.sent = output.start
			reader.acknowledged = c.taken
			c.changed.Broadcast()
			return piece{}, event, nil
		case len(output.data) > 0:
			reader.sent = output.end()
			c.changed.Broadcast()
			return output, wire.ExecEvent{}, nil
		case c.exit != nil:
			event.Exit = c.exit
			return piece{}, event, nil
		}
		c.changed.Wait()
	}
	return piece{}, wire.ExecEvent{}, errReplaced
}

var errReplaced = &api.Error{
	Code:    api.CodeWrongState,
	Message: "another caller has taken the command over",
}
