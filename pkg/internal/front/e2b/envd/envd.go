// Package envd has what the parts of E2B's sandbox protocol share. In E2B's cloud a daemon of
// that name answers inside each sandbox. Here the host answers, by calls to the engine.
package envd

import (
	"context"
	"net/http"
	"path"
	"strings"

	"github.com/mirage/mirage/pkg/internal/front/op"
)

// Version is the release of E2B's daemon that the server reports. The SDKs refuse, with an
// error of their own, what only a later one can do.
const Version = "0.6.4"

// Sandbox is the VM that a request is for. The request has shown that it may use it.
type Sandbox struct {
	// VM is the name of the VM. No other VM has it later.
	VM string
	// Caller makes calls as the sandbox's owner.
	Caller op.Caller
	// User is the guest's account that the request names, or empty for the VM's default.
	User string
}

// Resolve returns a request's path as Mirage's operations take it. A relative path starts from
// the home of a user whom the request names, and otherwise from the VM's working folder.
func (s Sandbox) Resolve(name string) string {
	if s.User == "" || path.IsAbs(name) || name == "~" || strings.HasPrefix(name, "~/") {
		return name
	}
	return "~/" + name
}

// The Connect library passes only a context from the HTTP server to a procedure.
type sandboxKey struct{}

// ForSandbox returns the request as the handlers of a Mux take it.
func ForSandbox(r *http.Request, sandbox Sandbox) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), sandboxKey{}, sandbox))
}

func sandboxOf(ctx context.Context) Sandbox { return ctx.Value(sandboxKey{}).(Sandbox) }
