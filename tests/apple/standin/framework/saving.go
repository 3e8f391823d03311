//go:build linux

package framework

import (
	"net"
	"os"
	"sync/atomic"
	"syscall"
)

// This file has what a save and a restore do besides keeping the memory.

// LateWrite is what a save puts in a machine's files under Settings.SaveWrites.
const LateWrite = "written during the save"

// flushDuringSave stands for the writes that are still under way when a machine pauses.
func (m *Machine) flushDuringSave() {
	if !Current().Settings().SaveWrites {
		return
	}
	for _, path := range []string{m.config.Devices["storage"][0].Path, m.config.Platform.Storage} {
		file, err := os.OpenFile(path, os.O_WRONLY, 0)
		must(err)
		_, err = file.WriteAt([]byte(LateWrite), 0)
		must(err)
		must(file.Close())
	}
}

// unsteadyVsock is the state behind Settings.UnsteadyVsock.
type unsteadyVsock struct {
	saves atomic.Int64
	// justRestored is set until the first connection after a restore.
	justRestored atomic.Bool
	// unanswered is the guest's end of that connection, which stays open.
	unanswered net.Conn
}

// connect opens the first connection after a restore, and never answers on it. Any other
// works until the next save.
func (v *unsteadyVsock) connect(guest *qemu, port uint32) (net.Conn, error) {
	if v.justRestored.Swap(false) {
		host, unanswered := socketPair()
		v.unanswered = unanswered
		return host, nil
	}
	conn, err := guest.connect(port)
	if err != nil {
		return nil, err
	}
	return &connUntilSave{Conn: conn, vsock: v, saves: v.saves.Load()}, nil
}

// connUntilSave shows that a save has broken it only at the next write.
type connUntilSave struct {
	net.Conn
	vsock *unsteadyVsock
	saves int64
}

func (c *connUntilSave) Write(p []byte) (int, error) {
	if c.vsock.saves.Load() != c.saves && Current().Settings().UnsteadyVsock {
		_ = c.Close()
		return 0, syscall.EPIPE
	}
	return c.Conn.Write(p)
}
