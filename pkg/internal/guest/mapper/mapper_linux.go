package mapper

import (
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/sanitize/diskmap"
)

// Device shows one volume of a disk.
type Device struct {
	Path string
	name string
}

// Map makes a device for a volume of the disk at diskPath. A disk can have one at a time.
func Map(diskPath string, volume diskmap.Volume) (Device, error) {
	device := Device{name: filepath.Base(diskPath)}
	created, err := device.call(unix.DM_DEV_CREATE, 0, nil)
	if err != nil {
		return Device{}, err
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
			return Device{}, err
		}
		table = append(table, arguments...)
		start += piece.Len()
	}
	if _, err := device.call(unix.DM_TABLE_LOAD, len(volume.Pieces), table); err != nil {
		return Device{}, err
	}
	// Without a flag, this request resumes the device, which puts the table in force.
	_, err = device.call(unix.DM_DEV_SUSPEND, 0, nil)
	device.Path = fmt.Sprintf("/dev/dm-%d", unix.Minor(created.Dev))
	return device, err
}

// Remove deletes a device that is not mounted.
func (d Device) Remove() error {
	_, err := d.call(unix.DM_DEV_REMOVE, 0, nil)
	return err
}

func (d Device) call(request uintptr, targets int, table []byte) (reply unix.DmIoctl, err error) {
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
	copy(header.Name[:], d.name)
	message, err := binary.Append(nil, binary.NativeEndian, header)
	if err != nil {
		return reply, err
	}
	message = append(message, table...)
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, control.Fd(), request, uintptr(unsafe.Pointer(&message[0])))
	if errno != 0 {
		return reply, fmt.Errorf("the device mapper: %w", errno)
	}
	_, err = binary.Decode(message, binary.NativeEndian, &reply)
	return reply, err
}
