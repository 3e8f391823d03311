package mcpserver

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/mark3labs/mcp-go/mcp"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/policy"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

const (
	workspaceURI = "mirage://workspace"
	logsURI      = "mirage://vms/{name}/logs/{source}"
	jsonType     = "application/json"
	// maxCompletions is the protocol's limit.
	maxCompletions = 100
)

// addResources registers the resources. They are read by calling operations, so the profile and
// the audit trail apply to them as to tools.
func (s *Server) addResources() {
	s.protocol.AddResource(mcp.NewResource(workspaceURI, "workspace",
		mcp.WithMIMEType(jsonType),
		mcp.WithResourceDescription("The map of the workspace: the VMs with their mounts "+
			"and network rules, and what the caller's profile allows."),
	), s.readWorkspace)
	s.protocol.AddResourceTemplate(mcp.NewResourceTemplate(logsURI, "vm-logs",
		mcp.WithTemplateMIMEType(jsonType),
		mcp.WithTemplateDescription("The end of one log of a VM, as vm_logs returns it. "+
			"The source is services, supervisor, console or network."),
	), s.readLogs)
}

// workspace is the content of workspaceURI.
type workspace struct {
	Profile policy.Summary    `json:"profile"`
	VMs     []json.RawMessage `json:"vms"`
	Note    string            `json:"note,omitempty"`
}

// rawVMPage is api.ListResult with each VM left as JSON, to be passed on unchanged.
type rawVMPage struct {
	VMs        []json.RawMessage `json:"vms"`
	NextCursor string            `json:"next_cursor"`
}

func (s *Server) readWorkspace(
	ctx context.Context, _ mcp.ReadResourceRequest,
) ([]mcp.ResourceContents, error) {
	rootsOf(ctx).refresh(ctx)
	profile, err := policy.Load(s.Home, s.Operations, clientOf(ctx))
	if err != nil {
		return nil, err
	}
	space := workspace{Profile: profile.Summary(), VMs: []json.RawMessage{}}
	page, err := call[rawVMPage](ctx, s, api.VMList, api.ListArgs{})
	if err != nil {
		space.Note = "The VMs are not listed: " + err.Error()
	} else if page.NextCursor != "" {
		space.Note = "There are more VMs. Page through them with vm_list."
	}
	for _, entry := range page.VMs {
		var listed api.VMSummary
		if err := json.Unmarshal(entry, &listed); err != nil {
			return nil, err
		}
		// A VM whose details are not allowed keeps its line of the list.
		details, err := call[json.RawMessage](ctx, s, api.VMInfo, api.InfoArgs{Name: listed.Name})
		if err == nil {
			entry = details
		}
		space.VMs = append(space.VMs, entry)
	}
	return contents(workspaceURI, space)
}

func (s *Server) readLogs(
	ctx context.Context, request mcp.ReadResourceRequest,
) ([]mcp.ResourceContents, error) {
	variable := func(name string) string {
		values, _ := request.Params.Arguments[name].([]string)
		return strings.Join(values, ",")
	}
	args := api.LogsArgs{Name: variable("name"), Source: api.LogSource(variable("source"))}
	page, err := call[json.RawMessage](ctx, s, api.VMLogs, args)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", errdefs.From(err).Code, err)
	}
	return contents(request.Params.URI, page)
}

func contents[T any](uri string, value T) ([]mcp.ResourceContents, error) {
	result, err := op.NewResult(value)
	text := mcp.TextResourceContents{URI: uri, MIMEType: jsonType, Text: string(result.Value)}
	return []mcp.ResourceContents{text}, err
}

// call runs an operation as the request's client, and decodes its result.
func call[Out, In any](
	ctx context.Context, s *Server, operation api.Named, in In,
) (out Out, err error) {
	args, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	request := op.Request{Op: operation.Name(), Args: args, Client: clientOf(ctx)}
	result, err := s.Caller.Call(ctx, request)
	if err != nil {
		return out, err
	}
	err = json.Unmarshal(result.Value, &out)
	return out, err
}

// completer completes the variables of logsURI.
type completer struct{ server *Server }

func (c completer) CompleteResourceArgument(
	ctx context.Context, _ string, argument mcp.CompleteArgument, _ mcp.CompleteContext,
) (*mcp.Completion, error) {
	var candidates []string
	switch argument.Name {
	case "source":
		candidates = []string{"console", "network", "supervisor"}
	case "name":
		candidates = c.server.vmNames(ctx)
	}
	matches := []string{}
	for _, candidate := range candidates {
		if strings.HasPrefix(strings.ToLower(candidate), strings.ToLower(argument.Value)) {
			matches = append(matches, candidate)
		}
	}
	return &mcp.Completion{
		Values:  matches[:min(len(matches), maxCompletions)],
		Total:   len(matches),
		HasMore: len(matches) > maxCompletions,
	}, nil
}

// vmNames returns the names that the caller may list, which may be none.
func (s *Server) vmNames(ctx context.Context) (names []string) {
	var args api.ListArgs
	for {
		page, _ := call[api.ListResult](ctx, s, api.VMList, args)
		for _, listed := range page.VMs {
			names = append(names, listed.Name)
		}
		if page.NextCursor == "" {
			return names
		}
		args.Cursor = page.NextCursor
	}
}
