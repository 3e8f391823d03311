package qemu

import (
	"encoding/binary"
	"fmt"

	"github.com/mdlayher/netlink"
)

// Linux's numbers for sock_diag(7), which golang.org/x/sys has only when built for Linux.
const (
	netlinkSockDiag  = 4
	sockDiagByFamily = 20
	familyVsock      = 40
	stateListen      = 10
)

// diagRequest is struct vsock_diag_req of linux/vm_sockets_diag.h.
type diagRequest struct {
	Family uint8
	_      [3]byte
	// States has a bit for each state of a socket that is wanted.
	States uint32
	_      [16]byte
}

// diagReply is the start of struct vsock_diag_msg.
type diagReply struct {
	Family, Type, State, Shutdown uint8
	CID, Port                     uint32
}

// hostVsockListeners returns the vsock ports on which something listens. It asks the
// kernel over netlink, as `ss --vsock` does, and so opens no vsock socket.
func hostVsockListeners() ([]uint32, error) {
	conn, err := netlink.Dial(netlinkSockDiag, nil)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return vsockListeners(conn)
}

func vsockListeners(conn *netlink.Conn) ([]uint32, error) {
	listening := diagRequest{Family: familyVsock, States: 1 << stateListen}
	request, err := binary.Append(nil, binary.NativeEndian, listening)
	if err != nil {
		return nil, err
	}
	// A kernel without the module vsock_diag answers with an error.
	messages, err := conn.Execute(netlink.Message{
		Header: netlink.Header{Type: sockDiagByFamily, Flags: netlink.Request | netlink.Dump},
		Data:   request,
	})
	if err != nil {
		return nil, err
	}
	var ports []uint32
	for _, message := range messages {
		var reply diagReply
		if _, err := binary.Decode(message.Data, binary.NativeEndian, &reply); err != nil {
			return nil, fmt.Errorf("read the kernel's reply: %w", err)
		}
		ports = append(ports, reply.Port)
	}
	return ports, nil
}
