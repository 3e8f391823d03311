package core_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

var longAgo = time.Now().AddDate(-1, 0, 0)

// The home and the name are as awkward as they may be.
func TestLifeOfAVM(t *testing.T) {
	t.Parallel()
	dir := t.TempDir() + "/a home, with a comma "
	h := rig.At(t, dir+strings.Repeat("x", 150-len(dir)))
	name := "Long_name." + strings.Repeat("n", 53)

	h.Run("create", name)
	rig.Contains(t, h.Refused("wrong_state", "exec", name, "--", "true"), "mirage start")
	h.Run("start", strings.ToLower(name))
	info := h.Info(name)
	rig.Equal(t, "state and accelerator", info.State+" "+info.Accelerator, "running "+rig.Accelerator())
	if info.Accelerator == "tcg" { // Under KVM it depends on the host.
		rig.Equal(t, "transport", info.Transport, "serial")
	}
	rig.Equal(t, "name by the start of the id", h.Info(info.ID[:8]).Name, name)
	h.Run("start", name)
	rig.Equal(t, "supervisor after a second start", h.Info(name).SupervisorPID, info.SupervisorPID)

	h.Sh(name, "echo unsynced > /kept")
	h.Run("stop", name)
	h.Run("stop", name)
	h.AwaitQuiet()
	rig.Contains(t, h.Run("logs", name), `"msg":"ended"`)

	h.Run("clone", name, "copy")
	h.Run("set", name, "--name", "first", "--cpus", "2", "--disk-size", "12G")
	h.Run("start", "first")
	rig.Equal(t, "data", h.Sh("first", "cat /kept; echo changed > /kept"), "unsynced")
	rig.Equal(t, "recoveries of the journal", h.Sh("first", "dmesg | grep -ci 'ext4.*recover' || true"), "0")
	const facts = "echo $(hostname) $(nproc) $(( ($(df -k / | awk 'END {print $2}') + 524288) / 1048576 ))"
	rig.Equal(t, "name, processors and GiB", h.Sh("first", facts), "first 2 12")
	rig.Contains(t, h.Run("set", "first", "--memory", "600M"), "next boot", "memory_mb")
	h.Refused("invalid_argument", "set", "first", "--disk-size", "1G")

	h.Refused("wrong_state", "rm", "first")
	h.Run("rm", "--force", "--purge", "first")
	h.Run("restart", "copy")
	rig.Equal(t, "the clone after its source has gone", h.Sh("copy", "cat /kept; hostname"), "unsynced\ncopy")
}

func TestNames(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	for _, name := range []string{"-x", "../x", "", "a b", "a@b", ".", strings.Repeat("n", 64)} {
		rig.Contains(t, h.Refused("invalid_argument", "create", "--", name), "1 to 63 letters")
	}
	for _, name := range []string{"a.b", "a_b", "website"} {
		h.Run("create", name)
	}
	h.Refused("already_exists", "create", "A.B")
	rig.Contains(t, h.Refused("not_found", "start", "websiet"), "Did you mean website?")

	codes := make([]int, 8)
	var creates sync.WaitGroup
	for i := range codes {
		creates.Go(func() { codes[i] = h.Try("create", "contested").Code })
	}
	creates.Wait()
	rig.Equal(t, "winners", strings.Count(fmt.Sprint(codes), "0"), 1)

	h.Run("create", "n-2")
	h.Refused("already_exists", "clone", "a.b", "n", "--count", "3")
	rig.Equal(t, "VMs", h.Run("ls", "-q"), "a.b\na_b\ncontested\nn-2\nwebsite\n")
	rig.Equal(t, "stages", entries(t, h.Path("tmp")), 0)
	rig.Contains(t, h.Run("__complete", "start", "web"), "website")
}

func TestUnreadableRecordsHideNothing(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Run("clone", "default", "vm", "--count", "3")
	damaged, newer := h.Info("vm-1").Dir+"/vm.json", h.Info("vm-2").Dir+"/vm.json"
	rig.Must(t, os.WriteFile(damaged, []byte(`{"format": 1, "na`), 0o600))
	rig.Must(t, os.WriteFile(newer, []byte(`{"format": 99}`), 0o600))

	var states []string
	for _, v := range h.VMs() {
		states = append(states, v.Name+" "+v.State)
	}
	rig.Equal(t, "listing", strings.Join(states, ", "), "vm-1 broken, vm-2 broken, vm-3 stopped")
	h.Refused("corrupt", "start", "vm-1")
	rig.Contains(t, h.Refused("unsupported", "start", "vm-2"), "Upgrade Mirage")
	h.Refused("already_exists", "create", "vm-1")
	h.Run("prune")
	record, err := os.ReadFile(newer)
	rig.Must(t, err)
	rig.Equal(t, "the newer record", string(record), `{"format": 99}`)
	h.Run("rm", "vm-1")
	h.Run("create", "vm-1")

	rig.Must(t, os.WriteFile(h.Path("home.json"), []byte(`{"format": 99}`), 0o600))
	rig.Contains(t, h.Refused("unsupported", "ls"), "Upgrade Mirage")
}

