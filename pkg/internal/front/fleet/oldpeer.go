package fleet

import (
	"context"
	"encoding/gob"
	"io"
	"net"

	"github.com/hashicorp/yamux"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Fronts and hosts must speak the same protocol, which they agree on in the TLS handshake.
// Each side also offers the name of the former one, only to be able to say what to upgrade.
const (
	protocol       = "mirage-call/2"
	formerProtocol = "mirage-relay/1"
)

func errOldHost(name string) error {
	return errdefs.New(api.CodeUnsupported, "the host %s runs an older Mirage, which this one cannot call", name).
		WithHint("Upgrade Mirage on that host. Then run `mirage fleet init`, which restarts the endpoints.")
}

// refuseOldFront answers a front's first call with an error, in the form that it can show:
// a gob value on a yamux stream.
func refuseOldFront(ctx context.Context, conn net.Conn) error {
	config := yamux.DefaultConfig()
	config.LogOutput = io.Discard
	session, err := yamux.Server(conn, config)
	if err != nil {
		return err
	}
	defer session.Close()
	// A host that is ending waits for its connections before it suspends its VMs.
	stop := context.AfterFunc(ctx, func() { _ = session.Close() })
	defer stop()
	stream, err := session.AcceptStreamWithContext(ctx)
	if err != nil {
		return err
	}
	refusal := errdefs.New(api.CodeUnsupported, "this host runs a newer Mirage, which your front cannot call").
		WithHint("Upgrade Mirage on your machine.")
	if err := gob.NewEncoder(stream).Encode(struct{ Error *api.Error }{refusal}); err != nil {
		return err
	}
	// The front hangs up once it has read that. Closing sooner could lose it.
	_, _ = io.Copy(io.Discard, stream)
	return refusal
}
