package mcpserver

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/mark3labs/mcp-go/mcp"

	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/progress"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const progressInterval = 500 * time.Millisecond

// withProgress turns the steps of a call into notifications, if the client asked
// for them. The protocol wants one rising number, which a call of several steps
// lacks, so the number counts notifications and the message has the bytes.
func (s *Server) withProgress(ctx context.Context, request mcp.CallToolRequest) context.Context {
	if request.Params.Meta == nil || request.Params.Meta.ProgressToken == nil {
		return ctx
	}
	var (
		mu   sync.Mutex
		sent int
		last time.Time
	)
	return progress.With(ctx, func(event progress.Event) {
		mu.Lock()
		defer mu.Unlock()
		// The end of a step would race with the result, and clients complain of
		// progress that comes late.
		if event.Finished || event.Done > 0 && time.Since(last) < progressInterval {
			return
		}
		sent++
		last = time.Now()
		// A client that cannot keep up loses progress, and nothing else.
		_ = s.protocol.SendNotificationToClient(ctx, "notifications/progress", map[string]any{
			"progressToken": request.Params.Meta.ProgressToken,
			"progress":      sent,
			"message":       escape.Line(describeStep(event)),
		})
	})
}

func describeStep(event progress.Event) string {
	switch {
	case event.Total > 0:
		return fmt.Sprintf("%s: %s of %s",
			event.Step, vm.FormatBytes(event.Done), vm.FormatBytes(event.Total))
	case event.Done > 0:
		return event.Step + ": " + vm.FormatBytes(event.Done)
	}
	return event.Step
}
