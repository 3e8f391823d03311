package ops

import (
	"context"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/screen"
)

func init() {
	register(api.VMInput, &definition[api.InputArgs, vmPlan[api.InputArgs], api.InputResult]{
		facts: op.Facts{
			Title: "Click and type in a VM",
			Description: "Work the mouse and the US keyboard of a running VM that has a display, with " +
				"a list of actions done in order. Points are pixels of the picture from vm_screenshot. " +
				"The whole list is checked first: if one action is wrong, none is sent. Set screenshot " +
				"to get a picture once the screen has settled. Example: " +
				"[{\"type\":\"click\",\"x\":640,\"y\":400},{\"type\":\"type\",\"text\":\"hello\\n\"},{\"type\":\"keys\",\"keys\":\"ctrl+s\"}]. " +
				"Typing takes about 30 ms a character, so put long text in a file with file_write.",
			Toolset:    op.Desktop,
			Effect:     op.Change,
			AmountsTo:  op.Names(api.VMExec),
			Reach:      op.UsesGuest,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Overwrites: true,
			OpenWorld:  true,
		},
		resolve: resolveInput,
		run:     runInput,
	})
}

func resolveInput(_ context.Context, c *Call, args *api.InputArgs) (vmPlan[api.InputArgs], error) {
	plan, err := planInGuest(c, args, &args.Name)
	if args.Screenshot {
		plan.Imply(api.VMScreenshot)
	}
	return plan, err
}

func runInput(ctx context.Context, c *Call, plan vmPlan[api.InputArgs]) (api.InputResult, error) {
	return withGuest(ctx, c, plan.vm, func(guest *machine.Guest) (api.InputResult, error) {
		return sendInput(ctx, c, guest, plan.args)
	})
}

func sendInput(
	ctx context.Context, c *Call, guest *machine.Guest, args api.InputArgs,
) (api.InputResult, error) {
	result := api.InputResult{Name: args.Name, Actions: len(args.Actions)}
	if guest.VM.Status.State == api.StatePaused {
		return result, errdefs.New(api.CodeWrongState, "%s is paused, and would miss the input", args.Name).
			WithHint("Let it run with `mirage resume %s` (vm_start).", args.Name)
	}
	lock, err := guest.VM.LockInput(ctx)
	if err != nil {
		return result, err
	}
	defer lock.Close()
	display, err := guest.Screen(ctx)
	if err != nil {
		return result, err
	}
	defer display.Close()

	if err := screen.Perform(ctx, display, viewOf(c, args.Framing), args.Actions); err != nil {
		return result, err
	}
	if !args.Screenshot {
		return result, nil
	}
	if err := addSettledPicture(ctx, c, display, args, &result); err != nil {
		const format = "the actions were done, but no picture could be taken: %w"
		return result, errdefs.New(errdefs.From(err).Code, format, err).
			WithHint("Do not repeat them. Look with `mirage screenshot %s` (vm_screenshot).", args.Name)
	}
	return result, nil
}

// addSettledPicture takes a picture of the screen once that has stopped changing.
func addSettledPicture(
	ctx context.Context, c *Call, display screen.Screen, args api.InputArgs, result *api.InputResult,
) error {
	frame, settled, err := screen.Settle(ctx, display, time.Duration(*args.SettleMS)*time.Millisecond)
	if err != nil {
		return err
	}
	picture, origin, err := viewOf(c, args.Framing).Render(frame)
	if err != nil {
		return err
	}
	info, encoded, err := encodePicture(c, picture, origin)
	if err != nil {
		return err
	}
	result.Screenshot = &info
	result.Picture = encoded
	result.Settled = &settled
	return nil
}
