package oci

import (
	"context"
	"errors"
	"net/http"

	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// TagExists reports whether a push to ref would replace an image.
func (c Client) TagExists(ctx context.Context, ref Reference) (bool, error) {
	endpoint, err := c.pushEndpoint(ref)
	if err != nil {
		return false, err
	}
	defer endpoint.Close()
	_, err = remote.Head(endpoint.target, append(endpoint.options(), remote.WithContext(ctx))...)
	if err == nil {
		return true, nil
	}
	if refused, ok := errors.AsType[*transport.Error](err); ok {
		switch refused.StatusCode {
		case http.StatusNotFound:
			return false, nil
		case http.StatusUnauthorized, http.StatusForbidden:
			// Many registries say this of a repository that is not there yet.
			if endpoint.credentials.failure == nil {
				return false, nil
			}
		}
	}
	return false, endpoint.explain(ctx, err)
}
