package supervisor

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/disk"
)

func TestAChainThatIsNeverMergedStopsGrowingWhileItCanBeRead(t *testing.T) {
	const size = 1 << 20
	running := layeredDisk{dir: t.TempDir(), top: disk.NewRawName()}
	if err := os.WriteFile(running.path(), make([]byte, size), 0o600); err != nil {
		t.Fatal(err)
	}
	for captures := range mostFrozenLayers {
		if err := running.checkCanFreeze(); err != nil {
			t.Fatalf("after %d captures: %v", captures, err)
		}
		next := disk.NewOverlayName()
		if err := disk.NewOverlay(filepath.Join(running.dir, next), running.top, size); err != nil {
			t.Fatal(err)
		}
		running.top = next
	}
	if err := running.checkCanFreeze(); !errdefs.Is(err, api.CodeLimitExceeded) {
		t.Errorf("got %v", err)
	}
}
