package cli

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// importImageStream imports from standard input or a pipe, which only this process can read.
func (a *app) importImageStream(cmd *cobra.Command, in api.ImageImportArgs) error {
	input := os.Stdin
	if in.Path == "-" || in.Path == stdinPath {
		in.Path = "standard input"
	} else {
		pipe, err := openPipe(cmd.Context(), in.Path)
		if err != nil {
			return err
		}
		defer pipe.Close()
		input = pipe
	}
	if isTerminal(input) {
		return errdefs.New(api.CodeInvalidArgument, "%s is a terminal, and not an archive", in.Path).
			WithHint("Pipe one in, as in `docker save app | mirage image import - app`.")
	}
	in.Stream = true
	image, err := invokeWithStreams(cmd, a, op.Streams{Stdin: input}, api.ImageImport, in)
	a.progress.clear()
	if err != nil {
		return err
	}
	return printResult(a, image, a.printNewImage)
}
