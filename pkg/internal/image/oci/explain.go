package oci

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"net/url"
	"regexp"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/download"
)

// explain classifies what went wrong in talking to the registry. The words of a
// registry are quoted, so that a terminal shows them as text.
func (e *endpoint) explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if own, ok := errors.AsType[*api.Error](err); ok && errors.Is(own, download.ErrBusy) {
		// The library's wrapping is dropped, because it has the URL, which may hold a signature.
		return own.WithHint("%s", e.rateLimitHint())
	}
	if isHostFileError(err) || hasCode(err) {
		return err
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	host := e.host()
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return errdefs.New(api.CodeDenied, "cannot trust %s: %.300q", host, err).
			WithHint("Put its certificate authority in ~/.docker/certs.d/%s/ca.crt, "+
				"or in this host's trust store.", host)
	}
	if refusal, ok := errors.AsType[*transport.Error](err); ok {
		return e.explainRefusal(refusal)
	}
	if address := refusedAddress(err); address != "" {
		return errdefs.New(api.CodeUnsupported,
			"%s names a server at the private address %.100q, which Mirage does not follow",
			host, address).
			WithHint("That server, for tokens or for blobs, needs a DNS name. " +
				"Give it one, and put that in the registry's settings.")
	}
	if failure, ok := err.(*url.Error); ok { //nolint:errorlint // Only the outermost repeats the URL.
		err = failure.Err
	}
	return errdefs.New(api.CodeUnavailable,
		"the exchange with %s about %s failed: %.400q", host, e.ref, err).
		WithHint("Check the connection, or HTTPS_PROXY (the setting proxy.https), and try again; " +
			"finished parts are not sent twice. Images that were pulled before work offline.")
}

func (e *endpoint) host() string { return e.target.Context().RegistryStr() }

// refusedAddress returns the private IP address that the library or checkRedirect would
// not go to, if that is the error. The library has no type for it.
func refusedAddress(err error) string {
	refusals := regexp.MustCompile(
		`host "([^"]*)" is a private or link-local address|private/link-local host "([^"]*)"`)
	match := refusals.FindStringSubmatch(err.Error())
	if match == nil {
		return ""
	}
	return match[1] + match[2]
}

func (e *endpoint) explainRefusal(refusal *transport.Error) error {
	status := refusal.StatusCode
	code, hint := e.classifyStatus(status)
	answer := errdefs.New(code,
		"%s answered %d %s for %s", e.host(), status, http.StatusText(status), e.ref)
	if len(refusal.Errors) > 0 {
		answer = errdefs.New(code, "%w: %.200q", answer, refusal.Errors[0].Message)
	}
	if code == api.CodeDenied && e.credentials.failure != nil {
		return errdefs.New(code,
			"%w. It was asked without credentials, since Docker's could not be read: %.300q",
			answer, e.credentials.failure).
			WithHint("Check the image's name. " +
				"If it is right, check credsStore and credHelpers in ~/.docker/config.json, " +
				"and that the credential helper is on the PATH.")
	}
	return answer.WithHint("%s", hint)
}

func (e *endpoint) classifyStatus(status int) (code api.Code, hint string) {
	switch status {
	case http.StatusNotFound:
		return api.CodeNotFound,
			"Check the name and the tag. `mirage image ls` (image_list) shows the local images."
	case http.StatusUnauthorized, http.StatusForbidden:
		return api.CodeDenied,
			"Check the name, since registries also say this of an image that does not exist. " +
				"For a private one, log in with `docker login " + e.host() + "`."
	case http.StatusTooManyRequests:
		return api.CodeUnavailable, e.rateLimitHint()
	case http.StatusBadRequest, http.StatusMethodNotAllowed, http.StatusUnsupportedMediaType:
		return api.CodeUnsupported,
			"The registry does not take this request; it may be read-only, or refuse artifacts."
	default:
		return api.CodeUnavailable, "The registry has a fault or is busy. Try again later."
	}
}

func (e *endpoint) rateLimitHint() string {
	return "The registry limits how often it is asked. " +
		"Wait, or log in with `docker login " + e.host() + "`. " +
		"Images that were pulled before work offline."
}
