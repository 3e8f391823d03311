package files

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

func TestAWatchFailsWhenTheKernelHasDroppedEvents(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	setting, err := os.ReadFile("/proc/sys/fs/inotify/max_queued_events")
	must(err)
	queueLength, err := strconv.Atoi(strings.TrimSpace(string(setting)))
	must(err)
	dir := t.TempDir()
	file, err := os.Create(filepath.Join(dir, "f"))
	must(err)
	defer file.Close()

	sent := 0
	err = User{}.Watch(t.Context(), wire.Watch{Path: dir}, nil, func(changes wire.Changes) error {
		sent += len(changes.Changes)
		if !changes.Synced {
			return nil
		}
		// Nothing is read meanwhile, as with a slow host. The kernel would merge like events.
		for range queueLength/2 + 1 {
			must(file.Truncate(0))
			must(file.Chmod(0o600))
		}
		return nil
	})
	if !errdefs.Is(err, api.CodeLimitExceeded) || sent != queueLength {
		t.Errorf("the watch sent %d changes, and ended with %v", sent, err)
	}
}
