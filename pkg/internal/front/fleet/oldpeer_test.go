package fleet

import (
	"context"
	"crypto/tls"
	"encoding/gob"
	"io"
	"net"
	"testing"
	"time"

	"github.com/hashicorp/yamux"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

// speakingOnlyTheFormer returns the TLS settings of a peer from before the present protocol.
func speakingOnlyTheFormer(id identity) *tls.Config {
	config := id.config()
	config.NextProtos = []string{formerProtocol}
	return config
}

func TestAnOldHostIsNamedWithItsUpgrade(t *testing.T) {
	f, id := frontOf(t, idleNomad)
	old := listenAs(t, "attic", func(conn net.Conn) {
		_, _ = io.Copy(io.Discard, tls.Server(conn, speakingOnlyTheFormer(id)))
	})
	_, err := f.remote(old).Call(t.Context(), op.Request{Op: api.VMList.Name()})
	expectError(t, err, api.CodeUnsupported, "the host attic runs an older Mirage")
	rig.Contains(t, errdefs.From(err).Hint, "mirage fleet init")
}

func TestAnOldFrontIsToldToUpgrade(t *testing.T) {
	f, id := frontOf(t, idleNomad)
	host := listenAs(t, "new", func(conn net.Conn) { _ = endpoint{identity: id}.serve(t.Context(), conn) })
	own, err := loadIdentity(identityPath(f.home))
	rig.Must(t, err)
	dialer := tls.Dialer{Config: speakingOnlyTheFormer(own)}
	conn, err := dialer.DialContext(t.Context(), "tcp", host.Address)
	rig.Must(t, err)
	session, err := yamux.Client(conn, nil)
	rig.Must(t, err)
	defer session.Close()
	stream, err := session.Open()
	rig.Must(t, err)
	rig.Must(t, gob.NewEncoder(stream).Encode(struct{ Op string }{"vm_list"}))

	// These are the fields that such a front reads.
	var reply struct {
		Stdout []byte
		Error  *struct{ Code, Message, Hint string }
	}
	rig.Must(t, gob.NewDecoder(stream).Decode(&reply))
	rig.Equal(t, "the code", reply.Error.Code, "unsupported")
	rig.Contains(t, reply.Error.Hint, "Upgrade Mirage")
}

func TestAnOldFrontThatStaysDoesNotHoldUpTheHostsEnd(t *testing.T) {
	near, far := net.Pipe()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		_ = refuseOldFront(ctx, far)
	}()
	session, err := yamux.Client(near, nil)
	rig.Must(t, err)
	defer session.Close()
	stream, err := session.Open()
	rig.Must(t, err)
	var reply struct{ Error *api.Error }
	rig.Must(t, gob.NewDecoder(stream).Decode(&reply))

	cancel()
	select {
	case <-ended:
	case <-time.After(10 * time.Second):
		t.Error("the host still waits for the front to hang up")
	}
}
