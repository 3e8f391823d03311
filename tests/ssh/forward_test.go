package ssh_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/net/proxy"

	"github.com/mirage/mirage/tests/rig"
)

// connectInPerl returns Perl that connects S to a Unix socket. Like the rest of the Perl here it
// loads no module, since those take an emulated guest seconds. So does curl.
func connectInPerl(path string) string {
	return `socket S, 1, 1, 0; connect S, pack("S Z108", 1, ` + path + `) or die "$!\n";`
}

// fetchFrom returns a line that prints what a web server answers on a Unix socket.
func fetchFrom(socket string) string {
	return `perl -e '` + connectInPerl(`"`+socket+`"`) + ` syswrite S, "GET / HTTP/1.0\r\n\r\n"; print((<S>)[-1])'`
}

// webServer returns the address of a server on the host's loopback that says "from the host".
func (b box) webServer() string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "from the host\n")
	}))
	b.t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func (b box) freeAddress() string {
	listener := b.listen("tcp", "127.0.0.1:0")
	defer listener.Close()
	return listener.Addr().String()
}

func (b box) listen(network, address string) net.Listener {
	listener, err := new(net.ListenConfig).Listen(b.t.Context(), network, address)
	rig.Must(b.t, err)
	return listener
}

// exchange sends a text through a connection, and returns all of the answer.
func (b box) exchange(dialer proxy.Dialer, network, address, text string) string {
	b.t.Helper()
	conn, err := dialer.Dial(network, address)
	rig.Must(b.t, err)
	defer conn.Close()
	_, err = io.WriteString(conn, text)
	rig.Must(b.t, err)
	answer, err := io.ReadAll(conn)
	rig.Must(b.t, err)
	return string(answer)
}

func (b box) socks(address string) proxy.Dialer {
	dialer, err := proxy.SOCKS5("tcp", address, nil, proxy.Direct)
	rig.Must(b.t, err)
	return dialer
}

// The forwards from the host lead to those from the guest, and so back to the host's server.
func testForwards(b box) {
	const request = "GET / HTTP/1.0\r\n\r\n"
	web, local, socks := b.webServer(), b.freeAddress(), b.freeAddress()
	s := b.startShell("-R", "0:"+web, "-R", "8001:"+web, "-R", "/tmp/web.sock:"+web,
		"-L", local+":localhost:8001", "-L", b.dir+"/s:/tmp/web.sock", "-D", socks, host)
	port := regexp.MustCompile(`Allocated port (\d+)`).FindStringSubmatch(s.ask(""))
	rig.Equal(b.t, "a port was chosen", port != nil, true)
	fetch := `(printf 'GET / HTTP/1.0\r\n\r\n' >&0; tail -1) <>/dev/tcp/127.0.0.1/` + port[1]
	rig.Equal(b.t, "-R 0", s.ask(fetch), "from the host")
	rig.Equal(b.t, "-R with a socket", s.ask(fetchFrom("/tmp/web.sock")), "from the host")

	rig.Contains(b.t, b.exchange(proxy.Direct, "tcp", local, request), "from the host")
	rig.Contains(b.t, b.exchange(proxy.Direct, "unix", b.dir+"/s", request), "from the host")
	rig.Contains(b.t, b.exchange(b.socks(socks), "tcp", "127.0.0.1:8001", request), "from the host")
	stdio := b.openSSH("ssh", "-W", "localhost:8001", host)
	stdio.Stdin = strings.NewReader(request)
	rig.Contains(b.t, b.must(stdio), "from the host")

	// To the guest, the address of the host's server is a closed port of its own.
	rig.Contains(b.t, b.try(b.openSSH("ssh", "-W", web, host)).Stderr, "connection refused")
}

func testPermissions(b box) {
	web := b.webServer()
	root := b.startShell("-R", "/tmp/root.sock:"+web, "-R", "81:"+web, "root@"+host)
	root.ask("echo 1024 >/proc/sys/net/ipv4/ip_unprivileged_port_start; echo")

	for _, forward := range []string{"82:" + web, "/etc/app.sock:" + web} {
		result := b.try(b.openSSH("ssh", "-o", "ExitOnForwardFailure yes", "-R", forward, host, "true"))
		rig.Contains(b.t, result.Stderr, "the user may not listen there")
	}
	app := b.startShell("-L", b.dir+"/s:/tmp/root.sock", "-R", "/tmp/app.sock:"+web, host)
	rig.Equal(b.t, "the socket", app.ask("stat -c '%U %G %a' /tmp/app.sock"), "app app 600")
	rig.Equal(b.t, "root's socket", b.exchange(proxy.Direct, "unix", b.dir+"/s", ""), "")
	rig.Contains(b.t, app.ask(""), "the user may not connect there")
}

