// Package panics keeps a fault in one call from ending a process that serves many. The call
// fails as `internal`, and the stack goes to the front's log.
//
// A panic can be caught only on its own goroutine, so each one that a handler starts needs
// one of these functions.
package panics

import (
	"fmt"
	"net/http"

	"go.uber.org/zap"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Recover turns a panic into *err. It must be deferred directly.
func Recover(err *error) {
	if value := recover(); value != nil {
		*err = Report(value)
	}
}

// Log is Recover for a goroutine that has no caller to return an error to.
func Log() {
	if value := recover(); value != nil {
		_ = Report(value)
	}
}

// Catch calls work, and returns its error or its panic.
func Catch(work func() error) (err error) {
	defer Recover(&err)
	return work()
}

// Report logs what recover returned, with the stack, and returns the error for the caller.
// That error leaves the value out, since it may hold what the caller must not see.
func Report(value any) error {
	id := vm.NewID()[:8]
	// This level adds the stack, and does not panic again outside zap's development mode.
	zap.L().DPanic("panic", zap.String("id", id), zap.String("value", fmt.Sprint(value)))
	return errdefs.New(api.CodeInternal, "a fault in Mirage ended this call (panic %s)", id).
		WithHint("The call may have had part of its effect. Report the fault with its stack, " +
			"which is in the log that `mirage doctor` (host_info) names.")
}

// Handler returns a handler that answers a panic in serve through fail.
func Handler(fail func(http.ResponseWriter, error), serve http.HandlerFunc) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			switch value := recover(); value {
			case nil:
			case http.ErrAbortHandler:
				panic(value) // no fault, but how a handler has net/http cut the connection
			default:
				fail(w, Report(value))
			}
		}()
		serve(w, r)
	})
}
