//go:build linux

package macos

import (
	"bufio"
	"context"
	"crypto/ed25519"
	"errors"
	"flag"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// serveSSH plays a guest's Remote Login and its sudo on loopback.
func (m mac) serveSSH() Dialer {
	_, key, err := ed25519.GenerateKey(nil)
	m.must(err)
	signer, err := ssh.NewSignerFromKey(key)
	m.must(err)
	logIn := func(peer ssh.ConnMetadata, ask ssh.KeyboardInteractiveChallenge) (*ssh.Permissions, error) {
		answers, err := ask("", "", []string{"Password:"}, []bool{false})
		if err != nil {
			return nil, err
		}
		if peer.User() != admin.Name || answers[0] != admin.Password {
			return nil, errors.New("wrong password")
		}
		return nil, nil
	}
	config := &ssh.ServerConfig{KeyboardInteractiveCallback: logIn}
	config.AddHostKey(signer)
	listener, err := new(net.ListenConfig).Listen(m.Context(), "tcp", "127.0.0.1:0")
	m.must(err)
	m.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			if _, sessions, requests, err := ssh.NewServerConn(conn, config); err == nil {
				go ssh.DiscardRequests(requests)
				for session := range sessions {
					m.serveCommand(session)
				}
			}
		}
	}()
	return func(ctx context.Context) (io.ReadWriteCloser, error) {
		return new(net.Dialer).DialContext(ctx, "tcp", listener.Addr().String())
	}
}

func (m mac) serveCommand(session ssh.NewChannel) {
	channel, requests, _ := session.Accept()
	defer channel.Close()
	request := <-requests
	_ = request.Reply(true, nil)
	words := strings.Split(m.output("sh", "-c", `printf '%s\0' `+string(request.Payload[4:])), "\x00")
	status := m.sudo(words[:len(words)-1], channel)
	_, _ = channel.SendRequest("exit-status", false, ssh.Marshal(struct{ Status uint32 }{uint32(status)}))
}

// sudo plays the guest's sudo. Like the real one, it reads no password when it needs
// none, even with -k: under a NOPASSWD rule, and when callers ask to be themselves.
func (m mac) sudo(argv []string, channel ssh.Channel) int {
	flags := flag.NewFlagSet(argv[0], flag.ContinueOnError)
	flags.Bool("k", false, "")
	flags.String("p", "", "")
	neverAsk := flags.Bool("n", false, "")
	fromStdin := flags.Bool("S", false, "")
	user := flags.String("u", "root", "")
	if argv[0] != "sudo" || flags.Parse(argv[1:]) != nil {
		return 127
	}
	stdin := bufio.NewReader(channel)
	_, noRule := os.Stat(m.inGuest(nopasswdRule))
	if noRule != nil && *user != admin.Name {
		if *neverAsk || !*fromStdin {
			return 1
		}
		if password, _ := stdin.ReadString('\n'); password != admin.Password+"\n" {
			return 1
		}
	}
	if flags.Arg(0) == "true" {
		return 0
	}
	input, _ := io.ReadAll(stdin)
	status, _ := m.guest()(m.Context(), Command{
		User: *user, Argv: flags.Args(), Stdin: input, Stdout: channel, Stderr: channel.Stderr(),
	})
	return status
}

// nopasswdRule is the file whose presence has the guest's sudo ask for nothing.
const nopasswdRule = "/private/etc/nopasswd"

func TestThePasswordNeverReachesACommand(t *testing.T) {
	for _, c := range []struct {
		name, user string
		nopasswd   bool
	}{
		{name: "sudo asks"},
		{name: "NOPASSWD", nopasswd: true},
		{name: "as the account itself", user: admin.Name},
	} {
		t.Run(c.name, func(t *testing.T) {
			m := newMac(t)
			if c.nopasswd {
				m.Set("volume" + nopasswdRule)
			}
			guest, err := ThroughSSH(t.Context(), m.serveSSH(), admin)
			m.must(err)
			defer guest.Close()
			_, err = guest.run(t.Context(), Command{
				User:  c.user,
				Argv:  []string{"sh", "-c", `umask 077 && cat >"$1"`, "sh", "/input"},
				Stdin: []byte("the input"),
			})
			m.must(err)
			m.hasFile("/input", 0o600, "the input")
		})
	}
}

func TestTheAgentComesBySSH(t *testing.T) {
	m := newMac(t)
	dial, booting := m.serveSSH(), true
	guest, err := ThroughSSH(t.Context(), func(ctx context.Context) (io.ReadWriteCloser, error) {
		if booting {
			booting = false
			return nil, errdefs.New(api.CodeUnavailable, "still booting")
		}
		return dial(ctx)
	}, admin)
	m.must(err)
	defer guest.Close()
	program := strings.Repeat("\x00\n\xff'", 1<<18)
	m.must(guest.InstallAgent(t.Context(), m.agent(program)))
	m.hasFile("/usr/local/libexec/mirage-guest", 0o755, program)
	m.hasDaemon()
	_, err = guest.runAsRoot(t.Context(), "pmset", "it's wrong")
	m.expect(err, api.CodeInternal, "status 1: pmset: unexpected arguments")
}

func TestSSHThatNeverComesTimesOut(t *testing.T) {
	m := newMac(t)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	stranger := admin
	stranger.Password = "another"
	_, err := ThroughSSH(ctx, m.serveSSH(), stranger)
	m.expect(err, api.CodeTimeout, "Remote Login did not come up")
}
