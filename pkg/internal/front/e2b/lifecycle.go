package e2b

import (
	"context"
	"errors"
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
	if err := c.noteEnd(ctx, record); err != nil {
		return err
	}
	existed, err := deleteVM(ctx, c.engine, record.VM)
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

// connect resumes a paused sandbox. The timeout of a running one only grows.
func (c *controlCall) connect(ctx context.Context) error {
	request, err := decode[lifecycleRequest](c)
	if err != nil {
		return err
	}
	timeout, err := timeoutOf(request.Timeout)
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
	request, err := decode[lifecycleRequest](c)
	if err != nil {
		return err
	}
	timeout, err := timeoutOf(request.Timeout)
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
	// This comes first, since a command that arrived just after the pause would wake the VM.
	if err := c.noteEnd(ctx, seen.sandbox); err != nil {
		return err
	}
	if isFalse(request.Memory) {
		_, err = op.Await(ctx, c.engine, api.VMStop, api.StopArgs{Name: seen.VM})
	} else {
		_, err = op.Await(ctx, c.engine, api.VMAdjust, api.AdjustArgs{Name: seen.VM, Suspend: true})
	}
	if err == nil {
		return c.noContent()
	}
	undo := func(stored *sandbox) { stored.EndAt = seen.EndAt }
	// The SDKs take a conflict to mean that the sandbox is paused, which it is not.
	if envd.Status(err) == http.StatusConflict {
		err = errdefs.New(api.CodeUnavailable, "%w", err).WithHint("Try again in a moment.")
	}
	return errors.Join(err, c.sandboxes.update(context.WithoutCancel(ctx), seen.ID, undo))
}
