//go:build bench

package bench

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestFiles(t *testing.T) {
	h := rig.New(t)
	h.Run("create", "box", "--start")
	t.Run("large", func(t *testing.T) { benchLargeCopy(t, h.In(t)) })
	t.Run("small", func(t *testing.T) { benchSmallFiles(t, h.In(t)) })
}

// rate returns the MiB a second at which do moves mb.
func rate(mb int, do func()) float64 { return float64(mb) / timed(do).Seconds() }

// channelRates measures bare QEMU's serial port, with no protocol and no disk.
func channelRates(t *testing.T, h *rig.Home) (in, out float64) {
	const mb = 256 // as in bareinit
	guest := newBareGuest(t, h).start("memory-backend-ram")
	defer guest.end()
	guest.await()
	measure := func(order string, transfer func([]byte) (int, error)) float64 {
		chunk := make([]byte, 1<<20)
		return rate(mb, func() {
			_, err := guest.port.WriteString(order)
			for i := 0; i < mb && err == nil; i++ {
				_, err = transfer(chunk)
			}
			rig.Must(t, err)
			guest.await()
		})
	}
	in = measure("<", guest.port.Write)
	out = measure(">", func(chunk []byte) (int, error) { return io.ReadFull(guest.port, chunk) })
	return in, out
}

func benchLargeCopy(t *testing.T, h *rig.Home) {
	const mb = 1024
	path := filepath.Join(t.TempDir(), "large")
	file, err := os.Create(path)
	rig.Must(t, err)
	_, err = io.CopyN(file, rand.NewChaCha8([32]byte{}), mb<<20)
	rig.Must(t, err)
	rig.Must(t, file.Close())

	channelIn, channelOut := channelRates(t, h)
	diskWrite := rate(mb, func() { h.Sh("box", "dd if=/dev/zero of=/zeros bs=1M count=1024") })
	diskRead := rate(mb, func() { h.Sh("box", "dd if=/zeros of=/dev/null bs=1M") })
	h.Sh("box", "rm /zeros && sync")

	var frontKB int64
	measure := func(way, from, to string, channel, disk float64) {
		cp := h.Command("cp", from, to)
		got := rate(mb, func() { rig.Must(t, cp.Run()) })
		goal := min(channel, disk) / 2
		frontKB = max(frontKB, cp.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
		report(t, row{
			Measure:  "`mirage cp` of 1 GiB " + way,
			Figure:   fmt.Sprintf("%.0f MiB/s", got),
			Baseline: fmt.Sprintf("bare channel = %.0f MiB/s, guest disk = %.0f MiB/s", channel, disk),
			Target:   fmt.Sprintf("≥ half the lower = %.0f MiB/s", goal),
			Met:      got >= goal,
		})
	}
	measure("into a guest", path, "box:/large", channelIn, diskWrite)
	rig.Must(t, os.Remove(path))
	h.Sh("box", "sync")
	measure("out of a guest", "box:/large", path, channelOut, diskRead)
	h.Sh("box", "rm /large && sync")

	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", h.Info("box").SupervisorPID))
	rig.Must(t, err)
	_, peak, _ := strings.Cut(string(status), "VmHWM:")
	supervisorKB, err := strconv.ParseInt(strings.Fields(peak)[0], 10, 64)
	rig.Must(t, err)
	report(t, row{
		Measure: "Peak resident memory in those copies",
		Figure:  fmt.Sprintf("mirage %d MiB, supervisor %d MiB", frontKB>>10, supervisorKB>>10),
		Target:  "< 100 MiB each",
		Met:     max(frontKB, supervisorKB) < 100<<10,
	})
}

func benchSmallFiles(t *testing.T, h *rig.Home) {
	top := t.TempDir()
	for i := range 20_000 {
		dir := filepath.Join(top, strconv.Itoa(i/100))
		rig.Must(t, os.MkdirAll(dir, 0o755))
		rig.Must(t, os.WriteFile(filepath.Join(dir, strconv.Itoa(i)), []byte(strings.Repeat("x", 100+i%2000)), 0o644))
	}
	var piped, copied samples
	for i := range 3 {
		h.Sh("box", fmt.Sprintf("mkdir /piped%d && sync", i))
		pipeline := exec.CommandContext(t.Context(), "sh", "-c", `tar c -C "$1" . | "$2" exec box -i -- tar x -C "$3"`,
			"sh", top, rig.Bin(t, "mirage"), fmt.Sprint("/piped", i))
		pipeline.Env = h.Environ()
		piped = append(piped, timed(func() { rig.Must(t, pipeline.Run()) }))
		h.Sh("box", "sync")
		copied = append(copied, timed(func() { h.Run("cp", top, fmt.Sprint("box:/copied", i)) }))
	}
	within(t, "`mirage cp` of 20,000 small files into a guest", copied,
		"tar piped through `exec -i`", piped, 1.5, "1.5 times that")
}
