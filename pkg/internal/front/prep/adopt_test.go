package prep

import (
	"context"
	"errors"
	"io"
	"os"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/macos"
	"github.com/mirage/mirage/tests/rig"
)

// A VM whose adoption may work next time does not start, so a lasting refusal must not pass for one.
func TestOnlyAMacThatRefusesTheAgentStartsWithoutIt(t *testing.T) {
	agent, err := os.Executable()
	rig.Must(t, err)

	noSudo := func(_ context.Context, command macos.Command) (int, error) {
		_, err := io.WriteString(command.Stderr, "admin is not in the sudoers file.")
		return 1, err
	}
	err = sendAgent(t.Context(), noSudo, agent)
	rig.Equal(t, "a refusal lasts", cannotAdopt(err), true)
	refusal := errdefs.From(err)
	rig.Equal(t, "the code", refusal.Code, api.CodeUnsupported)
	rig.Contains(t, refusal.Message+refusal.Hint, "not in the sudoers file", "mirage prep")

	broken := func(context.Context, macos.Command) (int, error) { return 0, io.ErrUnexpectedEOF }
	err = sendAgent(t.Context(), broken, agent)
	if !errors.Is(err, io.ErrUnexpectedEOF) || cannotAdopt(err) {
		t.Errorf("a broken connection gave %v", err)
	}
}
