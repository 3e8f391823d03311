//go:build linux

package framework

import (
	"encoding/binary"
	"io"
	"net"
	"sync/atomic"
	"syscall"
	"unsafe"
)

// This file is the back end of a vhost-user device with two queues: as much of
// QEMU's docs/interop/vhost-user.rst as a vsock needs. It polls for work.

var le = binary.LittleEndian

const (
	getFeatures         = 1
	setMemTable         = 5
	setVringNum         = 8
	setVringAddr        = 9
	setVringBase        = 10
	getVringBase        = 11
	setVringKick        = 12
	setVringCall        = 13
	getProtocolFeatures = 15
	getConfig           = 24
)

// region is a part of the guest's memory, at its physical address and at QEMU's.
type region struct {
	physical, virtual uint64
	memory            []byte
}

// ring is a split virtqueue.
type ring struct {
	size, next                   uint16
	descriptors, available, used []byte
	interrupt                    int
	live                         bool
}

type vhost struct {
	regions []region
	rings   [2]ring
}

// readMessage returns a request, its payload and its descriptors.
func readMessage(conn *net.UnixConn) (request uint32, payload []byte, fds []int, err error) {
	header, control := make([]byte, 12), make([]byte, syscall.CmsgSpace(8*4))
	n, controlSize, _, _, err := conn.ReadMsgUnix(header, control)
	if err != nil || n != len(header) {
		return 0, nil, nil, io.EOF
	}
	if messages, _ := syscall.ParseSocketControlMessage(control[:controlSize]); len(messages) > 0 {
		fds, _ = syscall.ParseUnixRights(&messages[0])
	}
	payload = make([]byte, le.Uint32(header[8:]))
	_, err = io.ReadFull(conn, payload)
	return le.Uint32(header), payload, fds, err
}

// handle returns the reply to a request, or nil if it takes none.
func (v *vhost) handle(request uint32, payload []byte, fds []int) (reply []byte) {
	const (
		version1         = 1 << 32
		protocolFeatures = 1 << 30
		protocolConfig   = 1 << 9
	)
	switch request {
	case getFeatures:
		return le.AppendUint64(nil, version1|protocolFeatures)
	case getProtocolFeatures:
		return le.AppendUint64(nil, protocolConfig)
	case getConfig:
		return le.AppendUint64(payload[:12], guestCID)
	case setMemTable:
		v.mapMemory(payload[8:], fds)
	case setVringNum:
		v.rings[payload[0]].size = le.Uint16(payload[4:])
	case setVringBase:
		v.rings[payload[0]].next = le.Uint16(payload[4:])
	case setVringAddr:
		r := &v.rings[payload[0]]
		r.descriptors = v.at(le.Uint64(payload[8:]), true)
		r.used = v.at(le.Uint64(payload[16:]), true)
		r.available = v.at(le.Uint64(payload[24:]), true)
	case setVringKick:
		v.rings[payload[0]].live = true
	case setVringCall:
		if len(fds) > 0 {
			v.rings[payload[0]].interrupt = fds[0]
		}
	case getVringBase:
		v.rings[payload[0]].live = false
		return le.AppendUint32(payload[:4], uint32(v.rings[payload[0]].next))
	}
	return nil
}

func (v *vhost) mapMemory(table []byte, fds []int) {
	v.regions = nil
	for i, fd := range fds {
		entry := table[32*i:]
		size, offset := le.Uint64(entry[8:]), le.Uint64(entry[24:])
		memory, err := syscall.Mmap(fd, 0, int(offset+size),
			syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_SHARED)
		must(err)
		must(syscall.Close(fd))
		v.regions = append(v.regions, region{
			physical: le.Uint64(entry),
			virtual:  le.Uint64(entry[16:]),
			memory:   memory[offset:],
		})
	}
}

// at returns the guest's memory from an address on: QEMU's if virtual, else the guest's own.
func (v *vhost) at(address uint64, virtual bool) []byte {
	for _, r := range v.regions {
		base := r.physical
		if virtual {
			base = r.virtual
		}
		if address-base < uint64(len(r.memory)) {
			return r.memory[address-base:]
		}
	}
	panic("an address outside the guest's memory")
}

// take gives the next chain of buffers on a ring to use, which returns how many
// bytes it wrote. It reports whether the guest had offered one.
func (v *vhost) take(queue int, use func(buffers [][]byte) int) bool {
	const chained = 1
	r := &v.rings[queue]
	if !r.live || le.Uint16(r.available[2:]) == r.next {
		return false
	}
	slot := int(r.next % r.size)
	head := le.Uint16(r.available[4+2*slot:])
	var buffers [][]byte
	entry := r.descriptors[16*int(head):]
	for {
		buffers = append(buffers, v.at(le.Uint64(entry), false)[:le.Uint32(entry[8:])])
		if le.Uint16(entry[12:])&chained == 0 {
			break
		}
		next := le.Uint16(entry[14:])
		entry = r.descriptors[16*int(next):]
	}
	le.PutUint32(r.used[4+8*slot:], uint32(head))
	le.PutUint32(r.used[8+8*slot:], uint32(use(buffers)))
	r.next++
	// The flags and the index share a word, whose store must follow the others.
	atomic.StoreUint32((*uint32)(unsafe.Pointer(&r.used[0])), uint32(r.next)<<16)
	_, _ = syscall.Write(r.interrupt, le.AppendUint64(nil, 1))
	return true
}
