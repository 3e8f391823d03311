package ssh_test

import (
	"bufio"
	"crypto/ed25519"
	"io"
	"os"
	"strings"

	"github.com/creack/pty"
	"golang.org/x/crypto/ssh"

	"github.com/mirage/mirage/tests/rig"
)

func testCommands(b box) {
	cmd := b.openSSH("ssh", host, `cat; echo $USER $0 $PWD >&2; exit 7`)
	cmd.Stdin = strings.NewReader("input")
	rig.Equal(b.t, "ssh", b.try(cmd), rig.Result{Stdout: "input", Stderr: "app /bin/bash /home/app\n", Code: 7})

	result := b.h.Try("ssh", "root@dev", "--", "sh", "-c", `id -u; echo "$0"; exit 3`, `it's $ \`)
	rig.Equal(b.t, "mirage ssh", result, rig.Result{Stdout: "0\nit's $ \\\n", Code: 3})

	pipeline := b.command("sh", "-c", `ssh -F "$0" `+host+" yes | head -1", b.config)
	rig.Equal(b.t, "a pipeline that ends early", b.must(pipeline), "y")
}

func testTerminal(b box) {
	cmd := b.h.Command("ssh", "dev", "--", `trap 'stty size; exit 4' WINCH
		echo $TERM $(stty size); while :; do sleep 0.1; done`)
	cmd.Env = append(cmd.Env, "TERM=vt220")
	terminal, err := pty.StartWithSize(cmd, &pty.Winsize{Rows: 30, Cols: 100})
	rig.Must(b.t, err)
	defer terminal.Close()
	output := bufio.NewReader(terminal)
	first, _ := output.ReadString('\n')
	rig.Equal(b.t, "the first line", first, "vt220 30 100\r\n")
	rig.Must(b.t, pty.Setsize(terminal, &pty.Winsize{Rows: 40, Cols: 120}))
	rest, _ := io.ReadAll(output)
	rig.Equal(b.t, "the rest", string(rest), "40 120\r\n")
	_ = cmd.Wait()
	rig.Equal(b.t, "the status", cmd.ProcessState.ExitCode(), 4)
}

func testRefusals(b box) {
	result := b.try(b.openSSH("ssh", "absent.mirage", "true"))
	rig.Equal(b.t, "the status for a missing VM", result.Code, 255)
	first, _, _ := strings.Cut(result.Stderr, "\n")
	rig.Contains(b.t, first, `mirage: there is no VM "absent"`, "mirage ls")
	shared := b.openSSH("ssh", "-M", "-S", "socket", "-o", "ControlPersist 1", "absent.mirage", "true")
	rig.Contains(b.t, b.try(shared).Stderr, `mirage: there is no VM "absent"`)

	b.h.Run("create", "off", "--image", "debian")
	rig.Contains(b.t, b.h.Refused("wrong_state", "ssh", "off"), "off is stopped")
	withoutSSH := b.h.In(b.t)
	withoutSSH.Env = append(withoutSSH.Env, "PATH="+b.dir)
	rig.Contains(b.t, withoutSSH.Refused("not_found", "ssh", "dev"), "no ssh")

	public, _, err := ed25519.GenerateKey(nil)
	rig.Must(b.t, err)
	wrongKey, err := ssh.NewPublicKey(public)
	rig.Must(b.t, err)
	knownHosts := b.h.Path("ssh", "known_hosts")
	rig.Must(b.t, os.WriteFile(knownHosts, append([]byte("mirage "), ssh.MarshalAuthorizedKey(wrongKey)...), 0o600))
	result = b.try(b.openSSH("ssh", host, "echo ran"))
	rig.Must(b.t, os.Remove(knownHosts))
	rig.Contains(b.t, result.Stderr, "Host key verification failed")
	rig.Equal(b.t, "the output", result.Stdout, "")
}
