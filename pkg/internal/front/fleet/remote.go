package fleet

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/pkg/internal/front/relay"
	"github.com/mirage/mirage/pkg/internal/panics"
)

// remote is the op.Caller of one host. Each call has a connection of its own, and
// is never repeated.
type remote struct {
	*Fleet
	host Host
	// copier is nil for a call that has no copies to make.
	copier ops.Copier
}

func (f *Fleet) remote(host Host) remote { return remote{Fleet: f, host: host} }

func (r remote) WithCopier(copier ops.Copier) op.Caller {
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

	ctx, fail := context.WithCancelCause(ctx)
	var answering sync.WaitGroup
	defer answering.Wait()
	defer fail(nil)
	go client.KeepAlive(timeouts.ping)
	defer context.AfterFunc(ctx, func() {
		time.AfterFunc(timeouts.windDown, func() { _ = client.Close() })
	})()
	result, err := client.Call(relay.Listen(ctx, func(message json.RawMessage) {
		answering.Go(func() {
			if err := panics.Catch(func() error { return r.answer(ctx, client, message) }); err != nil {
				fail(err)
			}
		})
	}), req)
	if ctx.Err() != nil && (errdefs.Is(err, api.CodeCancelled) || errdefs.Is(err, api.CodeUnavailable)) {
		return result, context.Cause(ctx)
	} else if err != nil {
		return result, fmt.Errorf("on %s: %w", r.host.Name, err)
	}
	return result, nil
}

// answer does what the host has asked for. Its error ends the call.
func (r remote) answer(ctx context.Context, host op.Caller, message json.RawMessage) error {
	var asked question
	if err := json.Unmarshal(message, &asked); err != nil {
		return err
	}
	given := answer{ID: asked.ID}
	var err error
	switch {
	case asked.Copy == nil:
		if _, err := r.Place(ctx, asked.Ticket, Preference{Only: r.host.NodeID}); err != nil {
			return err
		}
	case r.copier == nil:
		return errdefs.New(api.CodeInvalidArgument, "%s asked for a copy that is no part of the call", r.host.Name)
	default:
		if given.Copy, err = r.copier(ctx, host, *asked.Copy); err != nil {
			given.Error = errdefs.From(err)
		}
	}
	// If the connection has failed, the call reports that itself.
	_, _ = host.Call(ctx, op.Request{Op: answerOp, Args: encode(given)})
	return nil
}

func (r remote) dial(ctx context.Context) (*relay.Client, error) {
	id, err := loadIdentity(identityPath(r.home))
	if err != nil {
		return nil, err
	}
	if time.Now().After(id.Leaf.NotAfter) {
		return nil, errdefs.New(api.CodeDenied, "your fleet identity has expired").WithHint("Ask the operator for a new one from `mirage fleet grant`.")
	}
	conn, err := (&net.Dialer{Timeout: timeouts.connect}).DialContext(ctx, "tcp", r.host.Address)
	if err != nil {
		return nil, unreachable(r.host.Name, err)
	}
	secure := tls.Client(watched{conn, timeouts.hostSilence}, id.config())
	handshake, cancel := context.WithTimeout(ctx, timeouts.handshake)
	defer cancel()
	if err := secure.HandshakeContext(handshake); err != nil {
		_ = conn.Close()
		if errors.As(err, new(*tls.CertificateVerificationError)) {
			return nil, errdefs.New(api.CodeDenied, "%s is not of the fleet that your identity is for: %w", r.host.Name, err).
				WithHint("Ask the operator for an identity from `mirage fleet grant`.")
		}
		return nil, unreachable(r.host.Name, err)
	}
	return relay.NewClient(secure)
}
