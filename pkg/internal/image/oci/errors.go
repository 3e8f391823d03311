package oci

import (
	"errors"
	"io/fs"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func errDamaged(format string, args ...any) error {
	return errdefs.New(api.CodeCorrupt, format, args...).
		WithHint("Nothing was kept. Try again, or get the image anew from its source.")
}

// hasCode reports whether err already has a code and a hint of its own.
func hasCode(err error) bool {
	_, ok := errors.AsType[*api.Error](err)
	return ok
}

// isHostFileError reports whether err is about a file of this host, and not about an image.
func isHostFileError(err error) bool {
	_, ok := errors.AsType[*fs.PathError](err)
	return ok
}

// classifyDecodeError reports a decoder's error as damage to the image. It leaves alone
// nil, a failure of the host's files, and an error that has a code already.
func classifyDecodeError(err error) error {
	if err == nil || isHostFileError(err) || hasCode(err) {
		return err
	}
	return errDamaged("the content is damaged or cut short: %w", err)
}
