package macos

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/sleep"
)

// A disk stays busy for a moment after its VM has stopped, and after an unmount.
const (
	busyTries = 10
	busyPause = time.Second
)

// runTool runs a program of the host and returns its output.
func runTool(ctx context.Context, argv ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	switch {
	case err == nil:
		return output, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case errors.Is(err, exec.ErrNotFound):
		return nil, errdefs.New(api.CodeMissingDependency, "%s is not on the PATH", argv[0]).
			WithHint("It is part of macOS. Put /usr/bin, /usr/sbin and /sbin on the PATH.")
	}
	return nil, fmt.Errorf("%s: %w: %s", argv[0], err, bytes.TrimSpace(stderr.Bytes()))
}

// retryWhileBusy is runTool for a program that fails while a disk is busy.
func retryWhileBusy(ctx context.Context, argv ...string) ([]byte, error) {
	for try := 1; ; try++ {
		output, err := runTool(ctx, argv...)
		if try == busyTries || !failedWith(err, "resource busy", "temporarily unavailable") {
			return output, err
		}
		if err := sleep.For(ctx, busyPause); err != nil {
			return nil, err
		}
	}
}

// failedWith reports whether a program failed with one of these lower-case phrases.
func failedWith(err error, phrases ...string) bool {
	if err == nil {
		return false
	}
	message := strings.ToLower(err.Error())
	return slices.ContainsFunc(phrases, func(phrase string) bool {
		return strings.Contains(message, phrase)
	})
}
