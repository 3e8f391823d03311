package agent

import (
	"bufio"
	"context"
	"io"
	"slices"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// routes lists every call that the agent answers.
func (s *Server) routes() []route {
	return slices.Concat(s.fileRoutes(), s.helperRoutes(), []route{
		answer(wire.CallPing, s.ping),
		answer(wire.CallSetup, s.setup),
		answer(wire.CallSetBootID, s.setBootID),
		answer(wire.CallSync, s.sync),
		answer(wire.CallInfo, s.info),
		answer(wire.CallBuild, s.build),
		converse(wire.CallShutdown, s.shutdown),
		converse(wire.CallExec, s.exec),
		converse(wire.CallMount, s.mount),
		converse(wire.CallHoldMounts, s.holdMounts),
		converse(wire.CallDial, s.dial),
	})
}

// bulkBuffer is the size of the frames in which a download travels.
const bulkBuffer = 128 << 10

// handler serves one call. Its error goes to the host in place of a reply.
type handler func(c *call, request []byte) error

type route struct {
	name    string
	handler handler
}

// converse serves a call that reads and writes its own frames.
func converse[Request, Reply any](name wire.Call[Request, Reply], serve func(*call, Request) error) route {
	return route{string(name), func(c *call, encoded []byte) error {
		var request Request
		if err := wire.Unmarshal(encoded, &request); err != nil {
			return err
		}
		return serve(c, request)
	}}
}

// answer serves the client's ask. The context ends when the host hangs up.
func answer[Request, Reply any](name wire.Call[Request, Reply], serve func(context.Context, Request) (Reply, error)) route {
	return converse(name, func(c *call, request Request) error {
		reply, err := serve(c.watch(), request)
		if err != nil {
			return err
		}
		return c.Send(&reply)
	})
}

// produce serves the client's download. Writes fail once the host hangs up.
func produce[Request, Reply any](name wire.Call[Request, Reply], serve func(context.Context, Request, io.Writer) (Reply, error)) route {
	return converse(name, func(c *call, request Request) error {
		buffered := bufio.NewWriterSize(c, bulkBuffer)
		reply, err := serve(c.watch(), request, buffered)
		if err != nil {
			return err
		}
		if err := buffered.Flush(); err != nil {
			return err
		}
		if err := c.CloseWrite(); err != nil {
			return err
		}
		return c.Send(&reply)
	})
}

// consume serves the client's upload. Only a complete upload ends in io.EOF.
func consume[Request, Reply any](name wire.Call[Request, Reply], serve func(Request, io.Reader) (Reply, error)) route {
	return converse(name, func(c *call, request Request) error {
		reply, err := serve(request, c)
		if err != nil {
			return err
		}
		// A format that knows its own end may leave padding unread.
		if _, err := io.Copy(io.Discard, c); err != nil {
			return err
		}
		return c.Send(&reply)
	})
}
