package core_test

import (
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

func TestKilledProcesses(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	createBooted(h)

	t.Run("a VM outlives its front", func(t *testing.T) {
		h := h.In(t)
		server := h.MCP(t.TempDir())
		rig.Call[rig.VM](server, "vm_create", `{"name":"kept","start":true}`)
		kill(t, server.Process.Pid)
		server.Close()
		rig.Equal(t, "output", h.Sh("kept", "hostname"), "kept")
		h.Run("rm", "--force", "kept")
	})
	t.Run("a supervisor takes its hypervisor along, and no other process", func(t *testing.T) {
		h := h.In(t)
		forkBooted(t, h, "box")
		h.Sh("box", "echo synced > /file; sync")
		info := h.Info("box")
		cmd, _, stderr := begin(t, h, "exec", "box", "--", "echo; sleep 600")
		kill(t, info.SupervisorPID)
		_ = cmd.Wait()
		rig.Contains(t, stderr.String(), "box is crashed")
		h.AwaitQuiet()

		// The record now names a process that is none of Mirage's.
		stranger := exec.CommandContext(t.Context(), "sleep", "600")
		rig.Must(t, stranger.Start())
		editRecord(t, info, `"pid": \d+`, `"pid": `+strconv.Itoa(stranger.Process.Pid))

		rig.Contains(t, awaitState(t, h, "box", "crashed").Reason, "supervisor was killed")
		rig.Contains(t, h.Run("logs", "box"), `"msg":"ready"`)
		h.Run("restart", "--force", "box")
		rig.Equal(t, "data", h.Sh("box", "cat /file"), "synced")
		rig.Must(t, stranger.Process.Signal(syscall.SIGUSR1))
		rig.Equal(t, "what ended the stranger", stranger.Wait().Error(), "signal: user defined signal 1")
	})
	t.Run("a hypervisor's death is the reason given", func(t *testing.T) {
		h := h.In(t)
		forkBooted(t, h, "victim")
		cmd, _, stderr := begin(t, h, "exec", "victim", "--", "echo; sleep 600")
		kill(t, hypervisorOf(t, h, "victim"))
		_ = cmd.Wait()
		rig.Equal(t, "status", cmd.ProcessState.ExitCode(), 125)
		rig.Contains(t, stderr.String(), "killed")
		rig.Contains(t, awaitState(t, h, "victim", "crashed").Reason, "killed")
		h.AwaitQuiet()
	})
	t.Run("a terminated supervisor shuts its guest down", func(t *testing.T) {
		h := h.In(t)
		forkBooted(t, h, "gentle")
		rig.Must(t, syscall.Kill(h.Info("gentle").SupervisorPID, syscall.SIGTERM))
		h.AwaitQuiet()
		rig.Equal(t, "state", h.Info("gentle").State, "stopped")
	})
	t.Run("the clock is put right after the host has slept", func(t *testing.T) {
		h := h.In(t)
		forkBooted(t, h, "sleeper")
		h.Sh("sleeper", "date -s 2001-01-01")
		thaw := rig.Freeze(t, h.Info("sleeper").SupervisorPID)
		time.Sleep(4 * time.Second)
		thaw()
		rig.Eventually(t, "the year is right", func() bool { return h.Sh("sleeper", "date +%Y") != "2001" })
	})
}

func TestMisbehavingGuests(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	createBooted(h)
	guest := func(name string, test func(t *testing.T, h *rig.Home)) {
		t.Run(name, func(t *testing.T) {
			h := h.In(t)
			forkBooted(t, h, "guest")
			test(t, h)
		})
	}
	guest("powers off", func(t *testing.T, h *rig.Home) {
		h.Try("exec", "guest", "--", "poweroff")
		rig.Contains(t, awaitState(t, h, "guest", "stopped").Reason, "powered itself off")
	})
	guest("reboots", func(t *testing.T, h *rig.Home) {
		h.Sh("guest", "touch /run/old-boot")
		h.Try("exec", "guest", "--", "reboot")
		rig.Eventually(t, "it is back", func() bool {
			return h.Try("exec", "guest", "--", "test ! -e /run/old-boot").Code == 0
		})
		rig.Equal(t, "host name", h.Sh("guest", "hostname"), "guest")
	})
	guest("panics", func(t *testing.T, h *rig.Home) {
		refusal := h.Refused("wrong_state", "exec", "guest", "--", "echo c > /proc/sysrq-trigger")
		rig.Contains(t, refusal, "kernel panicked")
		rig.Contains(t, awaitState(t, h, "guest", "crashed").Reason, "sysrq")
		rig.Contains(t, h.Run("logs", "guest", "--source", "console"), "Kernel panic")
	})
	guest("only talks of a panic", func(t *testing.T, h *rig.Home) {
		output := h.Sh("guest", "echo 'Kernel panic - not syncing: no' > /dev/console; sleep 4; echo alive")
		rig.Equal(t, "output", output, "alive")
	})
	guest("fills its disk", func(t *testing.T, h *rig.Home) {
		result := h.Try("exec", "guest", "--", `for size in 1G 64M 1M 4K; do
				while fallocate -l $size /fill.$((i += 1)) 2>/dev/null; do :; done
			done
			yes > /more`)
		rig.Contains(t, result.Stderr, "No space left")
		rig.Equal(t, "output", h.Sh("guest", "rm /fill.*; echo ok"), "ok")
	})
	guest("fills its memory", func(t *testing.T, h *rig.Home) {
		result := h.Try("exec", "guest", "--", `mount -o remount,size=2G /dev/shm
			head -c 300m /dev/zero > /dev/shm/ballast
			exec dd if=/dev/zero of=/dev/null bs=300M count=1`)
		rig.Equal(t, "status", result.Code, 137)
		rig.Contains(t, result.Stderr, "ran out of its 512 MiB", "--memory")
		rig.Equal(t, "output", h.Sh("guest", "echo ok"), "ok")
	})
	guest("cannot boot", func(t *testing.T, h *rig.Home) {
		h.Sh("guest", "echo 1 > /proc/sys/kernel/sysrq; echo u > /proc/sysrq-trigger; sleep 1; "+
			"dd if=/dev/zero of=/dev/vda bs=4k count=1 conv=fsync")
		h.Run("stop", "--force", "guest")
		rig.Contains(t, h.Refused("boot_failed", "start", "guest"), "The end of its console", "/dev/vda")
		rig.Equal(t, "state", h.Info("guest").State, "crashed")
		if output := h.Run("doctor"); !strings.Contains(output, "guest is crashed") {
			t.Errorf("doctor missed it:\n%s", output)
		}
	})
}
