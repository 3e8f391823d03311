package cli

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

// labelWidth is how much of a checkpoint's label a table shows.
const labelWidth = 60

func checkpointsFlag(cmd *cobra.Command, arg *api.CheckpointsArg) {
	parse := func(text string) error {
		count, err := strconv.Atoi(text)
		if err != nil {
			return errors.New("give how many to keep, such as 20, or 0 for none")
		}
		arg.Checkpoints = &count
		return nil
	}
	cmd.Flags().Var(parsedFlag{"N", parse}, "checkpoints",
		"take a snapshot before each command and file change, and keep the last N; 0 for none")
}

// remarkOnCheckpoint says on stderr how to undo a call, if its VM took a checkpoint. With --json
// the result has the name.
func (a *app) remarkOnCheckpoint(vmName string, result api.Undoable) {
	if result.Checkpoint != "" && !a.json {
		a.remark(fmt.Sprintf("`mirage revert %s %s` goes back to before this.", vmName, result.Checkpoint))
	}
}
