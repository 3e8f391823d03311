package control

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/control/controlpb"
)

// ErrGone says that the supervisor is not there, or left during the call.
var ErrGone = errors.New("the VM's supervisor has gone")

// toStatus turns an error into a gRPC status that keeps its code and hint.
func toStatus(err error) error {
	if err == nil {
		return nil
	}
	failure := errdefs.From(err)
	plain := status.New(codes.Unknown, failure.Message)
	detailed, err := plain.WithDetails(&controlpb.Error{
		Code:      string(failure.Code),
		Hint:      failure.Hint,
		Retryable: failure.Retryable,
	})
	if err != nil {
		return plain.Err()
	}
	return detailed.Err()
}

// fromStatus undoes toStatus, and gives gRPC's own failures a meaning for the front.
func fromStatus(err error) error {
	s, ok := status.FromError(err)
	if err == nil || !ok {
		return err
	}
	for _, detail := range s.Details() {
		if e, ok := detail.(*controlpb.Error); ok {
			return &api.Error{
				Code:      api.Code(e.GetCode()),
				Message:   s.Message(),
				Hint:      e.GetHint(),
				Retryable: e.GetRetryable(),
			}
		}
	}
	switch s.Code() {
	case codes.Canceled:
		return context.Canceled
	case codes.DeadlineExceeded:
		return context.DeadlineExceeded
	case codes.Unavailable:
		return errdefs.New(api.CodeWrongState, "%w", ErrGone)
	case codes.Unimplemented:
		return errdefs.New(api.CodeUnsupported,
			"this VM was started by an older Mirage, which cannot do that").
			WithHint("Restart it with `mirage restart` (vm_restart).")
	default:
		return err
	}
}

func overdueError(timeout time.Duration) error {
	return errdefs.New(api.CodeTimeout, "the VM's supervisor has not finished within %s", timeout).
		WithHint("See what it is doing with `mirage logs NAME --source supervisor` (vm_logs), " +
			"or end it with `mirage stop --force NAME` (vm_stop).")
}

// callError returns the error of a call. If ctx cut the call off, that is the cause of ctx.
func callError(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if deadline, ok := ctx.Deadline(); ok && !time.Now().Before(deadline) {
		// gRPC tells the supervisor the deadline, and it can notice it before ctx does.
		<-ctx.Done()
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fromStatus(err)
}

// ErrUnresponsive says that the supervisor is there but does not answer, as when it has
// been stopped by a signal.
var ErrUnresponsive = errors.New("the VM's supervisor does not answer")

func unresponsiveError() error {
	return errdefs.New(api.CodeTimeout, "%w", ErrUnresponsive).
		WithHint("End the VM with `mirage stop --force NAME` (vm_stop with force).")
}
