package hostfs

import (
	"encoding/binary"
	"errors"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// hostClones asks APFS. Package unix has neither of the calls.
type hostClones struct{}

func (hostClones) privateSize(path string) (int64, error) {
	const attrCmnextPrivateSize = 0x8
	name, err := unix.BytePtrFromString(path)
	if err != nil {
		return 0, err
	}
	request := unix.Attrlist{
		Bitmapcount: unix.ATTR_BIT_MAP_COUNT,
		Commonattr:  unix.ATTR_CMN_RETURNED_ATTRS,
		Forkattr:    attrCmnextPrivateSize,
	}
	var reply struct {
		length                             uint32
		common, volume, dir, file, forkSet uint32
		privateSize                        int64
	}
	_, _, errno := syscall.Syscall6(syscall.SYS_GETATTRLIST,
		uintptr(unsafe.Pointer(name)), uintptr(unsafe.Pointer(&request)),
		uintptr(unsafe.Pointer(&reply)), unsafe.Sizeof(reply),
		unix.FSOPT_ATTR_CMN_EXTENDED|unix.FSOPT_NOFOLLOW, 0)
	if errno != 0 {
		return 0, errno
	}
	if reply.forkSet&attrCmnextPrivateSize == 0 {
		return 0, errors.ErrUnsupported
	}
	return reply.privateSize, nil
}

func (hostClones) locate(file *os.File, part Extent) (Extent, error) {
	// struct log2phys is packed, which no Go struct is. These are its two offsets.
	const lengthAt, offsetAt = 4, 12
	var query [20]byte
	binary.NativeEndian.PutUint64(query[lengthAt:], uint64(part.Length))
	binary.NativeEndian.PutUint64(query[offsetAt:], uint64(part.Offset))
	_, _, errno := syscall.Syscall(syscall.SYS_FCNTL,
		file.Fd(), unix.F_LOG2PHYS_EXT, uintptr(unsafe.Pointer(&query[0])))
	if errno != 0 {
		return Extent{}, errno
	}
	return Extent{
		Offset: int64(binary.NativeEndian.Uint64(query[offsetAt:])),
		Length: int64(binary.NativeEndian.Uint64(query[lengthAt:])),
	}, nil
}
