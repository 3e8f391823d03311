//go:build linux

package framework

import (
	"bytes"
	"encoding/binary"
	"net"
	"slices"
	"sync"
	"time"
)

// This file is a virtio socket device on top of vhost.go. The guest has a real
// vsock, at the address that it has on a Mac, and the host's kernel has no part.

const hostCID, guestCID = 2, 3

const (
	toGuest, fromGuest = 0, 1

	opRequest  = 1
	opResponse = 2
	opReset    = 3
	opShutdown = 4
	opData     = 5
	opCredit   = 6

	// maxPayload fits the smallest buffer that any Linux offers.
	maxPayload = 3000
)

type packetHeader struct {
	From, To                 uint64
	FromPort, ToPort, Length uint32
	Type, Op                 uint16
	Flags, Window, Consumed  uint32
}

type vsock struct {
	mu sync.Mutex
	vhost
	outbox   [][]byte
	streams  map[uint32]*stream
	lastPort uint32
	gone     bool
}

type stream struct {
	hostPort, guestPort uint32
	conn                *net.UnixConn
	accepted            chan bool
	// sent may run window ahead of consumed, which the guest reports.
	sent, consumed, window, received uint32
}

func serveVsock(conn *net.UnixConn) *vsock {
	v := &vsock{streams: map[uint32]*stream{}, lastPort: 1024}
	go func() {
		for {
			request, payload, fds, err := readMessage(conn)
			v.mu.Lock()
			reply := v.handle(request, payload, fds)
			v.gone = err != nil
			if v.gone || request == getVringBase {
				for _, s := range v.streams {
					v.drop(s)
				}
			}
			v.mu.Unlock()
			if err != nil {
				return
			}
			if reply != nil {
				const versionAndReply = 0x5
				header, _ := binary.Append(nil, le, []uint32{request, versionAndReply, uint32(len(reply))})
				_, _ = conn.Write(append(header, reply...))
			}
		}
	}()
	go func() {
		for v.poll() {
			time.Sleep(time.Millisecond)
		}
	}()
	return v
}

func (v *vsock) poll() bool {
	v.mu.Lock()
	defer v.mu.Unlock()
	for busy := true; busy; {
		busy = v.take(fromGuest, v.receive) || len(v.outbox) > 0 && v.take(toGuest, v.deliver)
	}
	return !v.gone
}

func (v *vsock) deliver(buffers [][]byte) (n int) {
	for _, buffer := range buffers {
		n += copy(buffer, v.outbox[0][n:])
	}
	v.outbox = v.outbox[1:]
	return n
}

func (v *vsock) receive(buffers [][]byte) int {
	packet := bytes.NewBuffer(slices.Concat(buffers...))
	var header packetHeader
	must(binary.Read(packet, le, &header))
	s := v.streams[header.ToPort]
	if s == nil {
		return 0
	}
	s.window, s.consumed = header.Window, header.Consumed
	switch header.Op {
	case opResponse:
		s.accepted <- true
	case opData:
		_, _ = s.conn.Write(packet.Next(int(header.Length)))
		s.received += header.Length
		v.send(s, opCredit, nil)
	case opShutdown:
		v.send(s, opReset, nil)
		v.drop(s)
	case opReset:
		v.drop(s)
	}
	return 0
}

func (v *vsock) send(s *stream, op uint16, payload []byte) {
	const typeStream, window = 1, 256 << 10
	header, err := binary.Append(nil, le, packetHeader{
		From:     hostCID,
		To:       guestCID,
		FromPort: s.hostPort,
		ToPort:   s.guestPort,
		Length:   uint32(len(payload)),
		Type:     typeStream,
		Op:       op,
		Window:   window,
		Consumed: s.received,
	})
	must(err)
	v.outbox = append(v.outbox, append(header, payload...))
	s.sent += uint32(len(payload))
}

func (v *vsock) drop(s *stream) {
	delete(v.streams, s.hostPort)
	_ = s.conn.Close()
	s.accepted <- false
}

func (v *vsock) connect(port uint32) (net.Conn, error) {
	v.mu.Lock()
	if v.gone || !v.rings[toGuest].live {
		v.mu.Unlock()
		return nil, errReset()
	}
	ours, theirs := socketPair()
	v.lastPort++
	s := &stream{hostPort: v.lastPort, guestPort: port, conn: ours, accepted: make(chan bool, 2)}
	v.streams[s.hostPort] = s
	v.send(s, opRequest, nil)
	v.mu.Unlock()
	if !<-s.accepted {
		_ = theirs.Close()
		return nil, errReset()
	}
	go v.forward(s)
	return theirs, nil
}

// forward sends what the host writes, as fast as the guest has room for it.
func (v *vsock) forward(s *stream) {
	payload := make([]byte, maxPayload)
	for {
		n, err := s.conn.Read(payload)
		v.mu.Lock()
		for v.streams[s.hostPort] == s && s.sent-s.consumed+uint32(n) > s.window {
			v.mu.Unlock()
			time.Sleep(time.Millisecond)
			v.mu.Lock()
		}
		if err != nil {
			v.send(s, opReset, nil)
			v.mu.Unlock()
			return
		}
		v.send(s, opData, payload[:n])
		v.mu.Unlock()
	}
}
