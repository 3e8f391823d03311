package cli

import (
	"bytes"
	"fmt"
	"image/jpeg"
	"image/png"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/page"
	"github.com/mirage/mirage/pkg/internal/front/viewer"
	"github.com/mirage/mirage/pkg/internal/screen"
)

func (a *app) screenshotCommand() *cobra.Command {
	var in api.ScreenshotArgs
	var file string
	cmd := &cobra.Command{
		Use: "screenshot NAME -o FILE", Short: "Save a picture of a VM's screen", Args: takes(1, 1), ValidArgsFunction: a.completeVMs(1),
		Long: "Save a picture of a VM's screen. Its pixels are the coordinates for `mirage input`,\ngiven the same --max-size and --region.",
		Example: `  mirage screenshot desk -o desk.png
  mirage screenshot desk --region 0,0,400,300 -o - | tesseract - -`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if file == "" {
				return errdefs.New(api.CodeInvalidArgument, "the picture has nowhere to go").WithHint("Name a file with -o, or stdout with -o -.")
			}
			if err := request().Client.CheckHostPath(file); err != nil {
				return err
			}
			in.Name = args[0]
			out, err := invoke(cmd, a, api.VMScreenshot, in)
			if err == nil {
				err = a.savePicture(file, out.Picture, out.PictureInfo)
			}
			if err != nil || !a.json || file == "-" {
				return err
			}
			return printJSON(out)
		},
	}
	cmd.Flags().StringVarP(&file, "output", "o", "", "the `FILE` to write: PNG, JPEG if it ends in .jpg, or - for stdout")
	framingFlags(cmd.Flags(), &in.Framing)
	return cmd
}

func framingFlags(flags *pflag.FlagSet, framing *api.Framing) {
	const largestScreen = 7680
	flags.Var(parsedFlag{"PIXELS", func(text string) (err error) {
		if text == "full" {
			framing.MaxSize = largestScreen
		} else {
			framing.MaxSize, err = strconv.Atoi(text)
		}
		return err
	}}, "max-size", "the picture's longest side, or full (default 1280)")
	flags.Var(parsedFlag{"X,Y,W,H", func(text string) error {
		n, err := numbers(strings.Split(text, ","), "X", "Y", "W", "H")
		if err == nil {
			framing.Region = &api.Region{X: n[0], Y: n[1], Width: n[2], Height: n[3]}
		}
		return err
	}}, "region", "zoom in on this part of the whole screen's picture")
}

// numbers reads one whole number for each of names.
func numbers(words []string, names ...string) ([]int, error) {
	values := make([]int, len(words))
	valid := len(words) == len(names)
	for i, word := range words {
		var err error
		values[i], err = strconv.Atoi(strings.TrimSpace(word))
		valid = valid && err == nil
	}
	if !valid {
		return nil, errdefs.New(api.CodeInvalidArgument, "expected the whole numbers %s, not %q", strings.Join(names, " "), strings.Join(words, " "))
	}
	return values, nil
}

func (a *app) savePicture(file string, picture *api.Picture, shot api.PictureInfo) (err error) {
	data := picture.Data
	if extension := strings.ToLower(filepath.Ext(file)); picture.MIME == screen.PNG && (extension == ".jpg" || extension == ".jpeg") {
		if data, err = toJPEG(data); err != nil {
			return err
		}
	}
	if file == "-" {
		_, err = os.Stdout.Write(data)
	} else {
		err = os.WriteFile(file, data, 0o600)
	}
	if err == nil && shot.Scale < 1 {
		a.remark(fmt.Sprintf("The picture is %dx%d, from a screen of %dx%d. Use --max-size full for every pixel.",
			shot.Width, shot.Height, shot.ScreenWidth, shot.ScreenHeight))
	}
	return err
}

func toJPEG(data []byte) ([]byte, error) {
	picture, err := png.Decode(bytes.NewReader(data))
	if err != nil {
		return nil, err
	}
	var out bytes.Buffer
	err = jpeg.Encode(&out, picture, &jpeg.Options{Quality: 90})
	return out.Bytes(), err
}

func (a *app) viewCommand() *cobra.Command {
	var in api.ViewArgs
	var noOpen bool
	cmd := &cobra.Command{
		Use: "view [NAME]", Short: "Watch VMs in a browser, and take over", Args: takes(0, 1), ValidArgsFunction: a.completeVMs(1),
		Long: "Print the address of a page that shows the VMs with their screens, snapshots and logs,\nand open it if there is a desktop. " +
			"The page is served on loopback, behind the token in\nthat address, until none has been open for 30 minutes.",
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name, in.Open = strings.Join(args, ""), !noOpen && !a.json
			return show(cmd, a, api.VMView, in, func(out api.ViewResult) {
				if out.URL != "" {
					fmt.Println(out.URL)
				}
			})
		},
	}
	cmd.Flags().BoolVar(&noOpen, "no-open", false, "only print the address")
	cmd.Flags().BoolVar(&in.Stop, "stop", false, "end every page, so that no address given out so far works")
	return cmd
}

func serveViewerCommand() *cobra.Command {
	return &cobra.Command{
		Use: viewer.Command, Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return page.Serve(cmd.Context(), args[0])
		},
	}
}
