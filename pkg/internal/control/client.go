package control

import (
	"context"
	"encoding/json"
	"io"
	"time"

	"google.golang.org/grpc"

	"github.com/mirage/mirage/pkg/internal/control/controlpb"
)

// Client is a front's connection to one supervisor. control.proto describes
// each call.
type Client struct {
	conn   *grpc.ClientConn
	rpc    controlpb.SupervisorClient
	detach func()
}

// Close hangs up, which also ends a Hold. It leaves the supervisor running:
// go-plugin's own Kill and Close would end it for everyone.
func (c *Client) Close() error {
	c.detach()
	return c.conn.Close()
}

func outcome(_ *empty, err error) error { return fromStatus(err) }

// Ready waits until commands can run.
func (c *Client) Ready(ctx context.Context) error { return outcome(c.rpc.Ready(ctx, &empty{})) }

// Pause halts the guest's processors.
func (c *Client) Pause(ctx context.Context) error { return outcome(c.rpc.Pause(ctx, &empty{})) }

// Resume undoes Pause.
func (c *Client) Resume(ctx context.Context) error { return outcome(c.rpc.Resume(ctx, &empty{})) }

// Suspend saves the guest's memory in the VM's folder and ends the supervisor.
func (c *Client) Suspend(ctx context.Context) error { return outcome(c.rpc.Suspend(ctx, &empty{})) }

// Reconfigure applies the VM's record to the running VM.
func (c *Client) Reconfigure(ctx context.Context) error {
	return outcome(c.rpc.Reconfigure(ctx, &empty{}))
}

// Eject takes the ISO out of the running machine.
func (c *Client) Eject(ctx context.Context) error { return outcome(c.rpc.Eject(ctx, &empty{})) }

// Stop returns once the VM is stopped, or destroyed if it is scratch. It reports
// whether a guest that was asked to shut down had its power cut in the end.
func (c *Client) Stop(ctx context.Context, force bool) (forced bool, err error) {
	reply, err := c.rpc.Stop(ctx, &controlpb.StopRequest{Force: force})
	return reply.GetForced(), fromStatus(err)
}

// Capture fills dir with a frozen bundle of the machine as it is now.
func (c *Client) Capture(ctx context.Context, dir string) (Capture, error) {
	reply, err := c.rpc.Capture(ctx, &controlpb.CaptureRequest{Dir: dir})
	if err != nil {
		return Capture{}, fromStatus(err)
	}
	capture := Capture{Pause: time.Duration(reply.GetPauseUs()) * time.Microsecond}
	return capture, json.Unmarshal(reply.GetBundle(), &capture.Bundle)
}

// Hold ties a scratch VM's life to this connection, so that it ends however the
// front does.
func (c *Client) Hold(ctx context.Context) error {
	stream, err := c.rpc.Hold(context.WithoutCancel(ctx), &empty{})
	if err != nil {
		return fromStatus(err)
	}
	return outcome(stream.Recv())
}

// Open returns a byte stream to the target, and the password that it asks for,
// if any. ctx bounds only the opening.
func (c *Client) Open(ctx context.Context, target Target) (_ io.ReadWriteCloser, password string, err error) {
	lifetime, hangUp := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, hangUp)
	defer func() {
		if stop(); err != nil {
			hangUp()
		}
	}()
	stream, err := c.rpc.Tunnel(lifetime)
	if err != nil {
		return nil, "", fromStatus(err)
	}
	_ = stream.Send(&controlpb.Chunk{Target: string(target)}) // a failure shows in Recv
	opened, err := stream.Recv()
	if err != nil {
		return nil, "", fromStatus(err)
	}
	return &tunnel{stream: stream, hangUp: hangUp}, opened.GetPassword(), nil
}

// OpenAgent is Open in the shape that the guest's client takes.
func (c *Client) OpenAgent(ctx context.Context) (io.ReadWriteCloser, error) {
	conn, _, err := c.Open(ctx, Agent)
	return conn, err
}
