package agent

import (
	"bufio"
	"context"
	"io"
	"slices"

	"github.com/mirage/mirage/pkg/internal/guest/spareproc"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// routes lists every call that the agent answers.
func (s *Server) routes() []route {
	machineRoutes := []route{
		replyRoute(wire.CallPing, s.ping),
		replyRoute(wire.CallSetup, s.setup),
		replyRoute(wire.CallSetBootID, s.setBootID),
		replyRoute(wire.CallSync, s.sync),
		replyRoute(wire.CallInfo, s.info),
		replyRoute(wire.CallBuild, s.build),
		replyRoute(wire.CallHome, s.home),
		rawRoute(wire.CallWatch, s.watchFolder),
		rawRoute(wire.CallShutdown, s.shutdown),
		rawRoute(wire.CallExec, s.exec),
		replyRoute(wire.CallPrepareServices, s.prepareServices),
		replyRoute(wire.CallUsage, s.usage),
		rawRoute(wire.CallMount, s.mount),
		rawRoute(wire.CallHoldMounts, s.holdMounts),
		replyRoute(wire.CallMountLocalDir, s.mountLocalDir),
		replyRoute(wire.CallArrangeMounts, s.arrangeMounts),
		replyRoute(wire.CallMountVolume, s.mountVolume),
		replyRoute(wire.CallSyncVolumes, s.syncVolumes),
		rawRoute(wire.CallDial, s.dial),
		rawRoute(wire.CallDialUDP, s.dialUDP),
	}
	return slices.Concat(
		machineRoutes, usingMounts(s.fileRoutes()), s.workspaceRoutes(), s.gitRoutes(),
		s.helperRoutes(), s.diskRoutes(), s.stageRoutes(),
		stageCopyRoutes(),
	)
}

// usingMounts marks calls that may work in a mount, which this process has to serve meanwhile.
func usingMounts(routes []route) []route {
	for i, plain := range routes {
		routes[i].handler = func(c *call, request []byte) error {
			defer spareproc.Reserve()()
			return plain.handler(c, request)
		}
	}
	return routes
}

// streamBufferSize is the size of the frames in which a download travels.
const streamBufferSize = 128 << 10

// handler serves one call. Its error goes to the host in place of a reply.
type handler func(c *call, request []byte) error

type route struct {
	name    string
	handler handler
}

// rawRoute serves a call that reads and writes its own frames.
func rawRoute[Request, Reply any](
	name wire.Call[Request, Reply],
	serve func(*call, Request) error,
) route {
	decodeAndServe := func(c *call, encoded []byte) error {
		var request Request
		if err := wire.Unmarshal(encoded, &request); err != nil {
			return err
		}
		return serve(c, request)
	}
	return route{name: string(name), handler: decodeAndServe}
}

// replyRoute serves a call that is only a request and a reply. The context ends when the host
// hangs up.
func replyRoute[Request, Reply any](
	name wire.Call[Request, Reply],
	serve func(context.Context, Request) (Reply, error),
) route {
	return rawRoute(name, func(c *call, request Request) error {
		reply, err := serve(c.watch(), request)
		if err != nil {
			return err
		}
		return c.Send(&reply)
	})
}

// downloadRoute serves a call that sends the host a byte stream before its reply. Writes fail
// once the host hangs up.
func downloadRoute[Request, Reply any](
	name wire.Call[Request, Reply],
	serve func(context.Context, Request, io.Writer) (Reply, error),
) route {
	return rawRoute(name, func(c *call, request Request) error {
		buffered := bufio.NewWriterSize(c, streamBufferSize)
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

// uploadRoute serves a call that reads a byte stream from the host before its reply. Only a
// complete upload ends in io.EOF.
func uploadRoute[Request, Reply any](
	name wire.Call[Request, Reply],
	serve func(Request, io.Reader) (Reply, error),
) route {
	return rawRoute(name, func(c *call, request Request) error {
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
