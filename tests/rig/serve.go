package rig

import (
	"bufio"
	"io"
	"os"
	"strings"
	"syscall"
)

// Serve starts a server, such as `mirage serve --http 0`, which ends with the test. It returns the
// URL that the server prints.
func (h *Home) Serve(args ...string) string {
	h.t.Helper()
	return h.ServeIn("", args...)
}

// ServeIn is Serve for a server that starts in dir.
func (h *Home) ServeIn(dir string, args ...string) string {
	h.t.Helper()
	cmd := h.Command(args...)
	cmd.Dir = dir
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	stderr, err := cmd.StderrPipe()
	Must(h.t, err)
	Must(h.t, cmd.Start())
	h.t.Cleanup(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		if cmd.Wait() != nil {
			h.t.Errorf("the server ended with %v", cmd.ProcessState)
		}
	})
	var printed []string
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if _, address, listens := strings.Cut(lines.Text(), "listening on "); listens {
			go func() { _, _ = io.Copy(os.Stderr, stderr) }()
			return address
		}
		printed = append(printed, lines.Text())
	}
	h.t.Fatalf("the server did not come up:\n%s", strings.Join(printed, "\n"))
	return ""
}

// ServeE2B starts a server for E2B's SDKs, and returns the variables that lead them to it.
func (h *Home) ServeE2B() (env []string) {
	h.t.Helper()
	key := strings.TrimSpace(h.Run("mcp", "token", "sdk", "--e2b"))
	address := h.Serve("serve", "--http", "0", "--e2b")
	return []string{"E2B_API_KEY=" + key, "E2B_API_URL=" + address, "E2B_SANDBOX_URL=" + address}
}
