package workspace

import (
	"context"
	"fmt"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Recover completes or takes back each apply whose process has died, and returns a notice for
// each. ctx bounds only the wait for a folder that another process is writing. What fails is
// left for the next call.
func Recover(ctx context.Context, home store.Home) (notices []string) {
	for _, folder := range home.JournalFolders() {
		lock, err := protect.TakeLock(ctx, home.LockDir(), folder)
		if err != nil {
			continue
		}
		ofFolder, err := settleJournalsOf(ctx, home, folder)
		if err != nil {
			zap.L().Warn("an unfinished apply is left", zap.Error(err))
		}
		notices = append(notices, ofFolder...)
		lock.Close()
	}
	return notices
}

// settleJournalsOf settles the abandoned journals of a folder whose lock the caller holds.
func settleJournalsOf(ctx context.Context, home store.Home, folder string) (notices []string, err error) {
	for _, journal := range home.AbandonedJournals(ctx, folder) {
		settled, settleErr := settle(home, journal)
		if settleErr != nil {
			err = fmt.Errorf("an earlier apply to %s is unfinished: %w", folder, settleErr)
			continue
		}
		text := fmt.Sprintf("An apply to %q was killed. %s", folder, settled.describe(journal.ID))
		zap.L().Warn("an unfinished apply was settled", zap.String("text", text))
		notices = append(notices, text)
	}
	return notices, err
}

func (s settlement) describe(id string) string {
	switch {
	case s.isDone:
		return "It has been completed."
	case s.isHalfDone:
		return "Half of it is left. Take that back with `mirage apply " + id + " --undo` (vm_apply with undo)."
	case len(s.setAside) > 0:
		return "It has been taken back, but for the files that were edited since. Their originals are " +
			op.EnumerateQuoted(s.setAside) + "."
	}
	return "It has been taken back."
}
