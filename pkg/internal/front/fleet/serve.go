package fleet

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/pkg/internal/front/relay"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Serve is a host's endpoint. When ctx ends it suspends the host's VMs, since Nomad
// ends a task's children with it.
func Serve(ctx context.Context, home store.Home, port int, identityFile string) error {
	id, err := loadIdentity(identityFile)
	if err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(os.Getenv("NOMAD_IP_mirage"), strconv.Itoa(port)))
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })

	host := endpoint{home: home, identity: id, claims: &claims{held: map[string]bool{}}}
	var work sync.WaitGroup
	for ctx.Err() == nil {
		conn, err := listener.Accept()
		if err != nil {
			time.Sleep(100 * time.Millisecond) // out of descriptors, or ending
			continue
		}
		work.Go(func() {
			if err := host.serve(ctx, conn); err != nil {
				zap.L().Warn("a connection failed", zap.String("peer", conn.RemoteAddr().String()), zap.Error(err))
			}
		})
	}
	work.Wait()

	vms := slices.DeleteFunc(home.List(), func(v *store.VM) bool { return !v.Status.State.Live() })
	errs := make([]error, len(vms))
	for i, v := range vms {
		work.Go(func() { errs[i] = panics.Catch(func() error { return evacuate(v) }) })
	}
	work.Wait()
	return errors.Join(errs...)
}

// endpoint is what the connections of a host share.
type endpoint struct {
	home     store.Home
	identity identity
	claims   *claims
}

func (e endpoint) serve(ctx context.Context, conn net.Conn) (err error) {
	defer panics.Recover(&err)
	secure := tls.Server(watched{conn, timeouts.frontSilence}, e.identity.config())
	defer secure.Close()
	handshake, cancel := context.WithTimeout(ctx, timeouts.frontSilence)
	defer cancel()
	if err := secure.HandshakeContext(handshake); err != nil {
		return err
	}
	subject := secure.ConnectionState().PeerCertificates[0].Subject
	peer := front{endpoint: e, questions: &questions{}, name: subject.CommonName, profile: strings.Join(subject.OrganizationalUnit, "")}
	if peer.local, err = ops.ForCommand(ops.ServeFront(peer.questions.copy)); err != nil {
		return err
	}
	return relay.Serve(ctx, secure, peer)
}

// front runs the calls of one authenticated connection.
type front struct {
	endpoint
	local         op.Caller
	questions     *questions
	name, profile string
}

func (f front) Call(ctx context.Context, req op.Request) (_ op.Result, err error) {
	defer panics.Recover(&err)
	switch req.Op {
	case answerOp:
		return f.questions.take(req.Args)
	case claimOp:
		return f.claims.hold(ctx, req)
	}
	// The certificate decides. One with no profile may choose one, to narrow itself.
	req.Client.Name, req.Client.Dir = "fleet:"+f.name+"/"+req.Client.Name, ""
	if req.Client.Profile = cmp.Or(req.Client.Profile, f.profile); f.profile != "" && req.Client.Profile != f.profile {
		return op.Result{}, errdefs.New(api.CodeDenied, "your fleet identity is held to the profile %s, and cannot act as %s", f.profile, req.Client.Profile).
			WithHint("Start the server with --profile %s, or ask the operator for another identity.", f.profile)
	}

	b := &bookings{home: f.home, front: f.questions, locks: map[string]*os.File{}}
	defer b.close()
	if req.Ticket != nil {
		if err := errors.Join(json.Unmarshal(req.Ticket, &b.brought), b.open(b.brought.ID)); err != nil {
			return op.Result{}, err
		}
	}
	return f.local.Call(machine.WithAdmission(ctx, b.admit), req)
}

// watched is a connection that fails when its peer falls silent.
type watched struct {
	net.Conn
	silence time.Duration
}

func (w watched) Read(p []byte) (int, error) {
	if err := w.SetReadDeadline(time.Now().Add(w.silence)); err != nil {
		return 0, err
	}
	return w.Conn.Read(p)
}