func TestTrash(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Run("create", "box", "--start")
	h.Run("snapshot", "box", "early")
	h.Sh("box", "echo precious > /file")
	rig.Contains(t, h.Run("rm", "box", "--force", "--dry-run"), "Would delete box", "1 snapshot")
	rig.Equal(t, "state after a dry run", h.Info("box").State, "running")
	h.Run("rm", "box", "--force")
	h.Refused("not_found", "rm", "box")
	rig.Equal(t, "trash", h.Run("ls", "--deleted", "-q"), "box\n")

	h.Run("create", "box")
	h.Refused("already_exists", "recover", "box")
	h.Run("recover", "box", "--name", "old")
	h.Run("start", "old")
	rig.Equal(t, "data", h.Sh("old", "cat /file"), "precious")
	rig.Contains(t, h.Run("snapshots", "ls", "old"), "early")

	id := h.Info("old").ID
	h.Run("rm", "--force", "old", "box")
	rig.Must(t, os.Chtimes(h.Path("trash", id), longAgo, longAgo))
	rig.Contains(t, h.Run("doctor"), "past its time in the trash", "serial, because the guest is emulated")
	h.Run("prune")
	rig.Equal(t, "trash after its retention", h.Run("ls", "--deleted", "-q"), "box\n")
	h.Run("purge")
	for _, dir := range []string{"trash", "vms", "names", "logs"} {
		rig.Equal(t, "entries in "+dir, entries(t, h.Path(dir)), 0)
	}
}

func TestExpiry(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	createBooted(h)

	t.Run("the time to live counts from first readiness, with no front running", func(t *testing.T) {
		h := h.In(t)
		h.Run("clone", "booted", "brief", "--ttl", "1s")
		time.Sleep(1500 * time.Millisecond)
		id := h.Info("brief").ID
		h.Run("start", "brief")
		rig.Eventually(t, "it is in the trash", func() bool {
			_, err := os.Stat(h.Path("trash", id))
			return err == nil
		})
	})
	t.Run("a stopped VM is swept by the next command", func(t *testing.T) {
		h := h.In(t)
		h.Run("clone", "booted", "swept", "--ttl", "1h", "--start")
		h.Run("stop", "--force", "swept")
		editRecord(t, h.Info("swept"), `"expires": "2`, `"expires": "1`) // a thousand years earlier
		h.Refused("not_found", "info", "swept")
		rig.Contains(t, h.Run("ls", "--deleted"), "swept")
	})
	t.Run("an idle VM is suspended, and a command wakes it", func(t *testing.T) {
		h := h.In(t)
		forkBooted(t, h, "idle")
		h.Sh("idle", "echo here > /run/memory")
		busy := strings.TrimSpace(h.Run("exec", "idle", "-d", "--", "cat"))
		h.Run("set", "idle", "--idle", "2s")
		time.Sleep(4 * time.Second)
		rig.Equal(t, "state with a command running", h.Info("idle").State, "running")
		h.Run("job", "cancel", busy)
		rig.Eventually(t, "its supervisor has gone", func() bool { return len(h.Processes()) == 0 })
		rig.Contains(t, h.Info("idle").Reason, "idle for 2s")
		rig.Equal(t, "memory", h.Sh("idle", "cat /run/memory"), "here")
	})
	t.Run("a stop wakes an idle VM, so that its programs end in order", func(t *testing.T) {
		h := h.In(t)
		forkBooted(t, h, "server")
		h.Sh("server", `(
				trap 'echo clean > /ending; exit' TERM; touch /run/ready; while :; do sleep 1 & wait; done
			) >/dev/null 2>&1 &
			until [ -e /run/ready ]; do sleep 0.1; done`)
		h.Run("set", "server", "--idle", "2s")
		awaitState(t, h, "server", "suspended")
		h.Run("stop", "server")
		rig.Equal(t, "state", h.Info("server").State, "stopped")
		h.Run("start", "server")
		rig.Equal(t, "what the program wrote as it ended", h.Sh("server", "cat /ending"), "clean")
	})
}

func TestAdmission(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Run("create", "huge", "--memory", "4000G")
	rig.Contains(t, h.Refused("limit_exceeded", "start", "huge"), "--memory")
	rig.Equal(t, "state", h.Info("huge").State, "stopped")
	h.Refused("limit_exceeded", "run", "--memory", "4000G", "--", "true")
	rig.Equal(t, "scratch VMs", entries(t, h.Path("scratch")), 0)
}

