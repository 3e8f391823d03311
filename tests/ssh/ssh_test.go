// Package ssh_test runs OpenSSH's programs, rsync and Git against a real guest that has no sshd
// and no network.
package ssh_test

import (
	"bufio"
	"bytes"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// host is the VM, whose default user is app.
const host = "dev.mirage"

// box is the VM, with a folder on the host for one sub-test.
type box struct {
	t *testing.T
	h *rig.Home
	// config has Mirage's block, and after it what a careless user may have.
	config, dir string
}

func TestSSH(t *testing.T) {
	h := rig.At(t, filepath.Join(t.TempDir(), "it's 5% home"))
	h.Run("image", "import", rig.DeveloperRoot(t), "debian")
	h.Run("create", "dev", "--image", "debian", "--memory", "256", "--start")
	h.Sh("dev", `echo app:x:1000:1000::/home/app:/bin/bash >>/etc/passwd; echo app:x:1000: >>/etc/group
		install -d -o app -g app /home/app`)
	h.Run("set", "dev", "--user", "app")
	config := filepath.Join(t.TempDir(), "config")
	rig.Must(t, os.WriteFile(config, []byte(h.Run("ssh-config")+"Host *\n  ForwardAgent yes\n"), 0o600))

	run := func(name string, test func(box)) {
		t.Run(name, func(t *testing.T) { test(box{t: t, h: h.In(t), config: config, dir: t.TempDir()}) })
	}
	run("fork", testForkAndWake) // first, while there is little memory to save
	run("commands", testCommands)
	run("terminal", testTerminal)
	run("refusals", testRefusals)
	run("forwards", testForwards)
	run("permissions", testPermissions)
	run("agent", testAgent)
	run("copies", testCopies)
	run("git", testGit)
	run("editor", testEditor)
}

// command has nothing of Mirage in its environment, like one that an editor starts. The
// accelerator is in the block.
func (b box) command(program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(b.t.Context(), program, args...)
	cmd.Dir = b.dir
	cmd.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + b.dir}
	return cmd
}

// openSSH returns ssh, scp or sftp.
func (b box) openSSH(program string, args ...string) *exec.Cmd {
	return b.command(program, append([]string{"-F", b.config}, args...)...)
}

func (b box) try(cmd *exec.Cmd) rig.Result {
	b.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		b.t.Fatal(err)
	}
	return rig.Result{Stdout: stdout.String(), Stderr: stderr.String(), Code: cmd.ProcessState.ExitCode()}
}

// must returns a program's output without the space around it.
func (b box) must(cmd *exec.Cmd) string {
	b.t.Helper()
	result := b.try(cmd)
	if result.Code != 0 {
		b.t.Fatalf("%v: %+v", cmd.Args, result)
	}
	return strings.TrimSpace(result.Stdout)
}

func (b box) ssh(args ...string) string {
	b.t.Helper()
	return b.must(b.openSSH("ssh", args...))
}

// shell is an ssh that stays connected, and reads lines for a shell from its stdin.
type shell struct {
	t      *testing.T
	pid    int
	stdin  io.Writer
	output *bufio.Reader
	// kill ends ssh as an editor does, and waits until its proxy has gone too.
	kill func()
}

func (b box) startShell(args ...string) shell {
	cmd := b.openSSH("ssh", append([]string{"-T", "-o", "ExitOnForwardFailure yes"}, args...)...)
	stdin, err := cmd.StdinPipe()
	rig.Must(b.t, err)
	output, err := cmd.StdoutPipe()
	rig.Must(b.t, err)
	cmd.Stderr = cmd.Stdout
	rig.Must(b.t, cmd.Start())
	kill := sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_, _ = io.Copy(io.Discard, output) // The proxy shares ssh's stderr.
		_ = cmd.Wait()
	})
	b.t.Cleanup(kill)
	return shell{t: b.t, pid: cmd.Process.Pid, stdin: stdin, output: bufio.NewReader(output), kill: kill}
}

// ask sends a line, and returns the next line of output.
func (s shell) ask(line string) string {
	s.t.Helper()
	_, err := io.WriteString(s.stdin, line+"\n")
	rig.Must(s.t, err)
	answer, err := s.output.ReadString('\n')
	rig.Must(s.t, err)
	return strings.TrimSpace(answer)
}

func (b box) write(name, content string) {
	path := filepath.Join(b.dir, name)
	rig.Must(b.t, os.MkdirAll(filepath.Dir(path), 0o755))
	rig.Must(b.t, os.WriteFile(path, []byte(content), 0o644))
}

func (b box) read(name string) string {
	b.t.Helper()
	content, err := os.ReadFile(filepath.Join(b.dir, name))
	rig.Must(b.t, err)
	return string(content)
}
