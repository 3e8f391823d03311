package mcpserver

import (
	"context"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/internal/front/access/policy"
)

const (
	rootsQuestionID    = "roots"
	rootsChangedMethod = "notifications/roots/list_changed"
	// rootsTimeout keeps a client that offers roots and never sends them from holding up calls.
	rootsTimeout = 5 * time.Second
)

// roots finds the project of a client on stdio, among the folders that the client says it
// has open. The project then stands in for the folder that the server was started in.
//
// A nil *roots finds none. That is what a request over HTTP has, since its client may be on
// another machine and must not choose among this host's folders.
type roots struct {
	protocol *server.MCPServer
	project  atomic.Pointer[string]

	// asking makes calls that arrive together wait for one answer.
	asking sync.Mutex
	// known is false before the first question, and after the client has changed its roots.
	known atomic.Bool
}

type rootsKey struct{}

func withRoots(ctx context.Context, r *roots) context.Context {
	return context.WithValue(ctx, rootsKey{}, r)
}

func rootsOf(ctx context.Context) *roots {
	r, _ := ctx.Value(rootsKey{}).(*roots)
	return r
}

// folder returns the project, or "" if there is none.
func (r *roots) folder() string {
	if r == nil {
		return ""
	}
	if project := r.project.Load(); project != nil {
		return *project
	}
	return ""
}

// changed has the next request ask for the roots again.
func (r *roots) changed() {
	if r != nil {
		r.known.Store(false)
	}
}

// update brings the project up to date before a tool call. It returns nil, or a question
// that the client answers by repeating the call.
func (r *roots) update(ctx context.Context, call mcp.CallToolRequest) *mcp.CallToolResult {
	if !r.offered(ctx) {
		return nil
	}
	if !isModern(ctx) {
		r.refresh(ctx)
		return nil
	}
	// Since 2026-07-28 a server cannot send requests, and is told of no change. So each
	// call begins with the question.
	answers := call.Params.InputResponses
	if len(answers) == 0 {
		return server.NewInputRequestBuilder("").Roots(rootsQuestionID).ToolResult()
	}
	if _, answered := answers[rootsQuestionID]; answered {
		r.choose(server.RootsResponse(answers, rootsQuestionID))
	}
	return nil
}

// refresh asks a client of the older revisions for its roots, unless they are known.
func (r *roots) refresh(ctx context.Context) {
	if !r.offered(ctx) || isModern(ctx) {
		return
	}
	r.asking.Lock()
	defer r.asking.Unlock()
	if r.known.Swap(true) {
		return
	}
	limited, cancel := context.WithTimeout(ctx, rootsTimeout)
	defer cancel()
	list, err := r.protocol.RequestRoots(limited, mcp.ListRootsRequest{})
	if err != nil {
		zap.L().Warn("the client did not list its roots", zap.Error(err))
	}
	if ctx.Err() != nil {
		r.changed() // The call was cancelled, which says nothing about the client.
	}
	r.choose(list)
}

func (r *roots) offered(ctx context.Context) bool {
	_, capabilities := peerOf(ctx)
	return r != nil && capabilities.Roots != nil
}

// choose takes the first root that is a project. list is nil if the client gave none.
func (r *roots) choose(list *mcp.ListRootsResult) {
	var project string
	if list != nil {
		for _, root := range list.Roots {
			project = projectAt(root.URI)
			if project != "" {
				break
			}
		}
	}
	r.project.Store(&project)
}

// projectAt returns the folder that a root names, or "" if that is no project on this host.
func projectAt(uri string) string {
	address, err := url.Parse(uri)
	if err != nil || address.Scheme != "file" || !filepath.IsAbs(address.Path) {
		return ""
	}
	if address.Host != "" && address.Host != "localhost" {
		return ""
	}
	// An unescaped ? or # has cut the path short, and what is left may be another folder.
	if strings.ContainsAny(uri, "?#") {
		return ""
	}
	folder, err := filepath.EvalSymlinks(address.Path)
	if err != nil {
		return ""
	}
	info, err := os.Stat(folder)
	if err != nil || !info.IsDir() || !policy.IsProject(folder) {
		return ""
	}
	return folder
}
