package mcpserver

import (
	"context"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"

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
