package dockerfile

import (
	"errors"
	"fmt"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// maxMessage shortens BuildKit's messages, which may quote a whole here-document.
const maxMessage = 400

func invalid(format string, args ...any) *api.Error {
	return errdefs.New(api.CodeInvalidArgument, format, args...).
		WithHint("Correct the instruction. https://docs.docker.com/reference/dockerfile/ has the syntax.")
}

// unsupported takes the name of what is refused.
func unsupported(format string, args ...any) *api.Error {
	return errdefs.New(api.CodeUnsupported, "%s is not supported", fmt.Sprintf(format, args...))
}

// syntaxError classifies an error that came through one of BuildKit's packages.
func syntaxError(err error) error {
	if own, ok := errors.AsType[*api.Error](err); ok {
		return own
	}
	message := err.Error()
	if len(message) > maxMessage {
		// The reason stands at the end.
		message = message[:maxMessage/2] + "…" + message[len(message)-maxMessage/2:]
	}
	return invalid("%s", strings.ToValidUTF8(message, ""))
}

// placedError is an error that names its line.
type placedError struct{ error }

func (e placedError) Unwrap() error { return e.error }

// errorAt puts the file and the line before an error, unless it has them from another stage.
func (f *File) errorAt(line int, err error) error {
	if _, placed := errors.AsType[placedError](err); placed {
		return err
	}
	return placedError{fmt.Errorf("%s:%d: %w", f.name, line, err)}
}

func (f *File) warningAt(line int, format string, args ...any) string {
	return fmt.Sprintf("%s:%d: %s", f.name, line, fmt.Sprintf(format, args...))
}
