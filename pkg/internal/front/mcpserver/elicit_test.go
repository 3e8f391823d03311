package mcpserver

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/access/approval"
	"github.com/mirage/mirage/pkg/internal/front/access/load"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func TestThePersonSeesTheChangesAndIsAskedAgainIfTheyDiffer(t *testing.T) {
	home := store.Home{Dir: t.TempDir()}
	// The guest changes another file while the person reads the first question.
	contents := make(chan string, 3)
	contents <- "first.go"
	contents <- "second.go"
	contents <- "second.go"
	needs := op.Needs{Review: func(context.Context) (op.Review, error) {
		file := <-contents
		return op.Review{Digest: file, Summary: "M " + file, ChangesID: "c1"}, nil
	}}
	gated := op.CallerFunc(func(ctx context.Context, req op.Request) (op.Result, error) {
		intent := op.Intent{Op: op.Facts{Name: req.Op}, Client: req.Client, Needs: needs}
		if err := approval.In(home).Spend(ctx, intent, nil, false); err != nil {
			return op.Result{}, err
		}
		return op.NewResult(identity{"applied"})
	})
	tool := op.Describe[struct{}, identity](op.Facts{Name: "apply", Toolset: op.VM})
	c := connect(t, New(Options{
		Home: home, Toolsets: AllToolsets(), Operations: op.Catalog{tool}, Caller: gated,
		Load: load.NewTracker(load.DefaultLimits()),
	}))
	c.send(`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25",` +
		`"capabilities":{"elicitation":{}},"clientInfo":{"name":"test","version":"1"}}}`)
	c.expect(1, "serverInfo")

	allow := func(shown ...string) {
		id, question := c.next()
		for _, text := range shown {
			if !strings.Contains(question, text) {
				t.Fatalf("%q is not in %s", text, question)
			}
		}
		c.send(fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"result":{"action":"accept","content":{"allow":true}}}`, id))
	}
	c.send(`{"jsonrpc":"2.0","id":9,"method":"tools/call","params":{"name":"apply"}}`)
	allow("M first.go", "mirage diff c1")
	allow("M second.go", "different from those that were approved")
	c.expect(9, "applied")
}
