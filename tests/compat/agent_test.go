package compat_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// agentSum has the guest hash the program of the agent that runs this command.
const agentSum = "sha256sum < /proc/$PPID/exe"

func currentAgentSum(t *testing.T) string {
	t.Helper()
	sum, err := run(t.Context(), "sh", "-c", `sha256sum < "$0"`, rig.Bin(t, "mirage-guest"))
	rig.Must(t, err)
	return strings.TrimSpace(sum)
}

// wantAgent checks the agent that runs, and what `info` says of it.
func wantAgent(t *testing.T, h *rig.Home, name string, current bool) {
	t.Helper()
	rig.Equal(t, name+" has the current agent", h.Sh(name, agentSum) == currentAgentSum(t), current)
	info := rig.JSON[struct {
		Notices []string
		Guest   struct {
			OlderAgent bool `json:"older_agent"`
		}
	}](h, "info", name)
	rig.Equal(t, "info says that "+name+" has an older agent", info.Guest.OlderAgent, !current)
	rig.Equal(t, "it has a notice on its agent", strings.Contains(strings.Join(info.Notices, " "), "agent"), !current)
}

func TestEveryBootBringsTheCurrentAgent(t *testing.T) {
	old, h := releases[0].homes(t)
	old.Run("create", "box", "--memory", "256M", "--start")
	old.Run("snapshot", "box", "warm")
	old.Run("clone", "box", "deleted")
	old.Run("stop", "deleted")
	old.Run("snapshot", "deleted", "cold")
	old.Run("rm", "deleted")
	kernel := rig.Glob(t, filepath.Join(h.Info("box").Dir, "*.kernel"))
	// None of this may need a download.
	h.Configure(`mirror = "http://127.0.0.1:1"`)
	h.Env = append(h.Env, "MIRAGE_CACHE="+t.TempDir())

	wantAgent(t, h, "box", false)
	h.Sh("box", "echo a b > /f")
	h.Refused("unsupported", "file", "edit", "box", "/f", "a", "1", "b", "2")
	h.Run("file", "edit", "box", "/f", "b", "c")
	rig.Equal(t, "an older agent makes one edit, and none of several", h.Sh("box", "cat /f"), "a c")
	rig.Contains(t, h.Refused("unsupported", "run", "box", "--workspace", t.TempDir(), "--", "true"), "estart")
	rig.Equal(t, "another shell", h.Run("exec", "box", "--shell", "ash", "--", "echo $0"), "ash\n")
	rig.Contains(t, h.Refused("unsupported", "exec", "box", "-w", "~", "pwd"), "older agent", "whole path")
	h.Run("restart", "box")
	wantAgent(t, h, "box", true)
	rig.Equal(t, "the kernel", rig.Glob(t, filepath.Join(h.Info("box").Dir, "*.kernel"))[0], kernel[0])
	rig.Equal(t, "initramfs files", len(rig.Glob(t, filepath.Join(h.Info("box").Dir, "*.initrd"))), 1)

	h.Run("revert", "box", "warm", "--purge")
	wantAgent(t, h, "box", false)
	h.Run("clone", "box@warm", "larger", "--memory", "320M", "--start")
	wantAgent(t, h, "larger", true)

	h.Run("recover", "deleted")
	rig.Equal(t, "a run of an old snapshot", h.Run("run", "deleted@cold", "--", agentSum), currentAgentSum(t)+"\n")
	rig.Equal(t, "a run of an old image", h.Run("run", "--cold", "default", "--", agentSum), currentAgentSum(t)+"\n")
}

func TestASystemOfItsOwnGetsTheCurrentAgentAtItsBoot(t *testing.T) {
	old, h := releases[0].homes(t)
	old.Run("create", "own", "--disk", rig.DebianDisk(t), "--no-agent", "--cpus", "1", "--memory", "512M")
	old.Run("prep", "own")

	h.Run("start", "own")
	wantAgent(t, h, "own", true)
	rig.Equal(t, "the agent on its disk", h.Sh("own", "sha256sum < /usr/bin/mirage-guest"), currentAgentSum(t))
	rig.Contains(t, h.Run("logs", "own"), "giving way to a newer one")
}

func TestAnAgentThatCannotBePutIntoANewVMIsAnError(t *testing.T) {
	old, h := releases[0].homes(t)
	old.Run("create", "first")
	h.Configure(`mirror = "http://127.0.0.1:1"`)
	h.Env = append(h.Env, "MIRAGE_CACHE="+t.TempDir())
	initrd := rig.Glob(t, h.Path("boot", "*", "*.initrd"))[0]
	rig.Must(t, os.Remove(initrd)) // it is a hard link into the cache that all tests share
	writeFile(t, "", initrd, "damaged")

	rig.Contains(t, h.Try("create", "second").Stderr, "the current agent cannot be put into a new VM")
	rig.Equal(t, "VMs", len(h.VMs()), 1)
}

func TestOlderProgramsEraseNoNewerField(t *testing.T) {
	old, h := releases[0].homes(t)
	old.Run("create", "box", "--memory", "256M", "--start")
	record := filepath.Join(h.Info("box").Dir, "vm.json")

	// A change that needs no newer field works under the release's supervisor.
	h.Run("set", "box", "--net", "none", "--idle", "1h")
	folder := t.TempDir()
	refusal := h.Refused("wrong_state", "set", "box", "--mount", folder+":/work", "--writable", ".envrc")
	rig.Contains(t, refusal, "older Mirage")
	h.Run("suspend", "box")
	h.Run("set", "box", "--mount", folder+":/work", "--writable", ".envrc")

	before := readFile(t, record)
	rig.Contains(t, before, `"writable": [`)
	rig.Contains(t, old.Refused("unsupported", "set", "box", "--cpus", "1"), "newer Mirage")
	old.Refused("unsupported", "start", "box")
	rig.Equal(t, "the record", readFile(t, record), before)
}

func TestAnOlderFrontTakesNoSnapshotThatWouldLackItsMemory(t *testing.T) {
	old, h := releases[0].homes(t)
	old.Run("create", "box", "--memory", "256M")
	h.Run("start", "box")
	rig.Contains(t, old.Refused("unsupported", "snapshot", "box", "lost"), "Restart the MCP server")
	// The name is still free.
	h.Run("snapshot", "box", "lost")
}
