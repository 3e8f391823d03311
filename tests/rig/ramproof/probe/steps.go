//go:build linux

package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// Each step checks a place before it overwrites it. So a page or a disk block from before the
// instant of a snapshot is found within a lap, and one from after that instant is too.

// fill gives data the content of step n, in which no two pages are alike. Some steps write
// zeros, which a save stores in a way of its own. So do those before the first.
func fill(data []byte, n int) []byte {
	if n < 0 || n%5 == 4 {
		clear(data)
		return data
	}
	for i := 0; i < len(data); i += 8 {
		binary.LittleEndian.PutUint64(data[i:], uint64(n+1)<<32|uint64(i))
	}
	return data
}

// expect fails unless data is what step n wrote. scratch is as large as data.
func expect(data, scratch []byte, n int) error {
	if !bytes.Equal(data, fill(scratch, n)) {
		found := int(binary.LittleEndian.Uint64(data)>>32) - 1
		return fmt.Errorf("the data of step %d is wrong, and begins like that of step %d", n, found)
	}
	return nil
}

func newMemoryStep() func(n int) error {
	const size = 512 << 10
	places := make([][size]byte, stepsInALap)
	scratch := make([]byte, size)
	return func(n int) error {
		place := places[n%stepsInALap][:]
		if err := expect(place, scratch, n-stepsInALap); err != nil {
			return err
		}
		fill(place, n)
		return nil
	}
}

// coldMemory is written once and then only read. A fork's own saves must keep it without seeing it written.
type coldMemory struct{ pieces [][]byte }

func (c *coldMemory) checkAndGrow() error {
	const size = 1 << 20
	scratch := make([]byte, size)
	for n, piece := range c.pieces {
		if err := expect(piece, scratch, n); err != nil {
			return fmt.Errorf("cold memory: %w", err)
		}
	}
	c.pieces = append(c.pieces, fill(scratch, len(c.pieces)))
	return nil
}

// newDiskStep bypasses the guest's cache. So each step reaches the disk, and the device writes to RAM.
func newDiskStep() (func(n int) error, error) {
	const size = 64 << 10
	file, err := os.OpenFile("/busy", os.O_RDWR|os.O_CREATE|os.O_EXCL|syscall.O_DIRECT, 0o600)
	if err != nil {
		return nil, err
	}
	if err := file.Truncate(stepsInALap * size); err != nil {
		return nil, err
	}
	// O_DIRECT needs an aligned buffer.
	buffer, err := syscall.Mmap(-1, 0, size, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_PRIVATE)
	if err != nil {
		return nil, err
	}
	scratch := make([]byte, size)
	return func(n int) error {
		offset := int64(n % stepsInALap * size)
		if _, err := file.ReadAt(buffer, offset); err != nil {
			return err
		}
		if err := expect(buffer, scratch, n-stepsInALap); err != nil {
			return err
		}
		_, err := file.WriteAt(fill(buffer, n), offset)
		return err
	}, nil
}

// newNetworkStep has the host echo some data. A restore breaks the connection, so it dials until that works.
func newNetworkStep(address string) func(n int) error {
	const (
		size    = 32 << 10
		timeout = 2 * time.Second
	)
	buffer, scratch := make([]byte, size), make([]byte, size)
	var conn net.Conn
	exchange := func(n int) (err error) {
		if conn == nil {
			conn, err = (&net.Dialer{Timeout: timeout}).DialContext(context.Background(), "tcp", address)
			if err != nil {
				return err
			}
		}
		_ = conn.SetDeadline(time.Now().Add(timeout))
		if _, err := conn.Write(fill(scratch, n)); err != nil {
			return err
		}
		_, err = io.ReadFull(conn, buffer)
		return err
	}
	return func(n int) error {
		for exchange(n) != nil {
			if conn != nil {
				_ = conn.Close()
				conn = nil
			}
			time.Sleep(rest)
		}
		return expect(buffer, scratch, n)
	}
}

// newDisplayStep draws stripes. It checks nothing, since the console draws on the same screen.
func newDisplayStep() (func(n int) error, error) {
	const size = 32 << 10
	screen, err := os.OpenFile("/dev/fb0", os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return newVideoMemoryStep(size)
	}
	if err != nil {
		return nil, err
	}
	stripe := make([]byte, size)
	return func(n int) error {
		_, err := screen.WriteAt(fill(stripe, n), int64(n%stepsInALap*size))
		return err
	}, nil
}

// newVideoMemoryStep draws straight into the card's memory, for a kernel that has no driver for it.
func newVideoMemoryStep(size int) (func(n int) error, error) {
	const displayClass = "0x038000\n"
	devices, _ := filepath.Glob("/sys/bus/pci/devices/*")
	card := slices.IndexFunc(devices, func(device string) bool {
		class, _ := os.ReadFile(device + "/class")
		return string(class) == displayClass
	})
	if card < 0 {
		return nil, errors.New("the guest has no display")
	}
	file, err := os.OpenFile(devices[card]+"/resource0", os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	frame, err := syscall.Mmap(int(file.Fd()), 0, stepsInALap*size, syscall.PROT_WRITE, syscall.MAP_SHARED)
	if err != nil {
		return nil, err
	}
	return func(n int) error { //nolint:unparam // every step has this type
		fill(frame[n%stepsInALap*size:][:size], n)
		return nil
	}, nil
}

// newStreamStep takes in what the host sends. It checks nothing, since a restore cuts the stream anywhere.
func newStreamStep() (func(n int) error, error) {
	if err := syscall.Mkfifo(streamPipe, 0o600); err != nil {
		return nil, err
	}
	// As a writer too, the probe sees no end of the file between two streams.
	pipe, err := os.OpenFile(streamPipe, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	buffer := make([]byte, 32<<10)
	return func(int) error {
		_, err := io.ReadFull(pipe, buffer)
		return err
	}, nil
}
