package agentclient

import (
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// maxAddresses bounds the addresses that a guest may claim.
const maxAddresses = 64

// Ping returns once the agent has answered.
func (c *Client) Ping(ctx context.Context) error {
	_, err := ask(ctx, c, wire.CallPing, wire.None{})
	return err
}

// Setup brings the guest in line with the host. Call it after every boot,
// restore, fork and resume; what has not changed costs nothing.
func (c *Client) Setup(ctx context.Context, setup wire.Setup) error {
	_, err := ask(ctx, c, wire.CallSetup, setup)
	return err
}

// SetBootID has a Linux guest show id as its boot id until it restarts.
func (c *Client) SetBootID(ctx context.Context, id string) error {
	_, err := ask(ctx, c, wire.CallSetBootID, wire.BootID{ID: id})
	return err
}

// Sync readies the guest for a snapshot: it finishes the work that the boot put
// off, and writes all that is cached to the disks.
func (c *Client) Sync(ctx context.Context) error {
	_, err := ask(ctx, c, wire.CallSync, wire.None{})
	return err
}

// Shutdown begins an orderly power-off. The machine's end says that it is done.
func (c *Client) Shutdown(ctx context.Context) error {
	_, err := ask(ctx, c, wire.CallShutdown, wire.None{})
	return err
}

// Info returns what the guest says about itself, made fit to print.
func (c *Client) Info(ctx context.Context) (wire.Info, error) {
	info, err := ask(ctx, c, wire.CallInfo, wire.None{})
	info.OS = wire.Printable(info.OS)
	info.Kernel = wire.Printable(info.Kernel)
	info.Hostname = wire.Printable(info.Hostname)
	info.Addresses = info.Addresses[:min(len(info.Addresses), maxAddresses)]
	for i, address := range info.Addresses {
		info.Addresses[i] = address.WithZone("")
	}
	return info, err
}

// Usage returns what the guest says that it has used.
func (c *Client) Usage(ctx context.Context) (wire.Usage, error) {
	return ask(ctx, c, wire.CallUsage, wire.None{})
}

// IsBuildOf reports whether the agent that runs is the program at path on the host.
func (c *Client) IsBuildOf(ctx context.Context, path string) (bool, error) {
	wanted, err := wire.BuildOf(path)
	if err != nil {
		return false, err
	}
	running, err := ask(ctx, c, wire.CallBuild, wire.None{})
	if errdefs.Is(err, api.CodeUnsupported) {
		return false, nil // it is older than the call
	}
	return running == wanted, err
}

// Dial connects to a TCP port on the guest's loopback or its own address. The
// connection outlives ctx if its stream does.
func (c *Client) Dial(ctx context.Context, port int) (Conn, error) {
	return connect(ctx, c, wire.CallDial, wire.Dial{Port: port})
}
