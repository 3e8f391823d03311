package envd

import (
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"connectrpc.com/connect"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/hint"
)

// ErrorBody is an error as E2B's plain routes send it.
type ErrorBody struct {
	// Code repeats the HTTP status.
	Code    int    `json:"code"`
	Message string `json:"message"`
}

// WriteError answers a request that is not a procedure with an error.
func WriteError(w http.ResponseWriter, status int, err error) {
	WriteJSON(w, status, ErrorBody{Code: status, Message: Message(err)})
}

// WriteJSON answers a request that is not a procedure.
func WriteJSON[Body any](w http.ResponseWriter, status int, body Body) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // the client may have left
}

// Message returns an error with its next step, since the SDKs show only one text.
func Message(err error) string {
	rendered := errdefs.From(hint.Person().Error(err))
	if rendered.Hint == "" {
		return escape.Message(rendered.Message)
	}
	return strings.TrimSuffix(escape.Message(rendered.Message), ".") + ". " + escape.Line(rendered.Hint)
}

// Status returns the HTTP status at which the SDKs raise the fitting exception. It is never 502
// or 503: they take those for a sandbox that has ended, or repeat the request.
func Status(err error) int {
	switch errdefs.From(err).Code {
	case api.CodeNotFound:
		return http.StatusNotFound
	case api.CodeInvalidArgument:
		return http.StatusBadRequest
	case api.CodeAlreadyExists, api.CodeWrongState, api.CodeConflict:
		return http.StatusConflict
	case api.CodeDenied, api.CodeApprovalRequired:
		return http.StatusForbidden
	case api.CodeLimitExceeded:
		return http.StatusTooManyRequests
	case api.CodeNoSpace:
		return http.StatusInsufficientStorage
	case api.CodeUnsupported:
		return http.StatusNotImplemented
	default:
		return http.StatusInternalServerError
	}
}

// procedureError gives an error the Connect code at which the SDKs raise the fitting exception.
func procedureError(err error) error {
	if _, hasCode := errors.AsType[*connect.Error](err); hasCode || err == nil {
		return err
	}
	return connect.NewError(procedureCode(errdefs.From(err).Code), errors.New(Message(err)))
}

func procedureCode(code api.Code) connect.Code {
	switch code {
	case api.CodeNotFound:
		return connect.CodeNotFound
	case api.CodeAlreadyExists:
		return connect.CodeAlreadyExists
	case api.CodeInvalidArgument:
		return connect.CodeInvalidArgument
	case api.CodeWrongState, api.CodeConflict:
		return connect.CodeFailedPrecondition
	case api.CodeDenied, api.CodeApprovalRequired:
		return connect.CodePermissionDenied
	case api.CodeLimitExceeded, api.CodeNoSpace:
		return connect.CodeResourceExhausted
	case api.CodeUnsupported:
		return connect.CodeUnimplemented
	case api.CodeTimeout:
		return connect.CodeDeadlineExceeded
	case api.CodeCancelled:
		return connect.CodeCanceled
	default:
		return connect.CodeInternal
	}
}
