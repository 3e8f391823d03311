//go:build bench

package bench

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

type commandResult struct {
	ExitCode int `json:"exit_code"`
	Start    string
}

// TestCore takes each sample of Mirage next to one of its baseline, so that a
// change in the host's load moves both.
func TestCore(t *testing.T) {
	h := rig.New(t)
	bare := newBareGuest(t, h)
	bare.save()

	var b, cold, r, warm samples
	for range 7 {
		b = append(b, bare.cold())
		cold = append(cold, timed(func() { h.Run("run", "--cold", "--", "true") }))
		h.AwaitQuiet()
	}
	for range 21 {
		guest, took := bare.restore()
		guest.end()
		r = append(r, took)
		warm = append(warm, timed(func() { h.Run("run", "--", "true") }))
		h.AwaitQuiet() // an exiting QEMU would slow the next baseline
	}
	report(t, row{Measure: "B: bare QEMU, cold start to first command", Figure: b.String()})
	report(t, row{Measure: "R: bare QEMU, restore to first command", Figure: r.String()})

	t.Run("exec", func(t *testing.T) { benchExec(t, h.In(t), bare) })
	within(t, "`mirage run --cold -- true`", cold, "B", b, 1.3, "1.3 B")
	within(t, "`mirage run -- true`, warm, whole process", warm, "R", r, 1.35, "1.35 R")
	within(t, "The same, against a cold run", warm, "cold", cold, 0.25, "cold/4")
	t.Run("cli", func(t *testing.T) { benchLooseSpare(t, h.In(t), r) })
	t.Run("spare", func(t *testing.T) { benchSpare(t, h.In(t), bare) })
	t.Run("clone", func(t *testing.T) { benchClone(t, h.In(t), b) })
	t.Run("forks", func(t *testing.T) { benchForks(t, h.In(t), b) })
	t.Run("list", func(t *testing.T) {
		h := rig.New(t) // so many VMs would slow the other measurements
		h.Run("clone", "default", "many", "--count", "1000")
		within(t, "`mirage ls` with 1,000 stopped VMs", sample(11, func() { h.Run("ls") }), "B", b, 0.1, "B/10")
	})
}

func benchExec(t *testing.T, h *rig.Home, bare bareGuest) {
	h.Run("create", "exec", "--start")
	defer h.Run("rm", "--force", "--purge", "exec")
	server := h.MCP(t.TempDir())
	guest, _ := bare.restore()
	defer guest.end()
	var e, exec samples
	for range 201 {
		e = append(e, timed(guest.command))
		exec = append(exec, timed(func() {
			rig.Call[commandResult](server, "vm_exec", `{"name":"exec","command":"true"}`)
		}))
	}
	report(t, row{Measure: "E: bare QEMU, one command in a running guest", Figure: e.String()})
	within(t, "`vm_exec` of `true` over MCP", exec, "E", e, 1.3, "1.3 E")
}

func benchSpare(t *testing.T, h *rig.Home, bare bareGuest) {
	server := h.MCP(t.TempDir())
	defer h.AwaitQuiet()
	defer server.Close()
	run := func() commandResult { return rig.Call[commandResult](server, "vm_run", `{"command":"true"}`) }
	// An agent thinks, and the spare is refilled. That would slow the baseline too.
	think := func() { time.Sleep(time.Second) }

	run() // the first run leaves the first spare
	var b, runs samples
	for range 7 {
		think()
		b = append(b, bare.cold())
		for range 3 {
			think()
			var result commandResult
			runs = append(runs, timed(func() { result = run() }))
			if result.Start != "spare" {
				t.Fatalf("a later run started %s", result.Start)
			}
		}
	}
	within(t, "`vm_run` of `true` over MCP, with a spare", runs, "B", b, 1.0/100, "B/100")
}

func benchLooseSpare(t *testing.T, h *rig.Home, r samples) {
	h.Configure("[spares]\ncli = true\n")
	defer h.Configure("")
	defer h.Run("prune", "--all")
	h.Run("run", "--", "true")
	var runs samples
	for range 11 {
		time.Sleep(time.Second)
		runs = append(runs, timed(func() { h.Run("run", "--", "true") }))
	}
	report(t, row{
		Measure:  "`mirage run -- true` with `spares.cli`",
		Figure:   runs.String(),
		Baseline: "R = " + milliseconds(r.median()),
	})
}

func benchClone(t *testing.T, h *rig.Home, b samples) {
	for _, mb := range []int{50, 500} {
		h.Run("create", "data", "--start")
		h.Sh("data", fmt.Sprintf("yes | head -c %dm > /data", mb))
		h.Run("stop", "data")
		names := []string{"rm", "--purge", "data"}
		clones := sample(21, func() {
			names = append(names, "copy-"+strconv.Itoa(len(names)))
			h.Run("clone", "data", names[len(names)-1])
		})
		h.Run(names...)
		within(t, fmt.Sprintf("`mirage clone` of a stopped VM with %d MiB of data", mb), clones, "B", b, 1.0/40, "B/40")
	}
}

func benchForks(t *testing.T, h *rig.Home, b samples) {
	h.Run("create", "source", "--start")
	var pauses samples
	for range 11 {
		snapshot := rig.JSON[struct {
			PauseMS float64 `json:"pause_ms"`
		}](h, "snapshot", "source")
		pauses = append(pauses, time.Duration(snapshot.PauseMS*float64(time.Millisecond)))
	}
	within(t, "Pause of the source during a snapshot (idle, 512 MiB)", pauses, "B", b, 0.1, "B/10")

	const forks = 50
	h.Run("stop", "source")
	h.Run("clone", "source@snap-1", "fork", "--count", strconv.Itoa(forks), "--start")
	time.Sleep(10 * time.Second)
	const window = 20 * time.Second
	_, before := footprint(t, h)
	time.Sleep(window)
	pssKB, after := footprint(t, h)
	each, cores := float64(pssKB)/1024/forks, float64(after-before)/float64(window)
	report(t, row{
		Measure: "Memory of each of 50 idle forks, with its supervisor (PSS)",
		Figure:  fmt.Sprintf("%.1f MiB", each),
		Target:  "≤ 50 MiB",
		Met:     each <= 50,
	})
	report(t, row{
		Measure: "CPU of the 50 together",
		Figure:  fmt.Sprintf("%.3f cores", cores),
		Target:  "< 0.1",
		Met:     cores < 0.1,
	})
	h.Run(append([]string{"rm", "--force", "--purge"}, strings.Fields(h.Run("ls", "-q"))...)...)
}

// footprint adds up the memory and the processor time of a home's processes.
func footprint(t *testing.T, h *rig.Home) (pssKB int, cpu time.Duration) {
	for _, p := range h.Processes() {
		rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", p.PID))
		rig.Must(t, err)
		_, rest, _ := strings.Cut(string(rollup), "Pss:")
		var kb int
		_, err = fmt.Sscan(rest, &kb)
		rig.Must(t, err)
		pssKB += kb

		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", p.PID))
		for _, thread := range threads {
			stat, _ := os.ReadFile(thread) // a thread may have ended
			var running time.Duration
			_, _ = fmt.Sscan(string(stat), &running)
			cpu += running
		}
	}
	return pssKB, cpu
}