func testAgent(b box) {
	socket := filepath.Join(b.dir, "agent")
	listener := b.listen("unix", socket)
	context.AfterFunc(b.t.Context(), func() { _ = listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				_ = agent.ServeAgent(agent.NewKeyring(), conn)
			}()
		}
	}()
	// The guest has no ssh-add. This asks for the list of keys, whose reply has the type 12.
	listKeys := `perl -e '` + connectInPerl("$ENV{SSH_AUTH_SOCK}") +
		`syswrite S, pack("NC", 1, 11); read S, $reply, 5; print unpack("x4C", $reply)'`
	withAgent := func(args ...string) string {
		cmd := b.openSSH("ssh", args...)
		cmd.Env = append(cmd.Env, "SSH_AUTH_SOCK="+socket)
		return b.must(cmd)
	}
	rig.Equal(b.t, "with -A", withAgent("-A", host, listKeys), "12")
	rig.Equal(b.t, "without", withAgent(host, `echo "[$SSH_AUTH_SOCK]" /tmp/ssh-agent*`), "[] /tmp/ssh-agent*")
}

// testEditor takes the steps that the logs of VS Code's Remote-SSH show. Its script is piped to a
// shell, waits for scp to bring the server, starts that with no nohup, and stays. The editor reaches
// the server through -D or a forward to its socket, and finds it again after ssh was killed.
func testEditor(b box) {
	b.write("server", `$| = 1;
		socket $port, 2, 1, 0; bind $port, pack("S n C4 x8", 2, 0, 127, 0, 0, 1); listen $port, 5;
		socket $socket, 1, 1, 0; bind $socket, pack("S Z108", 1, "/tmp/editor.sock"); listen $socket, 5;
		print unpack("x2 n", getsockname $port), "\n";
		for $listener ($port, $socket, $port) { accept $client, $listener; print $client "hello"; close $client }`)
	b.write("server.done", "")
	socks := b.freeAddress()
	s := b.startShell("-D", socks, "-o", "ConnectTimeout=60", host, "bash")
	rig.Equal(b.t, "the system", s.ask(`mkdir .editor; echo $(uname -s) $SHELL ${SSH_CLIENT:+ssh}`), "Linux /bin/bash ssh")
	b.must(b.openSSH("scp", "server", "server.done", host+":/home/app/.editor"))
	port := s.ask(`cd .editor; perl server &>log </dev/null &
		until [ -s log ]; do sleep 0.1; done; cat log; while true; do sleep 180; printf ' '; done`)
	rig.Equal(b.t, "through -D", b.exchange(b.socks(socks), "tcp", "127.0.0.1:"+port, ""), "hello")
	s.kill()

	local, socks := b.freeAddress(), b.freeAddress()
	s = b.startShell("-D", socks, "-L", local+":/tmp/editor.sock", host)
	s.ask("echo")
	rig.Equal(b.t, "through the socket", b.exchange(proxy.Direct, "tcp", local, ""), "hello")
	rig.Equal(b.t, "by name", b.exchange(b.socks(socks), "tcp", "localhost:"+port, ""), "hello")
}

func testForkAndWake(b box) {
	fetch := fetchFrom("/tmp/fork.sock")
	s := b.startShell("-R", "/tmp/fork.sock:"+b.webServer(), host)
	rig.Equal(b.t, "before a fork", s.ask(fetch), "from the host")
	b.h.Run("clone", "dev", "fork")
	rig.Equal(b.t, "after it", s.ask(fetch), "from the host")
	rig.Eventually(b.t, "the fork has no socket", func() bool {
		return b.try(b.openSSH("ssh", "fork.mirage", "test ! -e /tmp/fork.sock")).Code == 0
	})
	b.h.Run("suspend", "fork")
	rig.Equal(b.t, "a suspended VM", b.ssh("fork.mirage", "hostname"), "fork")
	b.h.Run("stop", "--force", "fork")

	for _, process := range b.h.Processes() {
		if process.Program == "mirage" && process.Parent == s.pid {
			rig.Must(b.t, syscall.Kill(process.PID, syscall.SIGKILL))
		}
	}
	rig.Eventually(b.t, "the socket has gone with its proxy", func() bool {
		return b.h.Try("exec", "dev", "--", "test ! -e /tmp/fork.sock").Code == 0
	})
}
