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

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/op"
	"github.com/mirage/mirage/pkg/internal/relay"
)

const (
	dialTime = 3 * time.Second
	// A front pings while a call lasts, and gives a silent host up.
	pingInterval = 2 * time.Second
	hostSilence  = 15 * time.Second
)

// remote is the op.Caller of one host. Each call has a connection of its own, and
// is never repeated.
type remote struct {
	*Fleet
	host Host
}

func unreachable(host string, cause error) error {
	return errdefs.New(errdefs.Unavailable, "the host %s is unreachable: %w", host, cause).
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
	var bookings sync.WaitGroup
	defer bookings.Wait()
	defer fail(nil)
	go client.KeepAlive(pingInterval)
	// The host says when it is about to start a VM that has no room booked.
	result, err := client.Call(relay.Listen(ctx, func(message json.RawMessage) {
		bookings.Go(func() {
			var ticket Ticket
			err := json.Unmarshal(message, &ticket)
			if err == nil {
				_, err = r.Place(ctx, ticket, Preference{Only: r.host.NodeID})
			}
			if err != nil {
				fail(err)
			}
		})
	}), req)
	if errdefs.Is(err, errdefs.Cancelled) && ctx.Err() != nil {
		return result, context.Cause(ctx)
	} else if err != nil {
		return result, fmt.Errorf("on %s: %w", r.host.Name, err)
	}
	return result, nil
}

func (r remote) dial(ctx context.Context) (*relay.Client, error) {
	id, err := loadIdentity(identityPath(r.home))
	if err != nil {
		return nil, err
	}
	if time.Now().After(id.Leaf.NotAfter) {
		return nil, errdefs.New(errdefs.Denied, "your fleet identity has expired").WithHint("Ask the operator for a new one from `mirage fleet grant`.")
	}
	conn, err := (&net.Dialer{Timeout: dialTime}).DialContext(ctx, "tcp", r.host.Address)
	if err != nil {
		return nil, unreachable(r.host.Name, err)
	}
	secure := tls.Client(watched{conn, hostSilence}, id.config())
	if err := secure.HandshakeContext(ctx); err != nil {
		_ = conn.Close()
		if errors.As(err, new(*tls.CertificateVerificationError)) {
			return nil, errdefs.New(errdefs.Denied, "%s is not of the fleet that your identity is for: %w", r.host.Name, err).
				WithHint("Ask the operator for an identity from `mirage fleet grant`.")
		}
		return nil, unreachable(r.host.Name, err)
	}
	return relay.NewClient(secure)
}
