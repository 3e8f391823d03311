package fleet

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/rpc"
)

// remote is the op.Caller of one host. Each call has a connection of its own, and
// is never repeated.
type remote struct {
	*Fleet
	host Host
	// copier is nil for a call that has no copies to make.
	copier op.Copier
}

func (f *Fleet) remote(host Host) remote { return remote{Fleet: f, host: host} }

func (r remote) WithCopier(copier op.Copier) op.Caller {
	r.copier = copier
	return r
}

func unreachable(host string, cause error) error {
	return errdefs.New(api.CodeUnavailable, "the host %s is unreachable: %w", host, cause).
		WithHint("Nothing was done. Its VMs return with it; see `mirage fleet status`.")
}

func (r remote) Call(ctx context.Context, req op.Request) (op.Result, error) {
	client, err := r.dial(ctx)
	if err != nil {
		return op.Result{}, err
	}
	defer client.Close()
	req.Client.Token = op.Token{} // the host goes by our certificate
	req.AlreadySwept = false      // it may be this host's first call of the command

	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	req.Ask = func(ctx context.Context, question json.RawMessage) (json.RawMessage, error) {
		return r.answer(ctx, client, question, abort)
	}
	go client.KeepAlive(timeouts.ping)
	// A host gets some time to end a call that was cancelled, but not for ever.
	stop := context.AfterFunc(ctx, func() {
		time.AfterFunc(timeouts.windDown, func() { _ = client.Close() })
	})
	defer stop()

	result, err := client.Call(ctx, req)
	if ctx.Err() != nil && (errdefs.Is(err, api.CodeCancelled) || errdefs.Is(err, api.CodeUnavailable)) {
		return result, context.Cause(ctx)
	}
	if err != nil {
		return result, fmt.Errorf("on %s: %w", r.host.Name, err)
	}
	return result, nil
}

func (r remote) dial(ctx context.Context) (*rpc.Client, error) {
	id, err := loadIdentity(identityPath(r.home))
	if err != nil {
		return nil, err
	}
	if time.Now().After(id.Leaf.NotAfter) {
		return nil, errdefs.New(api.CodeDenied, "your fleet identity has expired").
			WithHint("Ask the operator for a new one from `mirage fleet grant`.")
	}
	dialer := net.Dialer{Timeout: timeouts.connect}
	conn, err := dialer.DialContext(ctx, "tcp", r.host.Address)
	if err != nil {
		return nil, unreachable(r.host.Name, err)
	}
	secure := tls.Client(idleTimeoutConn{Conn: conn, timeout: timeouts.hostSilence}, id.config())
	handshake, cancel := context.WithTimeout(ctx, timeouts.handshake)
	defer cancel()
	if err := secure.HandshakeContext(handshake); err != nil {
		_ = conn.Close()
		if errors.As(err, new(*tls.CertificateVerificationError)) {
			const format = "%s is not of the fleet that your identity is for: %w"
			return nil, errdefs.New(api.CodeDenied, format, r.host.Name, err).
				WithHint("Ask the operator for an identity from `mirage fleet grant`.")
		}
		return nil, unreachable(r.host.Name, err)
	}
	if secure.ConnectionState().NegotiatedProtocol == formerProtocol {
		_ = secure.Close()
		return nil, errOldHost(r.host.Name)
	}
	return rpc.NewClient(secure)
}
