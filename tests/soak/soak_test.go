//go:build soak

package soak_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

const atOnce = 8

func TestSoak(t *testing.T) {
	total, err := strconv.Atoi(cmp.Or(os.Getenv("SOAK_RUNS"), "1000"))
	rig.Must(t, err)
	h := rig.New(t)
	h.Configure("run_log_retention = \"0\"\n")
	h.Run("create", "base", "--start")
	h.Run("suspend", "base")
	servers := []*rig.Server{h.MCP(t.TempDir()), h.MCP(t.TempDir())}

	// The first round lets buffers and pools reach their working size.
	load(t, h, servers, 5*atOnce)
	before := measure(t, h)
	load(t, h, servers, total)
	after := measure(t, h)
	t.Logf("%d runs, %d at a time\nbefore: %+v\nafter:  %+v", total, atOnce, before, after)

	if after.Descriptors > before.Descriptors ||
		after.ResidentMB > before.ResidentMB*3/2 ||
		after.DiskMB > before.DiskMB+1 {
		t.Error("something has leaked")
	}
	for _, server := range servers {
		server.Close()
	}
	h.Run("rm", "--purge", "base")
	h.Run("prune")
	h.AssertEmpty()
}

// load does the runs, half by the CLI and half by the servers, while two more
// fronts take VMs through their lives.
func load(t *testing.T, h *rig.Home, servers []*rig.Server, total int) {
	var next atomic.Int64
	var fronts sync.WaitGroup
	for range atOnce {
		fronts.Go(func() {
			for n := int(next.Add(1)); n <= total; n = int(next.Add(1)) {
				line := fmt.Sprintf("test ! -e /mark && touch /mark && echo %d", n)
				var got struct{ Stdout, Stderr string }
				if n%2 == 0 {
					result := h.Try("run", "--", line)
					got.Stdout, got.Stderr = result.Stdout, result.Stderr
				} else {
					result := servers[n/2%len(servers)].Try("vm_run", `{"command":%q}`, line)
					if json.Unmarshal(result.StructuredContent, &got) != nil {
						got.Stderr = result.Text()
					}
				}
				if got.Stdout != fmt.Sprintln(n) {
					t.Errorf("run %d: %+v", n, got)
				}
			}
		})
	}
	for _, name := range []string{"left", "right"} {
		fronts.Go(func() {
			life := "clone base VM --start; exec VM -- true; snapshot VM; pause VM; resume VM; revert VM; " +
				"suspend VM; exec VM -- true; ls; stop VM; rm VM; purge VM"
			for int(next.Load()) <= total {
				for step := range strings.SplitSeq(strings.ReplaceAll(life, "VM", name), ";") {
					if result := h.Try(strings.Fields(step)...); result.Code != 0 {
						t.Errorf("%s: %s", step, result.Stderr)
						return
					}
				}
			}
		})
	}
	fronts.Wait()
}

// level is what the servers and their workers hold, and the disk apart from logs
// and the audit trail, which have limits of their own.
type level struct{ Descriptors, ResidentMB, DiskMB int }

func measure(t *testing.T, h *rig.Home) (l level) {
	// Each server ends up with one spare: a supervisor and a hypervisor.
	rig.Eventually(t, "only servers, workers and spares run", func() bool { return len(h.Processes()) == 8 })
	for _, p := range h.Processes() {
		if p.Program != "mirage" {
			continue
		}
		l.Descriptors += len(rig.Glob(t, fmt.Sprintf("/proc/%d/fd/*", p.PID)))
		statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.PID))
		rig.Must(t, err)
		pages, err := strconv.Atoi(strings.Fields(string(statm))[1])
		rig.Must(t, err)
		l.ResidentMB += pages * os.Getpagesize() >> 20
	}
	h.Run("prune")
	type row struct {
		Kind  string
		Bytes int
	}
	for _, r := range rig.JSON[struct{ Usage []row }](h, "df").Usage {
		if r.Kind != "logs" && r.Kind != "cache" {
			l.DiskMB += r.Bytes >> 20
		}
	}
	return l
}
