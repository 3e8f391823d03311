package qemu

import (
	"context"
	"fmt"
	"net"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func (m *machine) requireScreen() error {
	if m.screenDump != nil {
		return nil
	}
	return errdefs.New(api.CodeUnsupported, "the VM has no display").
		WithHint("Give it one with `mirage set NAME --display 1280x800` (vm_configure), " +
			"then restart it.")
}

func (m *machine) DialScreen(ctx context.Context) (net.Conn, string, error) {
	if err := m.requireScreen(); err != nil {
		return nil, "", err
	}
	m.screenMu.Lock()
	defer m.screenMu.Unlock()
	const socket = "screen"
	conn, err := m.monitor.connect(ctx, socket)
	if err != nil {
		return nil, "", err
	}
	client := struct {
		Protocol string `json:"protocol"`
		Socket   string `json:"fdname"`
	}{Protocol: "vnc", Socket: socket}
	if err := m.monitor.run(ctx, "add_client", client); err != nil {
		_ = conn.Close()
		return nil, "", err
	}
	return conn, "", nil
}

// Screenshot exists because QEMU's VNC server lets a new client wait 30 ms for
// its first frame.
func (m *machine) Screenshot(ctx context.Context) ([]byte, error) {
	if err := m.requireScreen(); err != nil {
		return nil, err
	}
	m.screenMu.Lock()
	defer m.screenMu.Unlock()
	destination := struct {
		File string `json:"filename"`
	}{File: fmt.Sprintf("/proc/self/fd/%d", fdScreenDump)}
	// This is not cut short, or QEMU could still be writing when the next call reads the file.
	if err := m.monitor.run(context.WithoutCancel(ctx), "screendump", destination); err != nil {
		return nil, err
	}
	info, err := m.screenDump.Stat()
	if err != nil {
		return nil, err
	}
	ppm := make([]byte, info.Size())
	if _, err := m.screenDump.ReadAt(ppm, 0); err != nil {
		return nil, err
	}
	return ppm, m.screenDump.Truncate(0)
}
