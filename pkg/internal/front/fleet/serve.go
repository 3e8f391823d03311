package fleet

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/rpc"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Serve is a host's endpoint, which runs its fronts' calls through local. When ctx ends it
// suspends the host's VMs, since Nomad ends a task's children with it.
func Serve(ctx context.Context, home store.Home, local op.Caller, port int, identityFile string) error {
	id, err := loadIdentity(identityFile)
	if err != nil {
		return err
	}
	address := net.JoinHostPort(os.Getenv("NOMAD_IP_mirage"), strconv.Itoa(port))
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })

	host := endpoint{home: home, local: local, identity: id, claims: newClaims()}
	var connections sync.WaitGroup
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors, or ending
			continue
		}
		connections.Go(func() {
			if err := host.serve(ctx, conn); err != nil {
				zap.L().Warn("a connection failed", zap.String("peer", conn.RemoteAddr().String()), zap.Error(err))
			}
		})
	}
	connections.Wait()
	return host.evacuateAll()
}

// endpoint is what the connections of a host share.
type endpoint struct {
	home     store.Home
	local    op.Caller
	identity identity
	claims   *claims
}

func (e endpoint) evacuateAll() error {
	vms := slices.DeleteFunc(e.home.List(), func(v *store.VM) bool { return !v.Status.State.Live() })
	errs := make([]error, len(vms))
	var evacuations sync.WaitGroup
	for i, v := range vms {
		evacuations.Go(func() {
			errs[i] = panics.Catch(func() error { return evacuate(e.local, v) })
		})
	}
	evacuations.Wait()
	return errors.Join(errs...)
}

func (e endpoint) serve(ctx context.Context, conn net.Conn) (err error) {
	defer panics.Recover(&err)
	secure := tls.Server(idleTimeoutConn{Conn: conn, timeout: timeouts.frontSilence}, e.identity.config())
	defer secure.Close()
	handshake, cancel := context.WithTimeout(ctx, timeouts.frontSilence)
	defer cancel()
	if err := secure.HandshakeContext(handshake); err != nil {
		return err
	}
	state := secure.ConnectionState()
	if state.NegotiatedProtocol == formerProtocol {
		return refuseOldFront(handshake, secure)
	}
	subject := state.PeerCertificates[0].Subject
	rpc.Serve(ctx, secure, &connection{
		endpoint: e,
		name:     subject.CommonName,
		profile:  strings.Join(subject.OrganizationalUnit, ""),
	})
	return nil
}

// connection runs the calls of one authenticated front. A front calls only one operation on
// each connection, so a connection has at most one run that lends its agent.
type connection struct {
	endpoint
	// name and profile come from the front's certificate.
	name, profile string
	// lentAgent is set while a run waits for the front to make a copy.
	lentAgent atomic.Pointer[op.Tunnel]
}

func (c *connection) Call(ctx context.Context, req op.Request) (op.Result, error) {
	switch req.Op {
	case claimCall:
		return op.Result{}, c.claims.hold(ctx, req)
	case lentAgentCall:
		agent := c.lentAgent.Load()
		if agent == nil {
			return op.Result{}, errdefs.New(api.CodeWrongState, "no run waits for a copy")
		}
		return op.Result{}, (*agent)(ctx, req.Streams)
	}

	client, err := c.clientOf(req.Client)
	if err != nil {
		return op.Result{}, err
	}
	req.Client = client
	booked, err := newBookings(c.home, req)
	if err != nil {
		return op.Result{}, err
	}
	defer booked.close()
	req.Front = callingFront{bookings: booked, connection: c}
	return c.local.Call(ctx, req)
}

// clientOf lets the certificate decide who calls. A front whose certificate has no profile
// may choose one, to narrow itself.
func (c *connection) clientOf(claimed op.Client) (op.Client, error) {
	client := claimed
	client.Name = "fleet:" + c.name + "/" + claimed.Name
	// The front's folder means nothing here.
	client.Dir = ""
	client.DirGiven = false
	client.Profile = cmp.Or(claimed.Profile, c.profile)
	if c.profile != "" && client.Profile != c.profile {
		const format = "your fleet identity is held to the profile %s, and cannot act as %s"
		return client, errdefs.New(api.CodeDenied, format, c.profile, client.Profile).
			WithHint("Start the server with `mirage mcp --profile %s`, "+
				"or ask the operator for another identity.", c.profile)
	}
	return client, nil
}

// idleTimeoutConn is a connection that fails when its peer falls silent.
type idleTimeoutConn struct {
	net.Conn
	timeout time.Duration
}

func (c idleTimeoutConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.timeout)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}
