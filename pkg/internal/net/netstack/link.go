package netstack

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"gvisor.dev/gvisor/pkg/buffer"
	"gvisor.dev/gvisor/pkg/tcpip"
	"gvisor.dev/gvisor/pkg/tcpip/header"
	"gvisor.dev/gvisor/pkg/tcpip/stack"
)

// A full socket blocks its writer on Linux. On macOS it fails with ENOBUFS, and
// the writer has to poll; past the longest pause the frame is dropped.
const (
	firstPause   = 100 * time.Microsecond
	longestPause = 30 * time.Millisecond
)

// link is the stack's view of the frames: a point-to-point line for IP packets.
type link struct {
	frames     net.Conn
	mtu        int
	guestMAC   atomic.Pointer[tcpip.LinkAddress]
	dispatcher atomic.Pointer[stack.NetworkDispatcher]

	// toGuest and fromGuest count the bytes of all frames.
	toGuest, fromGuest atomic.Uint64

	// sending guards frame, the buffer in which each frame is put together.
	sending sync.Mutex
	frame   []byte
}

// deliver hands the stack a packet from the guest, and notes where to send the replies.
func (l *link) deliver(from tcpip.LinkAddress, packet []byte) {
	if known := l.guestMAC.Load(); known == nil || *known != from {
		l.guestMAC.Store(new(from))
	}
	if dispatcher := l.dispatcher.Load(); dispatcher != nil && *dispatcher != nil {
		options := stack.PacketBufferOptions{Payload: buffer.MakeWithData(packet)}
		buffered := stack.NewPacketBuffer(options)
		(*dispatcher).DeliverNetworkPacket(header.IPv4ProtocolNumber, buffered)
		buffered.DecRef()
	}
}

// send writes one frame to the guest, with the joined parts as its payload.
func (l *link) send(
	to tcpip.LinkAddress, protocol tcpip.NetworkProtocolNumber, parts ...[]byte,
) error {
	l.sending.Lock()
	defer l.sending.Unlock()
	l.frame = append(l.frame[:0], make([]byte, header.EthernetMinimumSize)...)
	fields := header.EthernetFields{SrcAddr: gatewayMAC, DstAddr: to, Type: protocol}
	header.Ethernet(l.frame).Encode(&fields)
	for _, part := range parts {
		l.frame = append(l.frame, part...)
	}
	for pause := firstPause; ; pause *= 2 {
		written, err := l.frames.Write(l.frame)
		l.toGuest.Add(uint64(max(written, 0)))
		if !errors.Is(err, syscall.ENOBUFS) || pause > longestPause {
			return err
		}
		time.Sleep(pause)
	}
}

// WritePackets reports a dropped frame as sent, as a wire would.
func (l *link) WritePackets(packets stack.PacketBufferList) (int, tcpip.Error) {
	for sent, packet := range packets.AsSlice() {
		err := l.send(*l.guestMAC.Load(), packet.NetworkProtocolNumber, packet.AsSlices()...)
		if errors.Is(err, net.ErrClosed) {
			return sent, &tcpip.ErrClosedForSend{}
		}
	}
	return packets.Len(), nil
}

// Capabilities tells the stack not to verify the guest's checksums, since a local socket
// does not corrupt data.
func (l *link) Capabilities() stack.LinkEndpointCapabilities {
	return stack.CapabilityRXChecksumOffload
}

// The rest of stack.LinkEndpoint has little to do on a line without addresses or headers.

func (l *link) Attach(dispatcher stack.NetworkDispatcher) { l.dispatcher.Store(&dispatcher) }
func (l *link) IsAttached() bool                          { return l.dispatcher.Load() != nil }
func (l *link) MTU() uint32                               { return uint32(l.mtu) }
func (l *link) ARPHardwareType() header.ARPHardwareType   { return header.ARPHardwareNone }
func (l *link) LinkAddress() tcpip.LinkAddress            { return "" }
func (l *link) MaxHeaderLength() uint16                   { return 0 }
func (l *link) ParseHeader(*stack.PacketBuffer) bool      { return true }
func (l *link) AddHeader(*stack.PacketBuffer)             {}
func (l *link) SetMTU(uint32)                             {}
func (l *link) SetLinkAddress(tcpip.LinkAddress)          {}
func (l *link) SetOnCloseAction(func())                   {}
func (l *link) Wait()                                     {}
func (l *link) Close()                                    {}
