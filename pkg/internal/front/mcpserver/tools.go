package mcpserver

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/mark3labs/mcp-go/mcp"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// maxResultSize keeps a message, which holds the result twice, under the 10 MiB
// at which the official clients drop the connection.
const maxResultSize = 3 << 20

// Tools returns what tools/list says of the operations in the given toolsets.
func Tools(operations op.Catalog, toolsets []op.Toolset) (tools []mcp.Tool) {
	for _, operation := range operations {
		if slices.Contains(toolsets, operation.Facts().Toolset) {
			tools = append(tools, toolOf(operation))
		}
	}
	slices.SortFunc(tools, func(a, b mcp.Tool) int { return cmp.Compare(a.Name, b.Name) })
	return tools
}

func toolOf(operation op.Description) mcp.Tool {
	info := operation.Facts()
	onlyReads := info.Effect == op.Read && !info.MayActInGuest
	return mcp.Tool{
		Name:            info.Name,
		Title:           info.Title,
		Description:     info.Description,
		RawInputSchema:  encodeSchema(ListedInput(operation)),
		RawOutputSchema: listedOutput(operation),
		Annotations: mcp.ToolAnnotation{
			Title:           info.Title,
			ReadOnlyHint:    new(onlyReads),
			DestructiveHint: new(info.Effect == op.Destroy || info.Overwrites || info.MayActInGuest),
			IdempotentHint:  new(info.Idempotent || onlyReads),
			OpenWorldHint:   new(info.OpenWorld || info.MayActInGuest),
		},
	}
}

// ListedInput returns the schema of the arguments that a tool advertises.
func ListedInput(operation op.Description) *jsonschema.Schema {
	listed := operation.InputSchema().CloneSchemas()
	for _, name := range operation.Facts().Unlisted {
		delete(listed.Properties, name)
	}
	isUnlisted := func(name string) bool { return listed.Properties[name] == nil }
	listed.PropertyOrder = slices.DeleteFunc(slices.Clone(listed.PropertyOrder), isUnlisted)
	dropLargeLengths(listed)
	return listed
}

// largeLength is the first bound on a length that is enforced but not advertised.
// llama.cpp makes a grammar rule for each character or item that a bound allows, and fails
// the whole request at 2,000 rules. Half of that leaves room for the rules around them.
const largeLength = 1000

func dropLargeLengths(schema *jsonschema.Schema) {
	if schema.MaxLength != nil && *schema.MaxLength >= largeLength {
		schema.MaxLength = nil
	}
	if schema.MaxItems != nil && *schema.MaxItems >= largeLength {
		schema.MaxItems = nil
	}
	if schema.Items != nil {
		dropLargeLengths(schema.Items)
	}
	for _, property := range schema.Properties {
		dropLargeLengths(property)
	}
}

// listedOutput is nil for a tool that may return a picture. An output schema would oblige
// every result to have structured content: see success.
func listedOutput(operation op.Description) json.RawMessage {
	if operation.MayReturnPicture() {
		return nil
	}
	return encodeSchema(operation.OutputSchema())
}

func encodeSchema(schema *jsonschema.Schema) json.RawMessage {
	encoded, err := json.Marshal(schema)
	if err != nil {
		panic(err) // Schemas come from struct tags, so a test meets this first.
	}
	return encoded
}

func (s *Server) callTool(
	ctx context.Context, request mcp.CallToolRequest,
) (*mcp.CallToolResult, error) {
	if question := rootsOf(ctx).update(ctx, request); question != nil {
		return question, nil
	}
	if err := s.takeAnswer(ctx, request); err != nil {
		return failure(s.hintsFor(clientOf(ctx)).Error(err)), nil
	}
	name := request.Params.Name
	req := op.Request{Op: name, Args: request.Params.RawArguments, Client: clientOf(ctx)}
	result, err := s.Caller.Call(s.withProgress(ctx, request), req)
	if err != nil {
		if question := s.askApproval(ctx, request, err); question != nil {
			return question, nil
		}
		return failure(err), nil
	}
	if size := len(result.Value); size > maxResultSize {
		return failure(errdefs.New(api.CodeLimitExceeded,
			"%s ran, but its result of %s is too large to send",
			name, vm.FormatBytes(int64(size))).
			WithHint("Ask for less at a time.")), nil
	}
	return success(result), nil
}

// success carries the result as text and as structure, because clients differ in
// which of the two they show. Some lose an image that comes beside structure, so a
// result with a picture has none.
func success(result op.Result) *mcp.CallToolResult {
	reply := mcp.NewToolResultText(string(result.Value))
	if result.Picture == nil {
		reply.RawStructuredContent = result.Value
		return reply
	}
	data := base64.StdEncoding.EncodeToString(result.Picture.Data)
	reply.Content = append(reply.Content, mcp.NewImageContent(data, result.Picture.MIME))
	return reply
}

// failure is text alone: older clients check any structure against the output
// schema, even on an error.
func failure(err error) *mcp.CallToolResult {
	e := errdefs.From(err)
	message, hint := escape.Message(e.Message), escape.Line(e.Hint)
	return mcp.NewToolResultError(fmt.Sprintf("%s: %s\nretryable: %t\nnext: %s",
		e.Code, message, e.Retryable, hint))
}
