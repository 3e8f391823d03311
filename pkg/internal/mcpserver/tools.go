package mcpserver

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/mark3labs/mcp-go/mcp"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/op"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// maxResultSize keeps a message, which holds the result twice, under the 10 MiB
// at which the official clients drop the connection.
const maxResultSize = 3 << 20

// Tools returns what tools/list says of the operations in the given toolsets.
func Tools(operations []op.Description, toolsets []op.Toolset) (tools []mcp.Tool) {
	for _, operation := range operations {
		if slices.Contains(toolsets, operation.Describe().Toolset) {
			tools = append(tools, toolOf(operation))
		}
	}
	slices.SortFunc(tools, func(a, b mcp.Tool) int { return cmp.Compare(a.Name, b.Name) })
	return tools
}

func toolOf(operation op.Description) mcp.Tool {
	info := operation.Describe()
	return mcp.Tool{
		Name:            info.Name,
		Title:           info.Title,
		Description:     info.Description,
		RawInputSchema:  encodeSchema(ListedInput(operation)),
		RawOutputSchema: encodeSchema(operation.OutputSchema()),
		Annotations: mcp.ToolAnnotation{
			Title:           info.Title,
			ReadOnlyHint:    new(info.Effect == op.Read),
			DestructiveHint: new(info.Effect == op.Destroy || info.Overwrites),
			IdempotentHint:  new(info.Idempotent || info.Effect == op.Read),
			OpenWorldHint:   new(info.OpenWorld),
		},
	}
}

// ListedInput returns the schema of the arguments that a tool advertises.
func ListedInput(operation op.Description) *jsonschema.Schema {
	listed, unlisted := *operation.InputSchema(), operation.Describe().Unlisted
	listed.Properties = maps.Clone(listed.Properties)
	maps.DeleteFunc(listed.Properties, func(name string, _ *jsonschema.Schema) bool { return slices.Contains(unlisted, name) })
	listed.PropertyOrder = slices.DeleteFunc(slices.Clone(listed.PropertyOrder), func(name string) bool { return listed.Properties[name] == nil })
	return &listed
}

func encodeSchema(schema *jsonschema.Schema) json.RawMessage {
	if schema == nil {
		return nil
	}
	encoded, err := json.Marshal(schema)
	if err != nil {
		panic(err) // Schemas come from struct tags, so a test meets this first.
	}
	return encoded
}

func (s *Server) callTool(ctx context.Context, request mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	if err := s.takeAnswer(ctx, request); err != nil {
		return failure(err), nil
	}
	name := request.Params.Name
	result, err := s.Caller.Call(s.withProgress(ctx, request), op.Request{Op: name, Args: request.Params.RawArguments, Client: clientOf(ctx)})
	if err != nil {
		if question := s.askApproval(ctx, err); question != nil {
			return question, nil
		}
		return failure(err), nil
	}
	if size := len(result.Value); size > maxResultSize {
		return failure(errdefs.New(errdefs.LimitExceeded, "%s ran, but its result of %s is too large to send", name, vm.FormatBytes(int64(size))).
			WithHint("Ask for less at a time.")), nil
	}
	return success(result, s.protocol.GetTool(name).Tool.RawOutputSchema != nil), nil
}

// success carries the result as text and as structure, because clients differ in
// which of the two they show. Some lose an image that comes beside structure.
func success(result op.Result, structured bool) *mcp.CallToolResult {
	reply := mcp.NewToolResultText(string(result.Value))
	if structured {
		reply.RawStructuredContent = result.Value
	}
	if picture := result.Picture; picture != nil {
		reply.Content = append(reply.Content, mcp.NewImageContent(base64.StdEncoding.EncodeToString(picture.Data), picture.MIME))
	}
	return reply
}

// failure is text alone: older clients check any structure against the output
// schema, even on an error.
func failure(err error) *mcp.CallToolResult {
	e := errdefs.From(err)
	message, hint := escape.Message(e.Message), escape.Line(e.Hint)
	return mcp.NewToolResultError(fmt.Sprintf("%s: %s\nretryable: %t\nnext: %s", e.Code, message, e.Retryable, hint))
}
