package vmjobs

import (
	"context"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Command is a command for a supervisor to follow.
type Command struct {
	// Exec is nil for a command that runs already.
	Exec  *wire.Exec
	Began time.Time
	// Stdin is all of its input so far, and MoreInput says that callers may add to it.
	Stdin     []byte
	MoreInput bool
}

// HandOver puts the guest's supervisor in charge of the command of a job.
func (s *Service) HandOver(ctx context.Context, guest *machine.Guest, current *job.Job, command Command) error {
	return current.HandOver(guest.VM.ID, func(logged int64) error {
		inputFile, removeInput, err := s.Folder.Dir(current.ID()).SaveTempInput(command.Stdin)
		if err != nil {
			return err
		}
		defer removeInput()
		followed := vm.Job{
			ID:          current.ID(),
			Began:       command.Began,
			Output:      logged,
			PendingFile: inputFile,
			InputEnded:  !command.MoreInput,
		}
		return guest.Supervisor.FollowJob(ctx, followed, command.Exec)
	})
}
