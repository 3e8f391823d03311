package sshserver_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/sshserver"
	"github.com/mirage/mirage/tests/rig"
)

func statusOf(t *testing.T, err error) int {
	t.Helper()
	exit, ok := errors.AsType[*ssh.ExitError](err)
	if !ok {
		t.Fatalf("got %v, want an exit status", err)
	}
	return exit.ExitStatus()
}

func TestACommandHasItsStreamsItsVariablesAndItsStatus(t *testing.T) {
	session := newBox(t).connect(sshserver.DefaultUser).session()
	rig.Must(t, session.Setenv("GREETING", "50% \xff"))
	rig.Equal(t, "a name with = is refused", session.Setenv("A=B", "c") != nil, true)
	rig.Equal(t, "a huge value is refused", errors.Join(
		session.Setenv("A", strings.Repeat("a", 100000)),
		session.Setenv("B", strings.Repeat("b", 100000)),
		session.Setenv("C", strings.Repeat("c", 100000)),
	) != nil, true)
	var stdout, stderr strings.Builder
	session.Stdin, session.Stdout, session.Stderr = strings.NewReader("input"), &stdout, &stderr
	err := session.Run(`cat; echo "$GREETING, $SSH_CONNECTION" >&2; exit 7`)
	rig.Equal(t, "the status", statusOf(t, err), 7)
	rig.Equal(t, "stdout", stdout.String(), "input")
	rig.Equal(t, "stderr", stderr.String(), "50% \xff, 127.0.0.1 0 127.0.0.1 22\n")
}

func TestASessionIsALoginOfItsUser(t *testing.T) {
	b := newBox(t)
	b.connect("root").sh(`mkdir /ann; printf 'ann:x:0:0::/ann:/bin/ash\nbob:x:0:0::/gone:/bin/false\n' >/etc/passwd`)
	const line = `echo $0 $SHELL $USER $LOGNAME $HOME $PWD`
	rig.Equal(t, "ann", b.connect("ann").sh(line), "/bin/ash /bin/ash ann ann /ann /ann")
	rig.Equal(t, "bob", b.connect("bob").sh(line), "/bin/sh /bin/sh bob bob /gone /")

	shell := b.connect("ann").session()
	var output strings.Builder
	shell.Stdin, shell.Stdout = strings.NewReader("echo $USER $PWD"), &output
	rig.Must(t, shell.Shell())
	rig.Must(t, shell.Wait())
	rig.Equal(t, "ann's shell", output.String(), "ann /ann\n")

	refusal, err := b.connect("eve").session().CombinedOutput("true")
	rig.Equal(t, "the status of a missing user", statusOf(t, err), 255)
	rig.Contains(t, string(refusal), `mirage: the guest has no user "eve"`)
}

func TestATerminalFollowsItsWindowAndSignalsArrive(t *testing.T) {
	c := newBox(t).connect(sshserver.DefaultUser)
	session := c.session()
	modes := ssh.TerminalModes{ssh.VERASE: '\b', ssh.VSUSP: 255, ssh.ECHO: 0, ssh.IUTF8: 1, ssh.TTY_OP_ISPEED: 9600}
	rig.Must(t, session.RequestPty("vt220", 30, 100, modes))
	nextLine := c.start(session, `trap 'stty size' WINCH; trap 'exit 9' USR1
		echo $(stty -a); [ "$SSH_TTY" -ef /proc/self/fd/0 ] && echo $TERM $(stty size) || echo "not $SSH_TTY"
		while :; do sleep 1 & wait; done`)
	rig.Contains(t, nextLine(), " erase = ^H;", " susp = <undef>;", " -echo ", " iutf8 ", " icanon ")
	rig.Equal(t, "at first", nextLine(), "vt220 30 100")
	rig.Must(t, session.WindowChange(40, 120))
	rig.Equal(t, "after a change", nextLine(), "40 120")
	rig.Must(t, session.Signal(ssh.SIGUSR1))
	rig.Equal(t, "the status", statusOf(t, session.Wait()), 9)
}

func TestOneStuckChannelHoldsUpNoOther(t *testing.T) {
	c := newBox(t).connect(sshserver.DefaultUser)
	c.start(c.session(), "yes")()
	var sessions errgroup.Group
	for i := range 12 {
		session := c.session()
		sessions.Go(func() error {
			output, err := session.Output(fmt.Sprint("printf ", i))
			if err == nil && string(output) != fmt.Sprint(i) {
				return fmt.Errorf("session %d got %q", i, output)
			}
			return err
		})
	}
	rig.Must(t, sessions.Wait())
	_, _, err := c.SendRequest("keepalive@openssh.com", true, nil)
	rig.Must(t, err)
}

func TestWhenAClientLeavesItsCommandsEndAndTheirServersLiveOn(t *testing.T) {
	b := newBox(t)
	c := b.connect(sshserver.DefaultUser)
	c.sh("sleep 1001 &")
	c.start(c.session(), "sleep 1002 >/dev/null 2>&1 & yes 2001 | cat")()
	terminal := c.session()
	rig.Must(t, terminal.RequestPty("xterm", 24, 80, nil))
	// On a terminal a server has to do what nohup does.
	c.start(terminal, `trap '' HUP; sleep 1003 & trap - HUP; echo; sleep 2002; true`)()
	c.leave()

	c = b.connect(sshserver.DefaultUser)
	const list = `ps -o args | grep -oE '(sleep|yes) [0-9]+' | sort | xargs`
	rig.Eventually(t, "only the servers are left", func() bool {
		return c.sh(list) == "sleep 1001 sleep 1002 sleep 1003"
	})
}

func TestACommandThatIgnoresTheHangUpIsKilled(t *testing.T) {
	sshserver.SkipHangUpTimeout(t)
	b := newBox(t)
	c := b.connect(sshserver.DefaultUser)
	c.start(c.session(), "trap '' HUP; echo; exec sleep 2003")()
	c.leave()
	c = b.connect(sshserver.DefaultUser)
	rig.Eventually(t, "it has gone", func() bool { return !strings.Contains(c.sh("ps -o args"), "2003") })
}

func TestAStoppedVMFailsItsSessions(t *testing.T) {
	b := newBox(t)
	c := b.connect(sshserver.DefaultUser)
	_, err := op.Await(t.Context(), b.caller, api.VMStop, api.StopArgs{Name: "dev", Force: true})
	rig.Must(t, err)
	output, err := c.session().CombinedOutput("true")
	rig.Equal(t, "the status", statusOf(t, err), 255)
	rig.Contains(t, string(output), "dev is stopped", "mirage start dev")
	rig.Equal(t, "lines", strings.Count(string(output), "\n"), 1)
}
