package exec_test

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/term"

	"github.com/mirage/mirage/tests/rig"
)

// console is a real terminal with mirage running on it.
type console struct {
	t           *testing.T
	cmd         *exec.Cmd
	master, tty *os.File
	screen      *bufio.Reader
	before      term.State
}

// openConsole runs cmd on a terminal of 30 by 100, apart from any streams it has.
func openConsole(t *testing.T, cmd *exec.Cmd) *console {
	t.Helper()
	master, tty, err := pty.Open()
	rig.Must(t, err)
	t.Cleanup(func() { _, _ = master.Close(), tty.Close() })
	c := &console{t: t, cmd: cmd, master: master, tty: tty, screen: bufio.NewReader(master)}
	c.before = c.modes()
	c.resize(30, 100)
	if cmd.Stdout == nil {
		cmd.Stdout = tty
	}
	cmd.Stdin = tty
	cmd.Stderr = tty
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	rig.Must(t, cmd.Start())
	return c
}

func (c *console) modes() term.State {
	state, err := term.GetState(int(c.master.Fd()))
	rig.Must(c.t, err)
	return *state
}

func (c *console) resize(rows, columns uint16) {
	rig.Must(c.t, pty.Setsize(c.master, &pty.Winsize{Rows: rows, Cols: columns}))
}

func (c *console) press(keys string) {
	_, err := c.master.WriteString(keys)
	rig.Must(c.t, err)
}

// expect reads the screen up to text.
func (c *console) expect(text string) {
	c.t.Helper()
	_ = c.tty.Close() // so that the screen ends when mirage does
	for shown := ""; !strings.HasSuffix(shown, text); {
		char, err := c.screen.ReadByte()
		if err != nil {
			c.t.Fatalf("want %q after %q: %v", text, shown, err)
		}
		shown += string(char)
	}
}

func (c *console) expectExit(want int) {
	c.t.Helper()
	rig.Equal(c.t, "status", status(c.cmd), want)
	rig.Equal(c.t, "the terminal's modes", c.modes(), c.before)
}

func terminal(t *testing.T, h *rig.Home) {
	c := openConsole(t, h.Command("exec", box, "-it", "--",
		`trap 'stty size' WINCH; stty size; while :; do sleep 0.1; done # on a tty`))
	c.expect("30 100\r\n")
	c.resize(50, 132)
	c.expect("50 132\r\n")
	c.press("\x03")
	c.expectExit(130)

	c = openConsole(t, h.Command("exec", box, "-it", "--",
		`stty raw -echo; echo ready; head -c 3 | od -An -tx1; sleep 602`))
	c.expect("ready")
	c.press("\x03\x1a\r")
	c.expect("03 1a 0d")
	c.press("\x1d\x1d\x1d")
	c.expectExit(129)
	awaitGone(t, h, "sleep 602")

	piped := h.Command("exec", box, "-it", "--", "yes")
	pipe, err := piped.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, pipe.Close())
	openConsole(t, piped).expectExit(141)

	rig.Equal(t, "-t with no terminal", h.Run("exec", box, "-t", "--", "stty size >&2"), "24 80\r\n")

	c = openConsole(t, h.Command("exec", box, "-it", "--", `echo ready; read line; echo got $line`))
	c.expect("ready")
	c.press("\x1anot stopped\r")
	c.expect("got not stopped")
	c.expectExit(0)

	h.Sh(box, `printf '#!/no/such\n' >/tmp/orphan; chmod +x /tmp/orphan`)
	rig.Equal(t, "a program that cannot start", h.Try("exec", box, "-t", "--", "/tmp/orphan", "arg").Code, 127)
	rig.Equal(t, "zombies", strings.Count(h.Sh(box, "ps -o stat,comm | grep mirage; true"), "Z"), 0)
	identity := h.Run("exec", box, "-t", "-u", "7:8", "-w", "/tmp", "--", "echo $(id -u) $(id -g) $PWD")
	rig.Equal(t, "its user and folder", identity, "7 8 /tmp\r\n")
}

func childrenOutliveTheirTerminalCommand(t *testing.T, h *rig.Home) {
	for marker, command := range map[string][]string{
		"sleep 611": {"nohup sleep 611 >/dev/null 2>&1 &"},
		"sleep 612": {"sleep 612 &"},
		"sleep 613": {"sh", "-c", "setsid sleep 613 </dev/null >/dev/null 2>&1 &"},
		"sleep 614": {"exec </dev/null >/dev/null 2>&1; sleep 0.3; sleep 614 &"},
	} {
		result := h.Try(append([]string{"exec", box, "-t", "--"}, command...)...)
		rig.Equal(t, "the status of "+marker, result.Code, 0)
		rig.Eventually(t, marker+" runs", func() bool { return runs(h, "\n"+marker+"\n") })
	}
	rig.Equal(t, "a leader is left", runs(h, "--lead-session"), false)
	h.Sh(box, "killall sleep")
	h.Run("exec", box, "-t", "-w", "/tmp", "--", `nohup sh -c 'kill -HUP $$; echo lives'`)
	rig.Equal(t, "what nohup kept", h.Sh(box, "cat /tmp/nohup.out"), "lives")

	late := h.Try("exec", box, "--", "(sleep 5; echo late) & echo early")
	rig.Equal(t, "output", late.Stdout, "early\n")
	rig.Contains(t, late.Stderr, "still holds its output")
}

func shell(t *testing.T, h *rig.Home) {
	c := openConsole(t, h.Command("shell", box, "-w", "/etc"))
	c.expect("# ")
	c.press("sh -c 'echo in $PWD; exec sleep 603'\r")
	c.expect("in /etc\r\n")
	c.press("\x1a")
	c.expect("Stopped")
	c.expect("# ")
	// wait would return at once for a stopped job, and the shell then refuse to exit.
	c.press("kill -9 %1; fg; echo $((6 * 7))\r")
	c.expect("42\r\n")
	c.expect("# ")
	c.press("exit 5\r")
	c.expectExit(5)

	scripted := h.Pipe(strings.NewReader("echo scripted\nexit 3\n"), "shell", box)
	rig.Equal(t, "a script", scripted, rig.Result{Stdout: "scripted\n", Code: 3})
}
