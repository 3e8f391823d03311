package sftpserver

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"sync"
)

// maxUnanswered bounds the memory of a client that sends requests and reads no replies.
const maxUnanswered = 16

// sequencer stands between the client and RequestServer, which by itself:
//
//   - runs reads and writes in any order, so that appends are shuffled and a stat passes a write;
//   - queues replies without limit behind a slow one, and drops the last ones when the input ends;
//   - cleans paths, which changes the meaning of "link/.." and of a final slash;
//   - turns a request on a handle into one on the path that was opened, and loses a new folder's mode;
//   - takes a read of a file that is open for writing for a write of zeros.
//
// The sequencer admits a request only when the handler of the last one has begun. So a handler
// can ask for the request that it serves, and the guest gets all in the client's order. Reads
// and writes overlap from then on. Any other request runs alone.
type sequencer struct {
	client   io.ReadWriter
	toServer *io.PipeWriter
	// reply is the part of its next packet that RequestServer has written.
	reply []byte

	mu      sync.Mutex
	changed sync.Cond
	// latest is the request that was admitted last, and overlaps says that a transfer may follow it.
	latest     request
	overlaps   bool
	unanswered int
	// handles has the guest's handle for each of RequestServer's. opened waits for the next of those.
	handles map[string]uint64
	opened  uint64
	stopped bool
	err     error
}

func newSequencer(client io.ReadWriter, toServer *io.PipeWriter) *sequencer {
	s := &sequencer{client: client, toServer: toServer, handles: map[string]uint64{}}
	s.changed.L = &s.mu
	return s
}

// run passes on the client's requests. It returns nil when there are no more, and all are answered.
func (s *sequencer) run(files *handlers) error {
	input := bufio.NewReader(s.client)
	for {
		packet, err := readPacket(input)
		if errors.Is(err, io.EOF) {
			s.admit(request{}) // This waits for the replies.
			return nil
		}
		if err != nil {
			return err
		}
		next, err := parseRequest(packet)
		if err != nil {
			return err
		}
		if !s.admit(next) {
			return nil
		}
		if reply := files.answerExtra(next); reply != nil {
			err = s.send(reply)
		} else if _, err = s.toServer.Write(packet); err != nil {
			err = errMalformed() // RequestServer stops reading for no other reason.
		}
		if err != nil {
			return err
		}
	}
}

// admit waits for the turn of a request. It returns false if the session has stopped.
func (s *sequencer) admit(next request) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for !s.stopped && !s.hasRoomFor(next) {
		s.changed.Wait()
	}
	if s.stopped {
		return false
	}
	s.latest = next
	s.overlaps = false
	s.unanswered++
	if next.kind == typeClose {
		delete(s.handles, next.first)
	}
	return true
}

func (s *sequencer) hasRoomFor(next request) bool {
	return s.unanswered == 0 || next.isTransfer() && s.overlaps && s.unanswered < maxUnanswered
}

// current returns the request that a handler serves, until that calls letNextOverlap.
func (s *sequencer) current() request {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.latest
}

// letNextOverlap says that the current read or write is on its way to the guest.
func (s *sequencer) letNextOverlap() {
	s.update(func() { s.overlaps = true })
}

// noteOpened gives the guest's handle for the one that RequestServer is about to send.
func (s *sequencer) noteOpened(handle uint64) {
	s.update(func() { s.opened = handle })
}

// guestHandle returns 0 for a handle that is not open.
func (s *sequencer) guestHandle(handle string) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.handles[handle]
}

func (s *sequencer) openHandles() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.handles)
}

// Write takes RequestServer's replies. It writes one at a time, in pieces.
func (s *sequencer) Write(piece []byte) (int, error) {
	s.reply = append(s.reply, piece...)
	if len(s.reply) < lengthSize || len(s.reply) < lengthSize+int(binary.BigEndian.Uint32(s.reply)) {
		return len(piece), nil
	}
	packet := s.reply
	s.reply = s.reply[:0]
	fields := decoder{rest: packet[lengthSize:]}
	if fields.byte() == typeHandle {
		fields.uint32() // the id
		s.update(func() { s.handles[fields.string()] = s.opened })
	}
	return len(piece), s.send(packet)
}

// send gives the client the reply to its oldest request.
func (s *sequencer) send(packet []byte) error {
	if _, err := s.client.Write(packet); err != nil {
		s.stop(err)
		return err
	}
	s.update(func() { s.unanswered-- })
	return nil
}

// stop ends RequestServer's input. The first call decides the result.
func (s *sequencer) stop(err error) {
	s.update(func() {
		if !s.stopped {
			s.stopped = true
			s.err = err
		}
	})
	_ = s.toServer.Close()
}

func (s *sequencer) hasStopped() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.stopped
}

func (s *sequencer) result() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// update makes a change under the lock, and wakes the request that waits for its turn.
func (s *sequencer) update(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.changed.Broadcast()
}
