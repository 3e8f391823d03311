package sshserver_test

import (
	"io"
	"net"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/crypto/ssh/agent"
	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/sshserver"
	"github.com/mirage/mirage/tests/rig"
)

// Most of these connect to a listener of their own, so that each connection passes through the
// guest and back.

func TestPortsCarryDataAndItsEndBothWays(t *testing.T) {
	c := newBox(t).connect(sshserver.DefaultUser)
	listener, err := c.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)
	go shout(listener)
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	c.sh("echo 127.0.0.1 db.test >>/etc/hosts")

	// The first is more than a channel's window.
	for host, size := range map[string]int{"127.0.0.1": 3 << 20, "localhost": 1, "db.test": 1} {
		answer, err := c.ask("tcp", host+":"+port, strings.Repeat("a", size))
		rig.Must(t, err)
		rig.Equal(t, "the answer through "+host, answer == strings.Repeat("A", size), true)
	}
	var connections errgroup.Group
	for range 70 { // more than may wait in the guest
		connections.Go(func() error {
			_, err := c.ask("tcp", "localhost:"+port, "a")
			return err
		})
	}
	rig.Must(t, connections.Wait())

	_, err = c.ask("tcp", "127.0.0.2:"+port, "")
	rig.Contains(t, err.Error(), "connection refused")
	_, err = c.ask("tcp", "nowhere.test:"+port, "")
	rig.Contains(t, err.Error(), "finds no address")
	_, err = c.Listen("tcp", "127.0.0.1:"+port)
	rig.Equal(t, "a port that is taken is refused", err != nil, true)
	rig.Contains(t, <-c.warnings, "address already in use")

	rig.Must(t, listener.Close())
	_, err = c.ask("tcp", "127.0.0.1:"+port, "")
	rig.Contains(t, err.Error(), "connection refused")
	rig.Equal(t, "further warnings", len(c.warnings), 0)
}

func TestASocketIsPrivateAndGoesWithItsClient(t *testing.T) {
	b := newBox(t)
	c := b.connect(sshserver.DefaultUser)
	listener, err := c.ListenUnix("/tmp/a.sock")
	rig.Must(t, err)
	go shout(listener)
	rig.Equal(t, "the mode", c.sh("stat -c %A /tmp/a.sock"), "srw-------")
	answer, err := c.ask("unix", "/tmp/a.sock", "hello")
	rig.Must(t, err)
	rig.Equal(t, "the answer", answer, "HELLO")

	other := b.connect(sshserver.DefaultUser)
	other.sh("echo kept >/tmp/file; ln /tmp/a.sock /tmp/stale.sock")
	for _, taken := range []string{"/tmp/a.sock", "/tmp/file"} {
		_, err = other.ListenUnix(taken)
		rig.Equal(t, taken+" is refused", err != nil, true)
	}
	c.leave()
	rig.Equal(t, "what is left", other.sh("ls /tmp | xargs; cat /tmp/file"), "file stale.sock\nkept")
	_, err = other.ListenUnix("/tmp/stale.sock")
	rig.Must(t, err)
}

func TestARestartEndsAForwardsConnectionAndRenewsTheAgentsSocket(t *testing.T) {
	b := newBox(t)
	c := b.connect(sshserver.DefaultUser)
	hasSocket := func() bool {
		session := c.session()
		rig.Must(t, agent.RequestAgentForwarding(session))
		return session.Run(`test -O "$SSH_AUTH_SOCK" && grep -q "$SSH_AUTH_SOCK" /proc/net/unix`) == nil
	}
	rig.Equal(t, "at first", hasSocket(), true)
	forwarder := b.connect(sshserver.DefaultUser)
	_, err := forwarder.Listen("tcp", "127.0.0.1:0")
	rig.Must(t, err)

	_, err = op.Await(t.Context(), b.caller, api.VMStop, api.StopArgs{Name: "dev", Force: true})
	rig.Must(t, err)
	rig.Contains(t, <-forwarder.warnings, "A forward from the guest has ended")
	rig.Equal(t, "the end of its connection", forwarder.Wait(), io.EOF)

	_, err = op.Await(t.Context(), b.caller, api.VMStart, api.StartArgs{Name: "dev"})
	rig.Must(t, err)
	rig.Eventually(t, "there is a new socket", hasSocket)
}

func TestMalformedAndUnknownRequestsAreRefused(t *testing.T) {
	c := newBox(t).connect(sshserver.DefaultUser)
	type target struct {
		Host     string
		Port     uint32
		From     string
		FromPort uint32
	}
	for _, payload := range [][]byte{nil, {0, 0, 0, 0}, ssh.Marshal(target{Host: "localhost", Port: 70000})} {
		for _, kind := range []string{"direct-tcpip", "direct-streamlocal@openssh.com", "tun@openssh.com"} {
			_, _, err := c.OpenChannel(kind, payload)
			rig.Equal(t, kind+" is refused", err != nil, true)
		}
		for _, kind := range []string{"tcpip-forward", "cancel-tcpip-forward", "streamlocal-forward@openssh.com"} {
			accepted, _, err := c.SendRequest(kind, true, payload)
			rig.Must(t, err)
			rig.Equal(t, kind+" is accepted", accepted, false)
		}
	}
	rig.Equal(t, "an unknown subsystem is refused", c.session().RequestSubsystem("netconf") != nil, true)
	rig.Equal(t, "the connection still works", c.sh("echo yes"), "yes")
}
