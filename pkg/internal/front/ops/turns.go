package ops

import (
	"context"

	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// vmChange is the arguments of an operation that changes one VM.
type vmChange interface{ turn() turn }

// turn says how a call waits for the other operations on its VM.
type turn struct {
	vm     string
	forced bool
	// rescues is set for a call that is a way out of a stuck VM. It is then forced, since
	// each call that is ahead of it would first wait for the supervisor in vain.
	rescues bool
	// needless is set for a call that only looks.
	needless bool
}

// inTurn returns the operation so that it runs while no other changes its VM. Those that
// copy a VM need no such wrapper: machine.Copy takes a turn for just that moment.
func inTurn[In vmChange, Out any](operation *def[In, Out]) *def[In, Out] {
	run := func(ctx context.Context, c *call, in In) (out Out, err error) {
		wanted := in.turn()
		if wanted.needless {
			return operation.Run(ctx, c, in)
		}
		v, err := findVM(c, wanted.vm)
		if err != nil {
			return out, err
		}
		name, urgency := operation.Name, store.InOrder
		if wanted.forced {
			name, urgency = name+" with force", store.Forced
		}
		if wanted.rescues && machine.IsStuck(ctx, v) {
			urgency = store.Forced
		}
		outside := c.Host
		defer func() { c.Host = outside }()
		err = outside.InTurn(ctx, v, name, urgency, func(inside *machine.Host) (err error) {
			c.Host = inside
			out, err = operation.Run(ctx, c, in)
			return err
		})
		return out, err
	}
	return &def[In, Out]{Info: operation.Info, Resolve: operation.Resolve, Run: run}
}

// revertStands takes the outcome of the start that follows a revert. If a forced operation
// has come between the two, the call has done its work, and says why the VM does not run.
func revertStands(v *store.VM, notices []string, startErr error) ([]string, error) {
	overtaken := v.CheckTurn()
	if startErr == nil || overtaken == nil {
		return notices, startErr
	}
	if v.Reload() != nil {
		return notices, overtaken
	}
	return append(notices, "It does not run, because "+overtaken.Error()+" once it had been reverted."), nil
}

func (a ConfigureArgs) turn() turn      { return turn{vm: a.Name} }
func (a PrepArgs) turn() turn           { return turn{vm: a.Name} }
func (a AutologinArgs) turn() turn      { return turn{vm: a.Name} }
func (a StartArgs) turn() turn          { return turn{vm: a.Name} }
func (a StopArgs) turn() turn           { return turn{vm: a.Name, forced: a.Force} }
func (a RestartArgs) turn() turn        { return turn{vm: a.Name, forced: a.Force} }
func (a PauseArgs) turn() turn          { return turn{vm: a.Name} }
func (a ResumeArgs) turn() turn         { return turn{vm: a.Name} }
func (a SuspendArgs) turn() turn        { return turn{vm: a.Name} }
func (a ForwardArgs) turn() turn        { return turn{vm: a.Name, needless: a.Action == ListForwards} }
func (a DeleteArgs) turn() turn         { return turn{vm: a.Name, forced: a.Force, needless: a.DryRun} }
func (a SnapshotArgs) turn() turn       { return turn{vm: a.Name} }
func (a RevertArgs) turn() turn         { return turn{vm: a.Name, rescues: true, needless: a.DryRun} }
func (a SnapshotRenameArgs) turn() turn { return turn{vm: a.Name} }
func (a SnapshotDeleteArgs) turn() turn { return turn{vm: a.Name, needless: a.DryRun} }
