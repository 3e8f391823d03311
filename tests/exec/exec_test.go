// Package exec_test runs commands in one real guest through bin/mirage.
package exec_test

import (
	"bufio"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

// box is the VM that the cases share. It is small, so that filling it is quick.
// Each case has files and command lines of its own in it, and leaves it running.
const box = "box"

func TestExec(t *testing.T) {
	h := rig.New(t)
	h.Run("create", box, "--memory", "256M", "--start")
	for _, c := range []struct {
		name string
		run  func(*testing.T, *rig.Home)
	}{
		{"argv arrives unchanged", argvArrivesUnchanged},
		{"input ends", inputEnds},
		{"exit statuses", exitStatuses},
		{"user, folder and environment", userFolderAndEnvironment},
		{"the default image's network tools work for a user", networkTools},
		{"a script's line ends are blamed", windowsScript},
		{"bytes stay exact", bytesStayExact},
		{"a slow reader holds the command back", slowReader},
		{"a closed pipe ends the command", closedPipe},
		{"a child outlives its command", childOutlivesCommand},
		{"a time-out kills the whole tree", timeOutKillsTree},
		{"signals reach the command", signalsReachCommand},
		{"terminal", terminal},
		{"children outlive a command on a terminal", childrenOutliveTheirTerminalCommand},
		{"shell", shell},
		{"alias", aliases},
		{"info", guestFacts},
		{"modules load on demand", modulesLoad},
		{"a snapshot does not disturb a stream", snapshotMidStream},
		{"endless forks leave the agent alive", endlessForks},
		{"a killed agent returns", agentReturns},
		{"a stop is orderly", orderlyStop},
		{"an impostor harms nothing", impostor},
	} {
		t.Run(c.name, func(t *testing.T) { c.run(t, h.In(t)) })
	}
}

// begin starts mirage, and returns once the command has printed its first line.
func begin(t *testing.T, h *rig.Home, args ...string) (*exec.Cmd, *bufio.Reader, io.Closer) {
	t.Helper()
	cmd := h.Command(args...)
	pipe, err := cmd.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	output := bufio.NewReader(pipe)
	_, err = output.ReadString('\n')
	rig.Must(t, err)
	return cmd, output, pipe
}

func status(cmd *exec.Cmd) int {
	_ = cmd.Wait()
	return cmd.ProcessState.ExitCode()
}

func runs(h *rig.Home, commandLine string) bool {
	return strings.Contains(h.Run("exec", box, "--", "ps", "-o", "args"), commandLine)
}

func awaitGone(t *testing.T, h *rig.Home, commandLine string) {
	t.Helper()
	rig.Eventually(t, commandLine+" has gone", func() bool { return !runs(h, commandLine) })
}

// residentMiB is the most memory that a process has held.
func residentMiB(t *testing.T, pid int) (peak int) {
	t.Helper()
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	rig.Must(t, err)
	_, rest, _ := strings.Cut(string(text), "VmHWM:")
	_, err = fmt.Sscan(rest, &peak)
	rig.Must(t, err)
	return peak >> 10
}

func assertBounded(t *testing.T, h *rig.Home, vm string, front *exec.Cmd) {
	t.Helper()
	const limitMiB = 60
	for name, pid := range map[string]int{"mirage": front.Process.Pid, "the supervisor": h.Info(vm).SupervisorPID} {
		if peak := residentMiB(t, pid); peak > limitMiB {
			t.Errorf("%s has held %d MiB", name, peak)
		}
	}
}

func argvArrivesUnchanged(t *testing.T, h *rig.Home) {
	got := h.Run("exec", box, "--", "printf", "[%s]", "$HOME", "a b", "", "*", "--json", "100%41")
	rig.Equal(t, "output", got, "[$HOME][a b][][*][--json][100%41]")
	got = h.Run("exec", box, "-e", "V=\xfe=", "--", "sh", "-c", `printf '[%s]' "$0" "$1" "$V"`, "\xff\xc3", "100%41+")
	rig.Equal(t, "bytes that are not UTF-8", got, "[\xff\xc3][100%41+][\xfe=]")
}

func inputEnds(t *testing.T, h *rig.Home) {
	open := func(path string) *os.File {
		file, err := os.Open(path)
		rig.Must(t, err)
		t.Cleanup(func() { _ = file.Close() })
		return file
	}
	for _, c := range []struct {
		stdin io.Reader
		want  string
	}{
		{open(write(t, "four")), "4\n"},
		{strings.NewReader(strings.Repeat("x", 3<<20)), "3145728\n"},
		{open(write(t, "")), "0\n"},
		{open(os.DevNull), "0\n"},
	} {
		rig.Equal(t, "result", h.Pipe(c.stdin, "exec", box, "-i", "--", "wc", "-c"), rig.Result{Stdout: c.want})
	}
	rig.Equal(t, "without -i", h.Pipe(strings.NewReader("unread"), "exec", box, "--", "wc", "-c"),
		rig.Result{Stdout: "0\n"})
	rig.Equal(t, "endless input", h.Pipe(open("/dev/zero"), "exec", box, "-i", "--", "head -c 5 | wc -c"),
		rig.Result{Stdout: "5\n"})
}

func write(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	rig.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func exitStatuses(t *testing.T, h *rig.Home) {
	rig.Equal(t, "streams", h.Try("exec", box, "--", "echo out; echo err >&2; exit 7"),
		rig.Result{Stdout: "out\n", Stderr: "err\n", Code: 7})
	for _, c := range []struct {
		args []string
		code int
		says string
	}{
		{[]string{"--", "kill -9 $$"}, 137, ""},
		{[]string{"--", "no-such-program", "arg"}, 127, "no-such-program"},
		{[]string{"--", "no-such-program"}, 127, "no-such-program"},
		{[]string{"--", "/etc/passwd", "arg"}, 126, "/etc/passwd"},
		{[]string{"-w", "/no/such/dir", "--", "true"}, 125, "/no/such/dir"},
		{[]string{"-u", "stranger", "--", "true"}, 125, "stranger"},
		{[]string{"--env-file", write(t, "A=1\nB='open"), "--", "true"}, 125, "line 2"},
	} {
		result := h.Try(append([]string{"exec", box}, c.args...)...)
		rig.Equal(t, fmt.Sprint("status of ", c.args), result.Code, c.code)
		rig.Contains(t, result.Stderr, c.says)
	}
}

func userFolderAndEnvironment(t *testing.T, h *rig.Home) {
	h.Sh(box, "echo app:x:1500:1500::/home/app:/bin/sh >>/etc/passwd; echo extra:x:1600:app >>/etc/group")
	file := write(t, "\ufeff# saved on Windows\r\nexport A=\"from file\" \r\nB=file\r\n")
	got := h.Run("exec", box, "-e", "B=flag", "--env-file", file, "-u", "app", "-w", "/tmp",
		"--", `echo $(id -u) $(id -G) $HOME $PWD "$A" $B >/dev/stdout`)
	rig.Equal(t, "output", got, "1500 1500 1600 /home/app /tmp from file flag\n")
	inherited := h.Sh(box, "cat /proc/self/oom_score_adj /proc/self/timerslack_ns; ls /proc/self/fd | wc -l")
	rig.Equal(t, "the OOM score, timer slack and descriptors of a command", inherited, "0\n50000\n4")
}

func bytesStayExact(t *testing.T, h *rig.Home) {
	const split = `printf '\342\202'; sleep 0.2; printf '\254'`
	rig.Equal(t, "output", h.Run("exec", box, "--", split+`; printf '\377\0'`), "€\xff\x00")
	type result struct {
		Stdout string
		Binary bool
		Exact  []byte `json:"stdout_base64"`
	}
	server := h.MCP(t.TempDir())
	text := rig.Call[result](server, "vm_exec", `{"name":%q,"command":%q}`, box, split)
	if text.Stdout != "€" || text.Binary {
		t.Errorf("over MCP, a split character gave %+v", text)
	}
	binary := rig.Call[result](server, "vm_exec", `{"name":%q,"argv":["printf","%%FF"],"escaped":true}`, box)
	if string(binary.Exact) != "\xff" || !binary.Binary {
		t.Errorf("over MCP, the byte 0xFF gave %+v", binary)
	}
	onTTY := rig.Call[result](server, "vm_exec", `{"name":%q,"command":"stty size; echo $TERM $PAGER","tty":true}`, box)
	rig.Equal(t, "tty over MCP", onTTY.Stdout, "24 80\r\ndumb cat\r\n")
	onTTY = rig.Call[result](server, "vm_exec",
		`{"name":%q,"command":"echo $TERM","tty":true,"env":["TERM=vt100"]}`, box)
	rig.Equal(t, "a TERM of the caller's", onTTY.Stdout, "vt100\r\n")
}

func slowReader(t *testing.T, h *rig.Home) {
	const size = 64 << 20
	sent, got := sha256.New(), sha256.New()
	cmd := h.Command("exec", box, "-i", "--", "dd bs=64k 2>/dev/null")
	cmd.Stdin = io.TeeReader(io.LimitReader(rand.NewChaCha8([32]byte{2}), size), sent)
	output, err := cmd.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	time.Sleep(2 * time.Second)
	_, err = io.CopyN(got, output, size-1<<20)
	rig.Must(t, err)
	assertBounded(t, h, box, cmd)
	_, err = io.Copy(got, output)
	rig.Must(t, err)
	rig.Equal(t, "status", status(cmd), 0)
	rig.Equal(t, "hash", [32]byte(got.Sum(nil)), [32]byte(sent.Sum(nil)))
}

func closedPipe(t *testing.T, h *rig.Home) {
	cmd, _, pipe := begin(t, h, "exec", box, "--", "yes", "endless")
	rig.Must(t, pipe.Close())
	if status(cmd) == 0 {
		t.Error("mirage reported success")
	}
	awaitGone(t, h, "yes endless")
}

func childOutlivesCommand(t *testing.T, h *rig.Home) {
	rig.Equal(t, "output", h.Sh(box, "sleep 30000 & echo hi"), "hi")
	h.Try("exec", box, "--timeout", "0.1", "--", "sleep 600")
	rig.Equal(t, "it runs on, past another command's time-out", runs(h, "sleep 30000"), true)
}

func timeOutKillsTree(t *testing.T, h *rig.Home) {
	result := h.Try("exec", box, "--timeout", "3s", "--",
		`trap '' TERM; echo so far; sleep 601 & (setsid sleep 601 &); sleep 601`)
	rig.Equal(t, "status", result.Code, 124)
	rig.Equal(t, "output", result.Stdout, "so far\n")
	awaitGone(t, h, "sleep 601")
}

func signalsReachCommand(t *testing.T, h *rig.Home) {
	cmd, _, _ := begin(t, h, "exec", box, "--", `trap 'exit 42' TERM; echo ready; while :; do sleep 1; done`)
	rig.Must(t, cmd.Process.Signal(syscall.SIGTERM))
	rig.Equal(t, "status that the command chose", status(cmd), 42)

	cmd, output, _ := begin(t, h, "exec", box, "--",
		`trap 'echo no' INT; echo ready; while :; do sleep 1; done # stubborn`)
	rig.Must(t, cmd.Process.Signal(syscall.SIGINT))
	line, _ := output.ReadString('\n')
	rig.Equal(t, "answer to the first interrupt", line, "no\n")
	rig.Must(t, cmd.Process.Signal(syscall.SIGINT))
	rig.Equal(t, "status after the second", status(cmd), 130)
	awaitGone(t, h, "# stubborn")
}

func aliases(t *testing.T, h *rig.Home) {
	h.Run("alias", "set", "wc", box)
	h.Run("alias", "set", "show", box, "--", `cat; printf '[%s]'`)
	use := func(name string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), h.Path("bin", name), args...)
		cmd.Env = h.Environ()
		cmd.Stdin = strings.NewReader("input")
		output, err := cmd.Output()
		rig.Must(t, err)
		return string(output)
	}
	rig.Equal(t, "a program", use("wc", "-c"), "5\n")
	rig.Equal(t, "a shell line", use("show", "--help", "a b", "--", "$x"), "input[--help][a b][--][$x]")
	h.Run("alias", "rm", "wc")
	rig.Equal(t, "aliases left", len(rig.JSON[struct{ Aliases []struct{} }](h, "alias", "ls").Aliases), 1)
	h.Refused("not_found", "alias", "set", "wc", "no-such-vm")
	rig.Contains(t, h.Refused("not_found", "alias", "rm", "shw"), "show")
}
