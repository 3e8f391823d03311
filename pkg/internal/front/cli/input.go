package cli

import (
	"encoding/json"
	"errors"
	"image"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/pkg/internal/textfile"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const inputHelp = `Work a VM's keyboard and pointer. Points are pixels of the picture from
` + "`mirage screenshot`" + `. The actions:

  type TEXT                    printable ASCII; a newline is Return; - reads stdin
  keys COMBO…                  such as enter, ctrl+alt+f2 or cmd+shift+4
  click X Y
  move X Y
  drag X Y TO_X TO_Y
  scroll X Y DIRECTION [N]     up, down, left or right, by N notches (default 3)
  wait DURATION
  -                            a JSON list of actions from stdin, as the MCP tool takes`

const maxInputSize = 1 << 20

func (a *app) inputCommand() *cobra.Command {
	var in api.InputArgs
	var options api.InputAction
	var file string
	var enter bool
	cmd := &cobra.Command{
		Use:   "input NAME ACTION [ARGUMENT…]",
		Short: "Type, click, drag and scroll in a VM",
		Long:  inputHelp,
		Args:  takes(2, -1),
		Example: `  mirage input desk type --enter 'uname -a'
  mirage input desk keys ctrl+c
  mirage input desk click 640 400 --count 2 -o after.png`,
		ValidArgsFunction: func(
			cmd *cobra.Command, args []string, word string,
		) ([]string, cobra.ShellCompDirective) {
			if len(args) == 1 {
				actions := []string{"type", "keys", "click", "move", "drag", "scroll", "wait"}
				return actions, cobra.ShellCompDirectiveNoFileComp
			}
			return a.completeVMs(1)(cmd, args, word)
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			in.Name = args[0]
			in.Screenshot = file != ""
			options.Type = args[1]
			in.Actions, err = parseActions(options, args[2:])
			if err != nil {
				return pointToInputHelp(err)
			}
			if enter {
				in.Actions = append(in.Actions, api.InputAction{Type: "keys", Keys: "enter"})
			}
			out, err := invoke(cmd, a, api.VMInput, in)
			if err != nil {
				return err
			}
			if in.Screenshot {
				if err := a.savePicture(file, out.Picture, *out.Screenshot); err != nil {
					return err
				}
			}
			if !a.json || file == "-" {
				return nil
			}
			return printJSON(out)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&enter, "enter", false, "press Return afterwards")
	flags.StringVar(&options.Button, "button", "",
		"the button to click or drag with: left, middle or right")
	flags.IntVar(&options.Count, "count", 0, "how many times to click, or to press the keys")
	flags.StringVar(&options.Keys, "hold", "",
		"`KEYS` to hold while clicking, dragging or scrolling, such as shift")
	flags.StringVarP(&file, "output", "o", "", "save a screenshot to `FILE` once the screen has settled")
	flags.Var(durationFlag(func(d time.Duration) { in.SettleMS = new(int(d.Milliseconds())) }),
		"settle", "how long the screen must stand still for that (default 500ms)")
	framingFlags(flags, &in.Framing)
	completeFlag(cmd, "button", "left", "middle", "right")
	return cmd
}

// pointToInputHelp adds the help to an error's own hint, if it has one.
func pointToInputHelp(err error) error {
	const help = "See `mirage input --help`."
	if explained, ok := errors.AsType[*api.Error](err); ok && explained.Hint != "" {
		return explained.WithHint("%s %s", explained.Hint, help)
	}
	return errdefs.From(err).WithHint(help)
}

// parseActions completes an action, which has its type and flags, from its words.
func parseActions(action api.InputAction, words []string) (_ []api.InputAction, err error) {
	text := strings.Join(words, " ")
	switch action.Type {
	case "-":
		return readActions()
	case "type":
		action.Text = text
		if text == "-" {
			action.Text, err = readInput()
		}
	case "keys":
		action.Keys = text
	case "wait":
		var pause time.Duration
		pause, err = vm.ParseDuration(text)
		action.MS = int(pause.Milliseconds())
	case "click", "move":
		n, err := numbers(words, "X", "Y")
		if err != nil {
			return nil, err
		}
		action.X, action.Y = &n[0], &n[1]
	case "drag":
		n, err := numbers(words, "X", "Y", "TO_X", "TO_Y")
		if err != nil {
			return nil, err
		}
		action.X, action.Y = &n[0], &n[1]
		action.ToX, action.ToY = &n[2], &n[3]
	case "scroll":
		err = parseScroll(&action, words)
	default:
		err = errdefs.New(api.CodeInvalidArgument,
			"there is no action %q: use type, keys, click, move, drag, scroll or wait", action.Type)
	}
	return []api.InputAction{action}, err
}

func parseScroll(action *api.InputAction, words []string) error {
	directions := map[string]image.Point{"up": {0, -1}, "down": {0, 1}, "left": {-1, 0}, "right": {1, 0}}
	if len(words) == 3 {
		words = append(words, "3")
	}
	if len(words) != 4 || directions[words[2]] == (image.Point{}) {
		return errdefs.New(api.CodeInvalidArgument,
			"scroll takes X, Y, one of up, down, left and right, and perhaps a number of notches")
	}
	n, err := numbers([]string{words[0], words[1], words[3]}, "X", "Y", "N")
	if err != nil {
		return err
	}
	by := directions[words[2]].Mul(n[2])
	action.X, action.Y = &n[0], &n[1]
	action.DX, action.DY = by.X, by.Y
	return nil
}

func readActions() ([]api.InputAction, error) {
	text, err := readInput()
	if err != nil {
		return nil, err
	}
	return decodeActions(text)
}

// decodeActions reads a list of actions by the rules for a tool's arguments.
func decodeActions(text string) ([]api.InputAction, error) {
	var actions json.RawMessage
	if err := json.Unmarshal([]byte(text), &actions); err != nil {
		return nil, errdefs.New(api.CodeInvalidArgument, "stdin is not a JSON list of actions: %w", err)
	}
	operation, err := ops.Find(api.VMInput.Name())
	if err != nil {
		return nil, err
	}
	// The VM's name is required, and is checked with the call itself.
	args := op.Encode(op.Members{"name": op.Encode("any"), "actions": actions})
	in, err := op.Decode[api.InputArgs](operation, args)
	return in.Actions, err
}

func readInput() (string, error) {
	data, err := io.ReadAll(io.LimitReader(textfile.NewReader(os.Stdin), maxInputSize+1))
	if len(data) > maxInputSize {
		return "", errdefs.New(api.CodeLimitExceeded,
			"stdin holds more than %s", vm.FormatBytes(maxInputSize))
	}
	return string(data), err
}
