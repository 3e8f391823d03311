package rest

import (
	"encoding/json"
	"net/http"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/op"
)

// statusOfResult tells a call that goes on as a job from one that has ended.
func statusOfResult(result op.Result) int {
	var members struct {
		api.Pending
		// A report on a running job has running too, but is no api.Pending.
		State json.RawMessage `json:"state"`
	}
	if json.Unmarshal(result.Value, &members) == nil && members.Running && members.State == nil {
		return http.StatusAccepted
	}
	return http.StatusOK
}

func statusOfError(err *api.Error) int {
	switch err.Code {
	case api.CodeInvalidArgument:
		return http.StatusBadRequest
	case api.CodeDenied, api.CodeApprovalRequired:
		return http.StatusForbidden
	case api.CodeNotFound:
		return http.StatusNotFound
	case api.CodeAlreadyExists, api.CodeWrongState, api.CodeConflict, api.CodeCancelled:
		return http.StatusConflict
	case api.CodeLimitExceeded:
		// Many clients repeat a request after 429 by themselves, which cannot help with a quota.
		if err.Retryable {
			return http.StatusTooManyRequests
		}
		return http.StatusUnprocessableEntity
	case api.CodeStepFailed:
		return http.StatusUnprocessableEntity
	case api.CodeUnsupported, api.CodeMissingDependency:
		return http.StatusNotImplemented
	case api.CodeAgentUnreachable, api.CodeBootFailed:
		return http.StatusBadGateway
	case api.CodeUnavailable:
		return http.StatusServiceUnavailable
	case api.CodeTimeout:
		return http.StatusGatewayTimeout
	case api.CodeNoSpace:
		return http.StatusInsufficientStorage
	default:
		return http.StatusInternalServerError
	}
}