func TestLogsPageAndFollow(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Run("create", "box", "--start")
	type page struct {
		Text string
		Next string `json:"next_cursor"`
	}
	end := rig.JSON[page](h, "logs", "box", "--source", "console", "--tail", "1").Next
	h.Sh("box", `printf 'one\ntwo \033]0;title\a\033[31mred\n' > /dev/console`)
	_, line, _ := begin(t, h, "logs", "box", "--source", "console", "--follow", "--cursor", end)
	rig.Equal(t, "first new line", line, "one")
	rig.Eventually(t, "both lines are logged, without their escapes", func() bool {
		return rig.JSON[page](h, "logs", "box", "--source", "console", "--cursor", end).Text == "one\ntwo red\n"
	})
}

func TestAutostart(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	config := t.TempDir()
	h.Env = append(h.Env, "XDG_CONFIG_HOME="+config)
	h.Run("clone", "default", "vm", "--count", "2")
	h.Run("set", "vm-2", "--autostart")
	rig.Equal(t, "started", h.Run("autostart"), "vm-2 is running\n")

	h.Run("autostart", "install")
	unit, err := os.ReadFile(config + "/systemd/user/default.target.wants/mirage.service")
	rig.Must(t, err)
	rig.Contains(t, string(unit), `"MIRAGE_HOME=`+h.Dir+`"`, rig.Bin(t, "mirage")+`" autostart`)
	h.Run("autostart", "uninstall")
	rig.Equal(t, "units", entries(t, config+"/systemd/user/default.target.wants"), 0)
	rig.Equal(t, "again", h.Run("autostart", "uninstall"), "Nothing was installed\n")
}

// As root this runs as nobody. Under any other account, all tests show the same.
func TestOrdinaryUser(t *testing.T) {
	t.Parallel()
	user := rig.NewUser(t)
	install := exec.CommandContext(t.Context(), "sh", "-c", `mkdir "$2/bin" && cp "$1"/mirage* "$2/bin"`,
		"sh", filepath.Dir(rig.Bin(t, "mirage")), user.Dir)
	rig.Must(t, install.Run())
	mirage := user.Dir + "/bin/mirage"
	rig.Contains(t, user.Run(mirage, "run", "--net", "none", "--", "uname", "-a"), "Linux run-")

	sudoMade := rig.At(t, user.Dir+"/other")
	sudoMade.Run("ls")
	if os.Geteuid() == 0 {
		rig.Must(t, syscall.Chmod(sudoMade.Dir, 0o755))
		output, _ := user.Command("env", "MIRAGE_HOME="+sudoMade.Dir, mirage, "ls").CombinedOutput()
		rig.Contains(t, string(output), "[denied]", "sudo chown")
		rig.Contains(t, rig.At(t, user.Dir+"/.mirage").Refused("denied", "ls"), "Run it without sudo")
	}
}

func TestChangesAtOnceAllHold(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Run("create", "box")
	var changes sync.WaitGroup
	for _, flag := range []string{"--cpus=3", "--memory=300M", "--disk-size=9G", "--idle=1h"} {
		changes.Go(func() { h.Try("set", "box", flag) })
	}
	changes.Wait()
	rig.Contains(t, h.Run("info", "box"), "3 CPUs, 300 MiB", "9 GiB", "1h0m0s")
}

func TestMountingAgainUncoversNothing(t *testing.T) {
	t.Parallel()
	h, dir := rig.New(t), t.TempDir()
	h.Run("create", "box", "--mount", dir+":/work", "--hide", ".env")
	h.Run("set", "box", "--mount", dir+":/work:ro")
	rig.Contains(t, h.Run("info", "box"), "read-only, hiding .env")
}

func TestNoAgentMayReplaceMirage(t *testing.T) {
	t.Parallel()
	bin := filepath.Dir(rig.Bin(t, "mirage"))
	server := rig.New(t).MCP(bin)
	rig.Contains(t, server.Try("vm_create", `{"name":"box","mounts":[".:/bin"]}`).Text(), "denied", "Mirage's own")
}

func TestMatrix(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	h.Run("create", "marked", "--start")
	h.Sh("marked", "echo found > /mark")
	result := h.Try("run", "marked", "default", "markde", "--", "cat /mark")
	rig.Equal(t, "status", result.Code, 1)
	rig.Contains(t, strings.Join(strings.Fields(result.Stdout), " "),
		"── marked | found", "marked ok", "default exit 1", "markde error")
	rig.Contains(t, result.Stderr, "Did you mean marked?")
}
