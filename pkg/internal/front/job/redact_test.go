package job

import (
	"context"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// failing keeps its job, and fails with an error that quotes its command.
func failing(_ context.Context, j *Job, _ op.Request) (op.Result, error) {
	const command = "curl -u a:canary x"
	j.Describe("box", command)
	if _, err := j.Keep(); err != nil {
		return op.Result{}, err
	}
	return op.Result{}, errdefs.New(api.CodeInternal, "%q failed", command).WithHint("Try `%s` again.", command)
}

func TestARecordedErrorHoldsNoPassword(t *testing.T) {
	runner := Runner{Folder: Folder(t.TempDir())}
	_, _ = runner.Run(t.Context(), op.Request{}, failing)
	records := runner.Folder.List()
	if len(records) != 1 || records[0].Error == nil {
		t.Fatalf("got %+v", records)
	}
	const want = "curl -u a:[redacted] x"
	record := records[0]
	if record.Command != want ||
		record.Error.Message != `"`+want+`" failed` ||
		record.Error.Hint != "Try `"+want+"` again." {
		t.Errorf("got %q and %+v", record.Command, record.Error)
	}
}
