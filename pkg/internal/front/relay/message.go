package relay

import (
	"context"
	"encoding/json"
)

type (
	callerKey   struct{}
	listenerKey struct{}
)

// Tell sends a message to the caller of the relayed call that ctx belongs to.
func Tell[T any](ctx context.Context, message T) error {
	data, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return send(ctx.Value(callerKey{}).(*sender), toCaller{Message: data})
}

// Listen returns a context whose calls pass what they are told to listener, which
// must not block.
func Listen(ctx context.Context, listener func(json.RawMessage)) context.Context {
	return context.WithValue(ctx, listenerKey{}, listener)
}

func hear(ctx context.Context, message json.RawMessage) {
	if listener, ok := ctx.Value(listenerKey{}).(func(json.RawMessage)); ok {
		listener(message)
	}
}
