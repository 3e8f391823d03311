package control

import (
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control/controlpb"
)

// drainTimeout is how long a finished supervisor waits for its fronts to hang up.
const drainTimeout = 500 * time.Millisecond

// Spawned reports whether Spawn started this process, rather than a person.
func Spawned() bool { return os.Getenv(handshake.MagicCookieKey) == handshake.MagicCookieValue }

// Serve answers fronts until done is closed. From then on os.Stdout and
// os.Stderr are pipes that nobody may be reading: never print to them.
func Serve(service Service, done <-chan struct{}) {
	servers := make(chan *grpc.Server, 1)
	go plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: handshake,
		Plugins:         plugin.PluginSet{pluginName: supervisorPlugin{service: service}},
		Logger:          hclog.NewNullLogger(),
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			options = append(options,
				grpc.StaticStreamWindowSize(windowSize), grpc.StaticConnWindowSize(windowSize))
			options = append(options, holdErrorsUntilRecorded(service)...)
			s := grpc.NewServer(options...)
			servers <- s
			return s
		},
	})
	s := <-servers
	// Open the parent of the socket's folder now, since the home may be moved before the end.
	socketDir := os.Getenv(plugin.EnvUnixSocketDir)
	parent, err := os.OpenRoot(filepath.Dir(socketDir))
	<-done

	if err == nil && filepath.IsAbs(socketDir) {
		_ = parent.RemoveAll(filepath.Base(socketDir))
	}
	stopped := make(chan struct{})
	go func() {
		s.GracefulStop()
		close(stopped)
	}()
	select {
	case <-stopped:
	case <-time.After(drainTimeout):
	}
}

// holdErrorsUntilRecorded delays a call's error until the record agrees with it. Otherwise a caller
// that has heard of the VM's end could still read that it is starting or running.
func holdErrorsUntilRecorded(service Service) []grpc.ServerOption {
	unary := func(
		ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler,
	) (any, error) {
		response, err := handle(ctx, request)
		if err != nil {
			service.AwaitRecord(ctx)
		}
		return response, err
	}
	streaming := func(
		receiver any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler,
	) error {
		err := handle(receiver, stream)
		if err != nil {
			service.AwaitRecord(stream.Context())
		}
		return err
	}
	return []grpc.ServerOption{grpc.UnaryInterceptor(unary), grpc.StreamInterceptor(streaming)}
}

// server turns gRPC requests into calls of a Service.
type server struct {
	controlpb.UnimplementedSupervisorServer
	service Service
}

type empty = controlpb.Empty

func reply(err error) (*empty, error) { return &empty{}, toStatus(err) }

func (s server) Start(ctx context.Context, r *controlpb.StartRequest) (*empty, error) {
	return reply(s.service.Start(ctx, Launch{
		Dir:           r.GetDir(),
		Socket:        r.GetSocket(),
		GUI:           r.GetGui(),
		WarmUp:        r.GetWarmUp(),
		FromTemplate:  r.GetFromTemplate(),
		HolderTimeout: time.Duration(r.GetUnheldMs()) * time.Millisecond,
	}))
}

func (s server) Ready(ctx context.Context, _ *empty) (*empty, error) {
	return reply(s.service.Ready(ctx))
}

func (s server) Pause(ctx context.Context, _ *empty) (*empty, error) {
	return reply(s.service.Pause(ctx))
}

func (s server) Resume(ctx context.Context, _ *empty) (*empty, error) {
	return reply(s.service.Resume(ctx))
}

func (s server) Suspend(ctx context.Context, _ *empty) (*empty, error) {
	return reply(s.service.Suspend(ctx))
}

func (s server) Reconfigure(ctx context.Context, _ *empty) (*empty, error) {
	return reply(s.service.Reconfigure(ctx))
}

func (s server) Eject(ctx context.Context, _ *empty) (*empty, error) {
	return reply(s.service.Eject(ctx))
}

func (s server) Stop(ctx context.Context, r *controlpb.StopRequest) (*controlpb.StopReply, error) {
	forced, err := s.service.Stop(ctx, r.GetForce())
	return &controlpb.StopReply{Forced: forced}, toStatus(err)
}

func (s server) Capture(
	ctx context.Context, r *controlpb.CaptureRequest,
) (*controlpb.CaptureReply, error) {
	capture, err := s.service.Capture(ctx, r.GetDir())
	if err != nil {
		return nil, toStatus(err)
	}
	if memory := capture.Bundle.Memory; memory != nil && memory.Pages != nil && !r.GetKnowsPages() {
		// That front would store the bundle without its RAM, and report success.
		return nil, toStatus(errdefs.New(api.CodeUnsupported, "a newer Mirage runs this VM, and this one cannot keep its memory").
			WithHint("Restart the MCP server, or use the newer `mirage`. Nothing was changed."))
	}
	bundle, err := json.Marshal(capture.Bundle)
	if err != nil {
		return nil, toStatus(err)
	}
	return &controlpb.CaptureReply{Bundle: bundle, PauseUs: capture.Pause.Microseconds()}, nil
}

func (s server) FreezeAttached(ctx context.Context, _ *empty) (*controlpb.FreezeAttachedReply, error) {
	name, err := s.service.FreezeAttached(ctx)
	return &controlpb.FreezeAttachedReply{Name: name}, toStatus(err)
}

func (s server) Hold(_ *empty, stream grpc.ServerStreamingServer[empty]) error {
	release, err := s.service.Hold()
	if err != nil {
		return toStatus(err)
	}
	defer release()
	if err := stream.Send(&empty{}); err != nil {
		return err
	}
	<-stream.Context().Done()
	return nil
}

func (s server) Tunnel(stream grpc.BidiStreamingServer[controlpb.Chunk, controlpb.Chunk]) error {
	first, err := stream.Recv()
	if err != nil {
		return err
	}
	conn, password, err := s.service.Open(stream.Context(), Target(first.GetTarget()))
	if err != nil {
		return toStatus(err)
	}
	// The stream's context ends when either side leaves, and that frees both copies.
	context.AfterFunc(stream.Context(), func() { _ = conn.Close() })
	if err := stream.Send(&controlpb.Chunk{Password: password}); err != nil {
		return err
	}
	front := &tunnel{stream: stream, lifetime: stream.Context()}
	go func() { _, _ = io.Copy(conn, front) }()
	_, err = io.CopyBuffer(front, conn, make([]byte, pooledChunkSize))
	// Only a silent agent or hypervisor is reported. Any other failure looks like the end of
	// the stream, after which the front may reattach.
	if errdefs.Is(err, api.CodeTimeout) || errdefs.Is(err, api.CodeAgentUnreachable) {
		return toStatus(err)
	}
	return nil
}
