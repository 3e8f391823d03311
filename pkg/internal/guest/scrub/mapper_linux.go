package scrub

import (
	"encoding/binary"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/sanitize/diskmap"
)

// mappedVolume is a device of the kernel's device mapper. It shows a partition or a logical
// volume as diskmap found it, with no need for LVM's programs. There is one at a time.
type mappedVolume struct{ path string }

func mapVolume(volume diskmap.Volume) (mappedVolume, error) {
	created, err := callMapper(unix.DM_DEV_CREATE, 0, nil)
	if err != nil {
		return mappedVolume{}, err
	}
	var table []byte
	var start int64
	for _, piece := range volume.Pieces {
		const argumentsSize = 48
		arguments := make([]byte, argumentsSize)
		copy(arguments, fmt.Sprintf("%s %d", diskPath, piece.Start/diskmap.SectorSize))
		target := unix.DmTargetSpec{
			Sector_start: uint64(start / diskmap.SectorSize),
			Length:       uint64(piece.Len() / diskmap.SectorSize),
			Next:         unix.SizeofDmTargetSpec + argumentsSize,
		}
		copy(target.Target_type[:], "linear")
		table, err = binary.Append(table, binary.NativeEndian, target)
		if err != nil {
			return mappedVolume{}, err
		}
		table = append(table, arguments...)
		start += piece.Len()
	}
	if _, err := callMapper(unix.DM_TABLE_LOAD, len(volume.Pieces), table); err != nil {
		return mappedVolume{}, err
	}
	// Without a flag, this request resumes the device, which puts the table in force.
	_, err = callMapper(unix.DM_DEV_SUSPEND, 0, nil)
	return mappedVolume{fmt.Sprintf("/dev/dm-%d", unix.Minor(created.Dev))}, err
}

func (mappedVolume) remove() error {
	_, err := callMapper(unix.DM_DEV_REMOVE, 0, nil)
	return err
}

func callMapper(request uintptr, targets int, table []byte) (reply unix.DmIoctl, err error) {
	control, err := os.OpenFile("/dev/mapper/control", os.O_RDWR, 0)
	if err != nil {
		return reply, err
	}
	defer control.Close()
	header := unix.DmIoctl{
		Version:      [3]uint32{unix.DM_VERSION_MAJOR},
		Data_size:    uint32(unix.SizeofDmIoctl + len(table)),
		Data_start:   unix.SizeofDmIoctl,
		Target_count: uint32(targets),
	}
	copy(header.Name[:], "scrubbed")
	message, err := binary.Append(nil, binary.NativeEndian, header)
	if err != nil {
		return reply, err
	}
	message = append(message, table...)
	if err := ioctl(control, request, unsafe.Pointer(&message[0])); err != nil {
		return reply, fmt.Errorf("the device mapper: %w", err)
	}
	_, err = binary.Decode(message, binary.NativeEndian, &reply)
	return reply, err
}

func ioctl(file *os.File, request uintptr, argument unsafe.Pointer) error {
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, file.Fd(), request, uintptr(argument))
	if errno != 0 {
		return errno
	}
	return nil
}
