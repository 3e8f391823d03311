package core_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

type runResult struct {
	Name, Start, Accelerator, Stdout, Job string
	ExitCode                              int `json:"exit_code"`
	Notices                               []string
}

func checkEightFirstRunsBootOneTemplate(t *testing.T, h *rig.Home) {
	results := make([]rig.Result, 8)
	var runs sync.WaitGroup
	for i := range results {
		runs.Go(func() { results[i] = h.Try("run", "--", "uname", "-s") })
	}
	runs.Wait()
	boots := 0
	for _, result := range results {
		rig.Equal(t, "output beside "+result.Stderr, result.Stdout, "Linux\n")
		boots += strings.Count(result.Stderr, "Booting default once")
	}
	rig.Equal(t, "boots", boots, 1)
	h.AssertEmpty()
}

func TestRun(t *testing.T) {
	t.Parallel()
	h := rig.New(t)

	// This needs a home that has never run anything, and leaves the template that the rest use.
	checkEightFirstRunsBootOneTemplate(t, h)

	t.Run("exits as the command does", func(t *testing.T) {
		h := h.In(t)
		result := h.Try("run", "--", "echo out; echo err >&2; exit 7")
		rig.Equal(t, "status", result.Code, 7)
		rig.Equal(t, "stdout", result.Stdout, "out\n")
		rig.Contains(t, result.Stderr, "err\n")
		rig.Equal(t, "it warns of emulation that was asked for", strings.Contains(result.Stderr, "emulated"), false)
		rig.Equal(t, "a time-out", h.Try("run", "--timeout", "0.2", "--", "sleep 600").Code, 124)
		rig.Equal(t, "Mirage's own failure", h.Try("run", "dafault", "--", "true").Code, 125)
		rig.Equal(t, "a bad flag", h.Try("run", "--memory", "lots", "--", "true").Code, 125)
		h.AssertEmpty()
	})
	t.Run("shows nothing of the run before", func(t *testing.T) {
		h := h.In(t)
		first := rig.JSON[runResult](h, "run", "--", "touch /mark /run/mark; sync; cat /etc/machine-id")
		second := rig.JSON[runResult](h, "run", "--", "test ! -e /mark -a ! -e /run/mark && cat /etc/machine-id")
		rig.Equal(t, "start", second.Start, "warm")
		rig.Equal(t, "accelerator", second.Accelerator, rig.Accelerator())
		if len(first.Stdout) != 33 || first.Stdout == second.Stdout {
			t.Errorf("machine ids %q and %q", first.Stdout, second.Stdout)
		}
		rig.Equal(t, "start with --cold", rig.JSON[runResult](h, "run", "--cold", "--", "true").Start, "cold")
	})
	t.Run("leaves its log for a bounded time", func(t *testing.T) {
		h := h.In(t)
		name := rig.JSON[runResult](h, "run", "--", "true").Name
		rig.Contains(t, h.Run("logs", name, "--follow"), `"msg":"ready"`, `"msg":"ended"`)
		dirs, _ := filepath.Glob(h.Path("logs", name+".*"))
		rig.Must(t, os.Chtimes(dirs[0], longAgo, longAgo))
		h.Run("prune")
		h.Refused("not_found", "logs", name)
	})
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run("destroys its VM when the caller is "+signal.String(), func(t *testing.T) {
			h := h.In(t)
			cmd, name, _ := begin(t, h, "run", "--", "hostname; sleep 600")
			rig.Equal(t, "state", h.Info(name).State, "running")
			rig.Must(t, cmd.Process.Signal(signal))
			_ = cmd.Wait()
			if signal == syscall.SIGINT {
				rig.Equal(t, "status", cmd.ProcessState.ExitCode(), 130)
			}
			h.AssertEmpty()
		})
	}
	t.Run("says so when its supervisor is killed", func(t *testing.T) {
		h := h.In(t)
		cmd, name, stderr := begin(t, h, "run", "--", "hostname; sleep 600")
		kill(t, h.Info(name).SupervisorPID)
		_ = cmd.Wait()
		rig.Equal(t, "status", cmd.ProcessState.ExitCode(), 125)
		rig.Contains(t, stderr.String(), "supervisor was killed")
		h.AssertEmpty()
	})
	t.Run("boots cold and says so when its template is damaged", func(t *testing.T) {
		h := h.In(t)
		states, _ := filepath.Glob(h.Path("templates/*/*.state"))
		rig.Must(t, os.Truncate(states[0], 1000))
		result := rig.JSON[runResult](h, "run", "--", "true")
		rig.Equal(t, "start", result.Start, "cold")
		rig.Contains(t, strings.Join(result.Notices, " "), "damaged")
		rig.Equal(t, "start of the next", rig.JSON[runResult](h, "run", "--", "true").Start, "warm")
	})
	t.Run("needs no cache once it has run", func(t *testing.T) {
		h := h.In(t)
		h.Env = []string{"MIRAGE_CACHE=/dev/null/cache"}
		rig.Equal(t, "output", h.Run("run", "--", "echo ok"), "ok\n")
	})
}

