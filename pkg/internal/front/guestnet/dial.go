// Package guestnet lets a face connect and listen inside a guest, which needs no network for
// that. Each connection is one call of an operation, so it is judged, audited and routed like
// any other. Every caller here must be bound to a client, as one from op.As is.
package guestnet

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// DialPort connects to a TCP port of the guest itself. ctx bounds only the opening. If nothing
// listens there, the error has the code api.CodeUnavailable.
func DialPort(ctx context.Context, caller op.Caller, vm string, port int) (Conn, error) {
	return dial(ctx, caller, api.DialArgs{Name: vm, GuestAddress: api.GuestAddress{Port: port}})
}

func dial(ctx context.Context, caller op.Caller, args api.DialArgs) (Conn, error) {
	call, err := begin(ctx, caller, api.VMDial, args, &wire.None{})
	if err != nil {
		return nil, err
	}
	return newConn(call, addr(args.Name)), nil
}
