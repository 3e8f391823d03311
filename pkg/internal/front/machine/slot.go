package machine

import (
	"context"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/sleep"
)

// slotPause is the wait between tries for a slot. Other apps hold slots too, so
// only a try tells that one is free.
const slotPause = 3 * time.Second

// AwaitSlot calls start, and with wait calls it again for as long as the host's
// limit of two macOS guests is all that stands in its way.
func AwaitSlot(ctx context.Context, wait bool, start func() error) error {
	err := start()
	if !wait || !lacksSlot(err) {
		return err
	}
	step := progress.Begin(ctx, "Waiting, because "+err.Error(), 0)
	defer step.End()
	for lacksSlot(err) {
		if err := sleep.For(ctx, slotPause); err != nil {
			return err
		}
		err = start()
	}
	return err
}

func lacksSlot(err error) bool {
	return errdefs.Is(err, api.CodeLimitExceeded) && errdefs.From(err).Retryable
}
