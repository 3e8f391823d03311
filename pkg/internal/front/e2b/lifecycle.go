package e2b

import (
	"context"
	"net/http"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

func (c *controlCall) kill(ctx context.Context) error {
	record, err := c.sandbox()
	if err != nil {
		return err
	}
	var existed bool
	err = c.halt(ctx, record, func() (err error) {
		existed, err = deleteVM(ctx, c.engine, record.VM)
		return err
	})
	if err != nil {
		return err
	}
	c.sandboxes.remove(record.ID)
	if !existed {
		return errNoSandbox(record.ID)
	}
	return c.noContent()
}

// lifecycleRequest has the members of connect, pause and timeout.
type lifecycleRequest struct {
	Timeout *int `json:"timeout"`
	// Memory is false for a pause that keeps only the disk, or a resume that boots from it.
	Memory *bool `json:"memory"`
}

// decodeWithTimeout reads the body of a request that sets a lease, and the seconds of that.
func (c *controlCall) decodeWithTimeout() (request lifecycleRequest, seconds int, err error) {
	request, err = decode[lifecycleRequest](c)
	if err != nil {
		return request, 0, err
	}
	seconds, err = timeoutOf(request.Timeout)
	return request, seconds, err
}

// connect resumes a paused sandbox. The timeout of a running one only grows.
func (c *controlCall) connect(ctx context.Context) error {
	request, timeout, err := c.decodeWithTimeout()
	if err != nil {
		return err
	}
	seen, err := c.observedSandbox(ctx)
	if err != nil {
		return err
	}
	status := http.StatusOK
	switch {
	case seen.state() == paused:
		status = http.StatusCreated
		err = c.resumeAsAsked(ctx, seen, timeout, request)
	case time.Until(seen.EndAt) < time.Duration(timeout)*time.Second:
		err = c.renew(ctx, seen.sandbox, timeout)
	}
	if err != nil {
		return err
	}
	// The token that made the sandbox may have expired, or been replaced by this one.
	err = c.sandboxes.update(ctx, seen.ID, func(stored *sandbox) { stored.Client = c.client })
	if err != nil {
		return err
	}
	envd.WriteJSON(c.w, status, c.connectionTo(seen.sandbox))
	return nil
}

func (c *controlCall) resumeAsAsked(ctx context.Context, seen observed, timeout int, request lifecycleRequest) error {
	if isFalse(request.Memory) && seen.vm.State == api.StateSuspended {
		dropMemory := api.StopArgs{Name: seen.VM, Force: true}
		if _, err := op.Await(ctx, c.engine, api.VMStop, dropMemory); err != nil {
			return err
		}
	}
	return c.resume(ctx, seen.sandbox, timeout)
}

func (c *controlCall) setTimeout(ctx context.Context) error {
	_, timeout, err := c.decodeWithTimeout()
	if err != nil {
		return err
	}
	record, err := c.sandbox()
	if err != nil {
		return err
	}
	if err := c.renew(ctx, record, timeout); err != nil {
		return err
	}
	return c.noContent()
}

func (c *controlCall) pause(ctx context.Context) error {
	request, err := decode[lifecycleRequest](c)
	if err != nil {
		return err
	}
	seen, err := c.observedSandbox(ctx)
	if err != nil {
		return err
	}
	if !seen.vm.State.Live() {
		return errdefs.New(api.CodeWrongState, "the sandbox is paused already").
			WithHint("Connect to it to resume it.")
	}
	err = c.halt(ctx, seen.sandbox, func() (err error) {
		// A pause that went on without its client would be taken for one that has failed.
		ctx := context.WithoutCancel(ctx)
		if isFalse(request.Memory) {
			_, err = op.Await(ctx, c.engine, api.VMStop, api.StopArgs{Name: seen.VM})
		} else {
			_, err = op.Await(ctx, c.engine, api.VMAdjust, api.AdjustArgs{Name: seen.VM, Suspend: true})
		}
		return err
	})
	switch {
	case err == nil:
		return c.noContent()
	case envd.Status(err) == http.StatusConflict:
		// The SDKs take a conflict to mean that the sandbox is paused, which it is not.
		return errdefs.New(api.CodeUnavailable, "%w", err).WithHint("Try again in a moment.")
	default:
		return err
	}
}
