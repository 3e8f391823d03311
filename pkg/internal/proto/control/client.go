package control

import (
	"context"
	"encoding/json"
	"io"
	"time"

	"google.golang.org/grpc"

	"github.com/mirage/mirage/pkg/internal/health"
	"github.com/mirage/mirage/pkg/internal/proto/control/controlpb"
)

// The deadlines of requests. They are for a supervisor that answers probes and still
// does not finish, so they leave room for a large guest on a slow host.
const (
	// quickTimeout is for a request that waits for nothing.
	quickTimeout = time.Minute
	// changeTimeout is for one that waits for the guest.
	changeTimeout = 10 * time.Minute
	// slowTimeout is for one that waits for a boot, or writes a whole memory.
	slowTimeout = 30 * time.Minute
)

// Client is a front's connection to one supervisor. control.proto describes each call.
// Every call ends with ErrUnresponsive when the supervisor stops answering probes.
type Client struct {
	conn   grpc.ClientConnInterface
	hangUp func() error
	rpc    controlpb.SupervisorClient
	health health.Monitor
}

// Close hangs up, which also ends a Hold. It leaves the supervisor running.
func (c *Client) Close() error { return c.hangUp() }

// method is a request and its reply, as gRPC generates it.
type method[Request, Reply any] func(context.Context, Request, ...grpc.CallOption) (Reply, error)

// call makes one request, with a deadline.
func call[Request, Reply any](
	ctx context.Context, c *Client, timeout time.Duration,
	send method[Request, Reply], request Request,
) (Reply, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, overdueError(timeout))
	defer cancel()
	ctx, stop := c.health.Watch(ctx)
	defer stop()
	reply, err := send(ctx, request)
	return reply, callError(ctx, err)
}

// command makes a request that has no arguments and no result.
func (c *Client) command(
	ctx context.Context, timeout time.Duration, send method[*empty, *empty],
) error {
	_, err := call(ctx, c, timeout, send, &empty{})
	return err
}

// Ready waits until commands can run.
func (c *Client) Ready(ctx context.Context) error {
	return c.command(ctx, slowTimeout, c.rpc.Ready)
}

// Pause halts the guest's processors.
func (c *Client) Pause(ctx context.Context) error {
	return c.command(ctx, changeTimeout, c.rpc.Pause)
}

// Resume undoes Pause. It waits for a VM that is starting.
func (c *Client) Resume(ctx context.Context) error {
	return c.command(ctx, slowTimeout, c.rpc.Resume)
}

// Suspend saves the guest's memory in the VM's folder and ends the supervisor.
func (c *Client) Suspend(ctx context.Context) error {
	return c.command(ctx, slowTimeout, c.rpc.Suspend)
}

// Reconfigure applies the VM's record to the running VM.
func (c *Client) Reconfigure(ctx context.Context) error {
	return c.command(ctx, changeTimeout, c.rpc.Reconfigure)
}

// Eject takes the ISO out of the running machine.
func (c *Client) Eject(ctx context.Context) error {
	return c.command(ctx, changeTimeout, c.rpc.Eject)
}

// Stop returns once the VM is stopped, or destroyed if it is scratch. It reports
// whether a guest that was asked to shut down had its power cut in the end.
func (c *Client) Stop(ctx context.Context, force bool) (forced bool, err error) {
	reply, err := call(ctx, c, changeTimeout, c.rpc.Stop, &controlpb.StopRequest{Force: force})
	return reply.GetForced(), err
}

// Capture fills dir with a frozen bundle of the machine as it is now.
func (c *Client) Capture(ctx context.Context, dir string) (Capture, error) {
	request := &controlpb.CaptureRequest{Dir: dir, KnowsPages: true}
	reply, err := call(ctx, c, slowTimeout, c.rpc.Capture, request)
	if err != nil {
		return Capture{}, err
	}
	capture := Capture{Pause: time.Duration(reply.GetPauseUs()) * time.Microsecond}
	err = json.Unmarshal(reply.GetBundle(), &capture.Bundle)
	return capture, err
}

// FreezeAttached keeps a helper's first attached disk as it is now. It returns the name of the
// frozen disk, which is in the same folder.
func (c *Client) FreezeAttached(ctx context.Context) (name string, err error) {
	reply, err := call(ctx, c, slowTimeout, c.rpc.FreezeAttached, &empty{})
	return reply.GetName(), err
}

// Hold ties a scratch VM's life to this connection, so that it ends however the
// front does. Only its beginning is probed, since a spare is held for hours.
func (c *Client) Hold(ctx context.Context) error {
	opening, cancel := context.WithTimeoutCause(ctx, quickTimeout, overdueError(quickTimeout))
	defer cancel()
	opening, stopWatching := c.health.Watch(opening)
	defer stopWatching()
	lifetime, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	// The stream outlives this call, so hang up only if the opening is cut short.
	disarm := context.AfterFunc(opening, hangUp)
	defer disarm()

	stream, err := c.rpc.Hold(lifetime, &empty{})
	if err != nil {
		return callError(opening, err)
	}
	_, err = stream.Recv()
	return callError(opening, err)
}

// Open returns a byte stream to the target, and the password that it asks for,
// if any. ctx bounds only the opening, and the stream has no deadline.
func (c *Client) Open(
	ctx context.Context, target Target,
) (_ io.ReadWriteCloser, password string, err error) {
	opening, cancel := context.WithTimeoutCause(ctx, slowTimeout, overdueError(slowTimeout))
	defer cancel()
	lifetime, hangUp := c.health.Watch(context.WithoutCancel(ctx))
	// The stream outlives this call, so hang up only if the opening is cut short.
	disarm := context.AfterFunc(opening, hangUp)
	defer disarm()

	stream, password, err := c.openTunnel(lifetime, target)
	if err != nil {
		defer hangUp() // not before callError has looked at lifetime
		if opening.Err() != nil {
			return nil, "", context.Cause(opening)
		}
		return nil, "", callError(lifetime, err)
	}
	return &tunnel{stream: stream, lifetime: lifetime, hangUp: hangUp}, password, nil
}

// openTunnel begins a Tunnel call, and exchanges its first chunk each way.
func (c *Client) openTunnel(
	ctx context.Context, target Target,
) (_ chunkStream, password string, err error) {
	stream, err := c.rpc.Tunnel(ctx)
	if err != nil {
		return nil, "", err
	}
	_ = stream.Send(&controlpb.Chunk{Target: string(target)}) // a failure shows in Recv
	opened, err := stream.Recv()
	if err != nil {
		return nil, "", err
	}
	return stream, opened.GetPassword(), nil
}

// OpenAgent is Open in the shape that the guest's client takes.
func (c *Client) OpenAgent(ctx context.Context) (io.ReadWriteCloser, error) {
	conn, _, err := c.Open(ctx, Agent)
	return conn, err
}
