package ops

import (
	"context"
	"image"
	"math"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/screen"
)

// A model's provider refuses a larger picture, and then every later turn too.
const (
	modelPictureSize  = 2000
	modelPictureBytes = 700_000
)

// Framing are the arguments that decide what a picture's pixels stand for.
type Framing struct {
	MaxSize int     `json:"max_size,omitempty" desc:"The picture's longest side, at most 2000. Default 1280. Keep it the same between calls." min:"100" max:"7680"`
	Region  *Region `json:"region,omitempty" desc:"Zoom in on this part of the whole picture. To click by the zoomed one, give vm_input the same region."`
}

// Region is a rectangle of a picture.
type Region struct {
	X      int `json:"x" desc:"Left edge." min:"0" max:"7680"`
	Y      int `json:"y" desc:"Top edge." min:"0" max:"7680"`
	Width  int `json:"width" desc:"Width." min:"1" max:"7680"`
	Height int `json:"height" desc:"Height." min:"1" max:"7680"`
}

func (f Framing) view(c *call) screen.View {
	view := screen.View{MaxSize: f.MaxSize}
	if !atTerminal(c) {
		view.MaxSize = min(view.MaxSize, modelPictureSize)
	}
	if r := f.Region; r != nil {
		view.Region = image.Rect(r.X, r.Y, r.X+r.Width, r.Y+r.Height)
	}
	return view
}

// Shot describes a picture of a screen.
type Shot struct {
	Width        int     `json:"width" desc:"Width of the picture, whose pixels are the coordinates for vm_input."`
	Height       int     `json:"height" desc:"Height of the picture."`
	ScreenWidth  int     `json:"screen_width" desc:"Width of the guest's screen."`
	ScreenHeight int     `json:"screen_height" desc:"Height of the guest's screen."`
	Scale        float64 `json:"scale" desc:"Pixels of the picture to one of the screen. vm_input allows for it."`
}

func develop(c *call, picture *image.RGBA, origin screen.Origin) (Shot, *op.Picture, error) {
	budget := 0
	if !atTerminal(c) {
		budget = modelPictureBytes
	}
	data, mime, err := screen.Encode(picture, budget)
	shot := Shot{picture.Rect.Dx(), picture.Rect.Dy(), origin.Screen.X, origin.Screen.Y, math.Round(origin.Scale*1e4) / 1e4}
	return shot, &op.Picture{MIME: mime, Data: data}, err
}

// Screenshot is vm_screenshot.
var Screenshot = &def[ScreenshotArgs, ScreenshotResult]{
	Info: op.Info{
		Name: "vm_screenshot", Title: "See a VM's screen", Toolset: op.Desktop, Effect: op.Read, Idempotent: true,
		Description: "Take a picture of the screen of a running VM that has a display. It needs nothing in the guest, so it shows firmware and " +
			"installers too. Returns the image and its size. A large screen is scaled down; the picture's own pixels are the coordinates for " +
			"vm_input, so never convert them. Pass region to read small text. For a command's output, vm_exec is quicker and exact.",
	},
	Resolve: func(_ context.Context, c *call, in *ScreenshotArgs) (op.Needs, error) {
		needs, err := needGuest(c, &in.Name)
		if needs.Implies == nil {
			needs.Config = nil // looking at a VM that runs is no use of its network or mounts
		}
		return needs, err
	},
	Run: func(ctx context.Context, c *call, in ScreenshotArgs) (ScreenshotResult, error) {
		return withGuest(ctx, c, in.Name, func(guest *machine.Guest) (ScreenshotResult, error) {
			result := ScreenshotResult{Name: in.Name}
			picture, origin, err := guest.Screenshot(ctx, in.view(c))
			if err == nil {
				result.Shot, result.Picture, err = develop(c, picture, origin)
			}
			return result, err
		})
	},
}

// ScreenshotArgs are the arguments of vm_screenshot.
type ScreenshotArgs struct {
	Name string `json:"name" desc:"The VM to look at, from vm_list." pattern:"name"`
	Framing
}

// ScreenshotResult is the result of vm_screenshot.
type ScreenshotResult struct {
	Name string `json:"name" desc:"The VM."`
	Shot
	op.Attachment
}

