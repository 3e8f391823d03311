//go:build bench

package bench

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// TestScreenshot gives the VM's QEMU a second monitor, so that both sides take
// pictures of the very same screen.
func TestScreenshot(t *testing.T) {
	qemu, err := exec.LookPath("qemu-system-x86_64")
	rig.Must(t, err)
	h, dir := rig.New(t), t.TempDir()
	socket := filepath.Join(dir, "monitor")
	wrapper := fmt.Sprintf("#!/bin/sh\nexec '%s' \"$@\" -qmp 'unix:%s,server=on,wait=off'\n", qemu, socket)
	rig.Must(t, os.WriteFile(filepath.Join(dir, filepath.Base(qemu)), []byte(wrapper), 0o700))
	h.Env = append(h.Env, "PATH="+dir+":"+os.Getenv("PATH"))
	server := h.MCP(t.TempDir())

	for _, size := range []string{"1280x800", "1920x1080"} {
		h.Run("create", "desk", "--display", size, "--start")
		h.Run("input", "desk", "type", "dmesg\n", "-o", filepath.Join(dir, "settled.png"))
		bare := attachMonitor(t, socket)
		var dump, tool samples
		for range 41 {
			dump = append(dump, timed(func() {
				bare.monitor("screendump", fmt.Sprintf(`"filename":%q,"format":"png"`, dir+"/dump.png"))
			}))
			tool = append(tool, timed(func() {
				if result := server.Try("vm_screenshot", `{"name":"desk"}`); result.IsError {
					t.Fatal(result.Text())
				}
			}))
		}
		within(t, "`vm_screenshot` over MCP of a full console, "+strings.Replace(size, "x", "×", 1), tool,
			"S, QEMU's `screendump` to PNG", dump, 1, "S")
		h.Run("rm", "--force", "--purge", "desk")
	}
}

func attachMonitor(t *testing.T, socket string) *bareRun {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: socket})
	rig.Must(t, err)
	defer conn.Close()
	file, err := conn.File()
	rig.Must(t, err)
	t.Cleanup(func() { _ = file.Close() })
	run := &bareRun{t: t, qmp: file, replies: bufio.NewReader(file)}
	run.monitor("qmp_capabilities", "")
	return run
}
