package mcpserver

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"

	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/approval"
)

const (
	questionID = "approval"
	allowField = "allow"
	// approvalForm has a field because some clients accept a form without one by themselves.
	approvalForm = `{"type":"object","required":["` + allowField + `"],"properties":{` +
		`"` + allowField + `":{"type":"boolean","title":"Allow this call","default":false}}}`
)

// askApproval returns the question for the person behind the client, or nil when
// err needs none or the client cannot ask it.
func (s *Server) askApproval(
	ctx context.Context, call mcp.CallToolRequest, err error,
) *mcp.CallToolResult {
	id := errdefs.From(err).Approval
	if id == call.Params.RequestState {
		return nil // The client has had this question, and its answer decided nothing.
	}
	if id == "" || !canShowForms(ctx) {
		return nil
	}
	request, err := approval.In(s.Home).Get(id)
	if err != nil || request.HostOnly {
		return nil
	}
	message := "Allow this?\n" + request.Question() + "\n\n" + request.Call()
	if changes := request.Changes(); len(changes) > 0 {
		message += "\n\n" + strings.Join(changes, "\n")
	}
	return server.NewInputRequestBuilder(id).Elicit(questionID, mcp.ElicitationParams{
		Message:         message,
		RequestedSchema: json.RawMessage(approvalForm),
	}).ToolResult()
}

// takeAnswer stores the person's answer when the call brings one. The state has
// passed through the client, so it only names a request: whether that request
// covers this call is for the gate to say.
func (s *Server) takeAnswer(ctx context.Context, request mcp.CallToolRequest) error {
	answer := server.ElicitationResponse(request.Params.InputResponses, questionID)
	if answer == nil {
		return nil
	}
	var granted bool
	if answer.Action == mcp.ElicitationResponseActionAccept {
		fields, _ := answer.Content.(map[string]any)
		allowed, filledIn := fields[allowField].(bool)
		if !filledIn {
			return nil // No person saw the form, so the request goes on waiting for one.
		}
		granted = allowed
	}
	return approval.In(s.Home).AnswerThrough(ctx, clientOf(ctx), request.Params.RequestState, granted)
}

func canShowForms(ctx context.Context) bool {
	_, capabilities := peerOf(ctx)
	modes := capabilities.Elicitation
	// A capability that names no mode means forms.
	return modes != nil && (modes.Form != nil || modes.URL == nil)
}
