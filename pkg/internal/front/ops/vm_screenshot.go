package ops

import (
	"context"
	"image"
	"math"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/screen"
)

func init() {
	register(api.VMScreenshot, &definition[api.ScreenshotArgs, vmPlan[api.ScreenshotArgs], api.ScreenshotResult]{
		facts: op.Facts{
			Title: "See a VM's screen",
			Description: "Take a picture of the screen of a running VM that has a display. It needs " +
				"nothing in the guest, so it shows firmware and installers too. Returns the image and its " +
				"size. A large screen is scaled down; give vm_input the picture's own pixels, " +
				"unconverted. Pass region to read small text. For a command's output, vm_exec is quicker " +
				"and exact.",
			Toolset:    op.Desktop,
			Effect:     op.Read,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwner,
			Idempotent: true,
		},
		resolve: resolveScreenshot,
		run:     runScreenshot,
	})
}

// A model's provider refuses a larger picture, and then every later turn too.
const (
	modelPictureSize  = 2000
	modelPictureBytes = 700_000
)

func resolveScreenshot(
	_ context.Context, c *Call, args *api.ScreenshotArgs,
) (vmPlan[api.ScreenshotArgs], error) {
	plan, v, err := planOnVM(c, args, &args.Name)
	if err != nil {
		return plan, err
	}
	// Looking at a VM makes no use of its network or mounts, but waking it does.
	if v.Status.State == api.StateSuspended {
		plan.Config = &v.Config
		plan.Imply(api.VMStart)
	}
	return plan, nil
}

func runScreenshot(
	ctx context.Context, c *Call, plan vmPlan[api.ScreenshotArgs],
) (api.ScreenshotResult, error) {
	return withGuest(ctx, c, plan.vm, func(guest *machine.Guest) (api.ScreenshotResult, error) {
		result := api.ScreenshotResult{Name: plan.vm.name}
		picture, origin, err := guest.Screenshot(ctx, viewOf(c, plan.args.Framing))
		if err != nil {
			return result, err
		}
		result.PictureInfo, result.Picture, err = encodePicture(c, picture, origin)
		return result, err
	})
}

func viewOf(c *Call, framing api.Framing) screen.View {
	view := screen.View{MaxSize: framing.MaxSize}
	if !c.Client.IsPerson() {
		view.MaxSize = min(view.MaxSize, modelPictureSize)
	}
	if r := framing.Region; r != nil {
		view.Region = image.Rect(r.X, r.Y, r.X+r.Width, r.Y+r.Height)
	}
	return view
}

func encodePicture(
	c *Call, picture *image.RGBA, origin screen.Origin,
) (api.PictureInfo, *api.Picture, error) {
	budget := 0 // no limit
	if !c.Client.IsPerson() {
		budget = modelPictureBytes
	}
	data, mime, err := screen.Encode(picture, budget)
	if err != nil {
		return api.PictureInfo{}, nil, err
	}
	info := api.PictureInfo{
		Width:        picture.Rect.Dx(),
		Height:       picture.Rect.Dy(),
		ScreenWidth:  origin.Screen.X,
		ScreenHeight: origin.Screen.Y,
		Scale:        math.Round(origin.Scale*1e4) / 1e4,
	}
	return info, &api.Picture{MIME: mime, Data: data}, nil
}
