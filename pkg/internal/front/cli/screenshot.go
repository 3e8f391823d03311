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
	"github.com/mirage/mirage/pkg/internal/screen"
)

func (a *app) screenshotCommand() *cobra.Command {
	var in api.ScreenshotArgs
	var file string
	cmd := &cobra.Command{
		Use:               "screenshot NAME -o FILE",
		Short:             "Save a picture of a VM's screen",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeVMs(1),
		Long: "Save a picture of a VM's screen. Its pixels are the coordinates for `mirage input`,\n" +
			"given the same --max-size and --region.",
		Example: `  mirage screenshot desk -o desk.png
  mirage screenshot desk --region 0,0,400,300 -o - | tesseract - -`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if file == "" {
				return errdefs.New(api.CodeInvalidArgument, "the picture has nowhere to go").
					WithHint("Name a file with -o, or stdout with -o -.")
			}
			if err := newRequest().Client.CheckHostPath(file, nil); err != nil {
				return err
			}
			in.Name = args[0]
			out, err := invoke(cmd, a, api.VMScreenshot, in)
			if err != nil {
				return err
			}
			if err := a.savePicture(file, out.Picture, out.PictureInfo); err != nil {
				return err
			}
			if !a.json || file == "-" {
				return nil
			}
			return printJSON(out)
		},
	}
	cmd.Flags().StringVarP(&file, "output", "o", "",
		"the `FILE` to write: PNG, JPEG if it ends in .jpg, or - for stdout")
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
		if err != nil {
			return err
		}
		framing.Region = &api.Region{X: n[0], Y: n[1], Width: n[2], Height: n[3]}
		return nil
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
		return nil, errdefs.New(api.CodeInvalidArgument, "expected the whole numbers %s, not %q",
			strings.Join(names, " "), strings.Join(words, " "))
	}
	return values, nil
}

func (a *app) savePicture(file string, picture *api.Picture, shot api.PictureInfo) (err error) {
	data := picture.Data
	extension := strings.ToLower(filepath.Ext(file))
	wantsJPEG := extension == ".jpg" || extension == ".jpeg"
	if wantsJPEG && picture.MIME == screen.PNG {
		data, err = toJPEG(data)
		if err != nil {
			return err
		}
	}
	if file == "-" {
		_, err = os.Stdout.Write(data)
	} else {
		err = os.WriteFile(file, data, 0o600)
	}
	if err == nil && shot.Scale < 1 {
		a.remark(fmt.Sprintf("The picture is %dx%d, from a screen of %dx%d. "+
			"Use --max-size full for every pixel.",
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