// Input is vm_input.
var Input = &def[InputArgs, InputResult]{
	Info: op.Info{
		Name: "vm_input", Title: "Click and type in a VM", Toolset: op.Desktop, Effect: op.Change, Overwrites: true, OpenWorld: true,
		Description: "Work the mouse and the US keyboard of a running VM that has a display, with a list of actions done in order. Points are pixels " +
			"of the picture from vm_screenshot. The whole list is checked first: if one action is wrong, none is sent. Set screenshot to get a " +
			"picture once the screen has settled. Example: [{\"type\":\"click\",\"x\":640,\"y\":400},{\"type\":\"type\",\"text\":\"hello\\n\"}," +
			"{\"type\":\"keys\",\"keys\":\"ctrl+s\"}]. Typing takes about 30 ms a character, so put long text in a file with file_write.",
	},
	Resolve: func(_ context.Context, c *call, in *InputArgs) (op.Needs, error) {
		needs, err := needGuest(c, &in.Name)
		if in.Screenshot {
			needs.Implies = append(needs.Implies, Screenshot.Name)
		}
		return needs, err
	},
	Run: func(ctx context.Context, c *call, in InputArgs) (InputResult, error) {
		return withGuest(ctx, c, in.Name, func(guest *machine.Guest) (InputResult, error) { return input(ctx, c, guest, in) })
	},
}

// InputArgs are the arguments of vm_input.
type InputArgs struct {
	Name       string            `json:"name" desc:"The VM to work, from vm_list." pattern:"name"`
	Actions    []api.InputAction `json:"actions" desc:"What to do, in order." min:"1" max:"1000"`
	Screenshot bool              `json:"screenshot,omitempty" desc:"Return a picture afterwards."`
	SettleMS   *int              `json:"settle_ms,omitempty" desc:"How long the screen must stand still before that picture. It is taken anyway 5 s later. Default 500." min:"0" max:"30000" default:"500"`
	Framing
}

// InputResult is the result of vm_input.
type InputResult struct {
	Name       string `json:"name" desc:"The VM."`
	Actions    int    `json:"actions" desc:"How many actions were done."`
	Screenshot *Shot  `json:"screenshot,omitempty" desc:"The picture, if one was asked for."`
	Settled    *bool  `json:"settled,omitempty" desc:"False if the screen was still changing when the picture was taken."`
	op.Attachment
}

func input(ctx context.Context, c *call, guest *machine.Guest, in InputArgs) (InputResult, error) {
	result := InputResult{Name: in.Name, Actions: len(in.Actions)}
	if guest.VM.Status.State == api.StatePaused {
		return result, errdefs.New(api.CodeWrongState, "%s is paused, and would miss the input", in.Name).
			WithHint("Let it run with `mirage resume %s` (vm_start).", in.Name)
	}
	turn, err := guest.VM.LockInput(ctx)
	if err != nil {
		return result, err
	}
	defer turn.Close()
	display, err := guest.Screen(ctx)
	if err != nil {
		return result, err
	}
	defer display.Close()
	if err := screen.Perform(ctx, display, in.view(c), in.Actions); err != nil || !in.Screenshot {
		return result, err
	}
	if err := result.illustrate(ctx, c, display, in); err != nil {
		return result, errdefs.New(errdefs.From(err).Code, "the actions were done, but no picture could be taken: %w", err).
			WithHint("Do not repeat them. Look with `mirage screenshot %s` (vm_screenshot).", in.Name)
	}
	return result, nil
}

// illustrate adds a picture of the screen once that has settled.
func (r *InputResult) illustrate(ctx context.Context, c *call, display screen.Screen, in InputArgs) error {
	frame, settled, err := screen.Settle(ctx, display, time.Duration(*in.SettleMS)*time.Millisecond)
	if err != nil {
		return err
	}
	picture, origin, err := in.view(c).Render(frame)
	if err != nil {
		return err
	}
	shot, encoded, err := develop(c, picture, origin)
	r.Screenshot, r.Picture, r.Settled = &shot, encoded, &settled
	return err
}
