package agentclient

import (
	"context"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// Home returns the home folder of a user, and for the empty string that of the image's own.
func (c *Client) Home(ctx context.Context, user string) (string, error) {
	home, err := ask(ctx, c, wire.CallHome, wire.AskHome{User: user})
	return home.Dir, err
}

// Login is Home with all that the agent tells of the user.
func (c *Client) Login(ctx context.Context, user string) (wire.Home, error) {
	return ask(ctx, c, wire.CallHome, wire.AskHome{User: user})
}