func TestMissingQEMUSaysHowToInstallIt(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Env = append(h.Env, "PATH="+t.TempDir())
	rig.Contains(t, h.Refused("missing_dependency", "run", "--", "true"), "qemu-system", "install")
	doctor := h.Try("doctor")
	rig.Equal(t, "doctor's status", doctor.Code, 1)
	rig.Contains(t, doctor.Stdout, "failed", "qemu-system")
}

func TestTemplatesAreEvictedLeastRecentlyUsedFirst(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	boots := func(memory string) bool {
		result := h.Try("run", "--memory", memory, "--", "true")
		rig.Equal(t, "status beside "+result.Stderr, result.Code, 0)
		return strings.Contains(result.Stderr, "Booting")
	}
	boots("256M")
	boots("257M")
	type usage struct {
		Kind         string
		Count, Bytes int
	}
	for _, row := range rig.JSON[struct{ Usage []usage }](h, "df").Usage {
		if row.Kind == "templates" {
			rig.Equal(t, "templates", row.Count, 2)
			h.Run("config", "set", "template_cache", strconv.Itoa(row.Bytes*5/4>>20)+"M")
		}
	}
	rig.Equal(t, "the first boots again", boots("256M"), false)
	rig.Equal(t, "a third boots", boots("258M"), true)
	rig.Equal(t, "templates under the cap", entries(t, h.Path("templates")), 2)
	rig.Equal(t, "the one used last boots again", boots("256M"), false)
}

func TestSpares(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	awaitSpare := func(t *testing.T) {
		t.Helper()
		rig.Eventually(t, "a spare runs", func() bool {
			records, _ := filepath.Glob(h.Path("scratch/*/vm.json"))
			return slices.ContainsFunc(records, func(path string) bool {
				var record struct {
					Role   string
					Status struct{ State string }
				}
				data, _ := os.ReadFile(path) // it may have just gone
				return json.Unmarshal(data, &record) == nil &&
					record.Role == "spare" && record.Status.State == "running"
			})
		})
	}
	t.Run("of an MCP server end with it", func(t *testing.T) {
		h := h.In(t)
		server := h.MCP(t.TempDir())
		rig.Equal(t, "first start", rig.Call[runResult](server, "vm_run", `{"command":"touch /mark"}`).Start, "warm")
		awaitSpare(t)
		rig.Equal(t, "listed VMs", len(h.VMs()), 0)
		second := rig.Call[runResult](server, "vm_run", `{"command":"test ! -e /mark && hostname"}`)
		rig.Equal(t, "second start", second.Start, "spare")
		rig.Equal(t, "its host name", second.Stdout, second.Name+"\n")
		awaitSpare(t)
		kill(t, server.Process.Pid)
		h.AssertEmpty()
	})
	t.Run("of the CLI are opt-in", func(t *testing.T) {
		h := h.In(t)
		h.Run("run", "--", "true")
		h.AssertEmpty()
		h.Run("config", "set", "spares.cli", "true")
		defer h.Run("config", "unset", "spares.cli")
		h.Run("run", "--", "true")
		awaitSpare(t)
		rig.Equal(t, "start", rig.JSON[runResult](h, "run", "--", "true").Start, "spare")
		h.Run("prune", "--all")
		h.AssertEmpty()
	})
}
