package mcpserver

import (
	"context"
	"net/http"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
)

// These two middlewares turn a panic into an error. The library's own recovery would drop the
// stack, and send the panic's value to the client.

func (s *Server) recoverInTool(next server.ToolHandlerFunc) server.ToolHandlerFunc {
	return func(
		ctx context.Context, request mcp.CallToolRequest,
	) (result *mcp.CallToolResult, err error) {
		defer func() {
			if value := recover(); value != nil {
				result = failure(s.hintsFor(clientOf(ctx)).Error(panics.Report(value)))
			}
		}()
		return next(ctx, request)
	}
}

func recoverInResource(next server.ResourceHandlerFunc) server.ResourceHandlerFunc {
	return func(
		ctx context.Context, request mcp.ReadResourceRequest,
	) (_ []mcp.ResourceContents, err error) {
		defer panics.Recover(&err)
		return next(ctx, request)
	}
}

func answerPanic(w http.ResponseWriter, err error) { reject(w, http.StatusInternalServerError, err) }

func logRefusal(owner string, err error) {
	zap.L().Warn("refused a message", zap.String("caller", owner), zap.Error(err))
}

// loggingCaller logs how each call ended. It leaves out the error's message,
// which may quote an argument.
type loggingCaller struct{ next op.Caller }

func (l loggingCaller) Call(ctx context.Context, req op.Request) (op.Result, error) {
	began := time.Now()
	result, err := l.next.Call(ctx, req)
	outcome := "ok"
	if err != nil {
		outcome = string(errdefs.From(err).Code)
	}
	zap.L().Info("call", zap.String("op", req.Op), zap.String("caller", req.Client.Owner()),
		zap.String("result", outcome), zap.Duration("took", time.Since(began)))
	return result, err
}
