package qemu

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/supervisor/hypervisor"
)

// errNoDirectSave is wrapped by each failure of a direct save that a migration may not have.
var errNoDirectSave = errors.New("QEMU's memory cannot be read directly")

func noDirectSave(reason error) error { return fmt.Errorf("%w: %w", errNoDirectSave, reason) }

// saveDirectly saves a paused machine without a migration. It reads the RAM out of the QEMU process,
// and asks QEMU only for the state of the devices. What it writes is a stream like the one from split.
func (m *machine) saveDirectly(ctx context.Context, state io.Writer, to hypervisor.SaveTarget) error {
	memory, err := m.openMemory(ctx, to)
	if err != nil {
		return noDirectSave(err)
	}
	defer memory.close()

	stream := streamWriter{out: bufio.NewWriterSize(state, 128<<10)}
	stream.header(memory.machineType, memory.blocks)
	devices, err := m.saveDevicesAfter(ctx, func() error {
		if err := to.RAM.Copy(ctx, memory.main()); err != nil {
			return err
		}
		return writeOtherBlocks(&stream, memory)
	})
	if err != nil {
		return noDirectSave(err)
	}
	stream.endSection()
	_, _ = stream.out.Write(devices)
	return stream.out.Flush()
}

// writeOtherBlocks puts the firmware, the ROMs and the display's memory in the stream.
func writeOtherBlocks(stream *streamWriter, memory *processMemory) error {
	buffer := make([]byte, 64*pageSize)
	for _, block := range memory.blocks {
		if block.name == mainRAM {
			continue
		}
		for offset := int64(0); offset < int64(block.used); {
			piece := buffer[:min(int64(len(buffer)), int64(block.used)-offset)]
			if err := memory.of(block).Read(offset, piece); err != nil {
				return err
			}
			for page := range slices.Chunk(piece, pageSize) {
				// The stream reports a failure to write when it is flushed.
				_ = stream.page(block.name, offset, page)
				offset += pageSize
			}
		}
	}
	return nil
}

// saveDevicesAfter calls readRAM, and returns the sections of a stream that hold the devices' state
// at that same instant.
//
// A pause is not enough for that. It stops the processors, but a serial port still moves data in and
// out of the guest's RAM. So QEMU is made to write the state to a pipe that is too small for it.
// It blocks there with its global lock held, and nothing in it moves until the pipe is read.
func (m *machine) saveDevicesAfter(ctx context.Context, readRAM func() error) ([]byte, error) {
	capacity, err := shrinkPipe(m.deviceStates)
	if err != nil {
		return nil, err
	}
	if err := m.deviceStates.SetReadDeadline(time.Time{}); err != nil {
		return nil, err
	}
	answer := make(chan error, 1)
	go func() {
		// Despite its name, this command needs no Xen. With live, it would give up the disks.
		arguments := struct {
			File string `json:"filename"`
			Live bool   `json:"live"`
		}{File: fmt.Sprintf("/proc/self/fd/%d", fdDeviceStates)}
		err := m.monitor.run(context.WithoutCancel(ctx), "xen-save-devices-state", arguments)
		// QEMU keeps the pipe open for the next save, so its answer stands in for the end of the file.
		_ = m.deviceStates.SetReadDeadline(time.Now())
		answer <- err
	}()

	ramErr := awaitData(m.deviceStates)
	if ramErr == nil {
		ramErr = readRAM()
	}
	// Whatever has failed, QEMU must be let go.
	state, stateErr := readUntilDeadline(m.deviceStates)
	if err := <-answer; err != nil {
		return nil, err
	}
	if err := errors.Join(ramErr, stateErr); err != nil {
		return nil, err
	}
	if len(state) <= capacity {
		return nil, errors.New("the devices' state fitted the pipe, so QEMU did not stand still")
	}
	devices, hasHeader := bytes.CutPrefix(state, []byte("QEVM\x00\x00\x00\x03"))
	if !hasHeader || devices[0] != tagFullSection {
		return nil, errors.New("the devices' state has an unknown format")
	}
	return devices, nil
}

// readUntilDeadline reads a pipe until its deadline passes, and then what is left in it.
func readUntilDeadline(pipe *os.File) ([]byte, error) {
	data, err := io.ReadAll(pipe)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return data, err
	}
	rest, err := readPending(pipe)
	return append(data, rest...), err
}
