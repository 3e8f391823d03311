package job

import (
	"context"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/progress"
)

// doubtful is a call that becomes a job with a warning, and lasts until it is released.
type doubtful struct{ release chan struct{} }

func (d doubtful) run(ctx context.Context, j *Job, _ op.Request) (op.Result, error) {
	progress.Begin(progress.WithWarning(ctx, "It may fail."), "Downloading", 0)
	j.Detach()
	<-d.release
	return op.Result{}, nil
}

func TestTheCallerOfAJobGetsItsWarning(t *testing.T) {
	call := doubtful{release: make(chan struct{})}
	runner := Runner{Folder: Folder(t.TempDir())}
	defer runner.Wait()
	defer close(call.release)
	result, err := runner.Run(t.Context(), op.Request{}, call.run)
	if err != nil || !strings.Contains(string(result.Value), "Downloading. It may fail.") {
		t.Errorf("got %s, %v", result.Value, err)
	}
}
