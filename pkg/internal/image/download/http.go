package download

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"net/url"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/sleep"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

// stallTimeout is how long a server may stay silent before it is asked again.
const stallTimeout = time.Minute

// watchedBody is a reply's content. Reading fails once the server has stalled.
type watchedBody struct {
	io.ReadCloser
	stall   *time.Timer
	cancel  context.CancelFunc
	explain func(error) error
}

func (b watchedBody) Read(p []byte) (int, error) {
	b.stall.Reset(stallTimeout)
	n, err := b.ReadCloser.Read(p)
	b.stall.Stop()
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.explain(err)
	}
	return n, err
}

func (b watchedBody) Close() error {
	b.stall.Stop()
	defer b.cancel()
	return b.ReadCloser.Close()
}

// remoteFile is an address, together with the way to it.
type remoteFile struct {
	address *url.URL
	proxy   config.Proxy
	// hasChecksum says that the content will be verified.
	hasChecksum bool
}

// get sends a request, and waits if its server is busy.
func (f remoteFile) get(ctx context.Context, header http.Header) (*http.Response, error) {
	return WaitWhileBusy(ctx, f.address.Host, func() (*http.Response, error) {
		return f.send(ctx, header)
	})
}

// send makes one request. Failures that may be temporary are Unavailable.
func (f remoteFile) send(ctx context.Context, header http.Header) (*http.Response, error) {
	watched, cancel := context.WithCancel(ctx)
	request, err := http.NewRequestWithContext(watched, http.MethodGet, f.address.String(), nil)
	if err != nil {
		cancel()
		return nil, err
	}
	request.Header = header
	request.Header.Set("User-Agent", "mirage")
	// Checksums and offsets count the bytes as they are stored.
	request.Header.Set("Accept-Encoding", "identity")

	explain := func(err error) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		stalled := watched.Err() != nil
		return explainFailure(f.address, err, stalled)
	}
	client := http.Client{Transport: NewTransport(f.proxy), CheckRedirect: f.checkRedirect}
	stall := time.AfterFunc(stallTimeout, cancel)
	reply, err := client.Do(request)
	stall.Stop()
	if err != nil {
		defer cancel() // After explain, which would take the cancellation for a stall.
		return nil, explain(err)
	}
	reply.Body = watchedBody{ReadCloser: reply.Body, stall: stall, cancel: cancel, explain: explain}
	return reply, nil
}

// explainFailure gives a code and a hint to a failure of the connection.
func explainFailure(address *url.URL, err error, stalled bool) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		err = failure.Err // The messages below name the address themselves.
	}
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	if untrusted || errors.Is(err, errDowngrade) {
		return errdefs.New(api.CodeDenied, "cannot trust %s: %w", address.Redacted(), err).
			WithHint("If your network inspects TLS, " +
				"add its certificate authority to this host's trust store.")
	}
	if stalled {
		err = errors.New("the server stopped answering")
	}
	return errdefs.New(api.CodeUnavailable, "cannot download %s: %w", address.Redacted(), err).
		WithHint("Check the connection, or the proxy " +
			"(HTTP_PROXY and HTTPS_PROXY, or the settings proxy.http and proxy.https), " +
			"and try again. The download carries on where it stopped.")
}

var errDowngrade = errors.New("it redirects from HTTPS to plain HTTP")

// checkRedirect keeps a request that began on TLS there, unless it is for
// content whose checksum is known.
func (f remoteFile) checkRedirect(next *http.Request, via []*http.Request) error {
	if len(via) >= 10 {
		return errors.New("too many redirects")
	}
	leavesTLS := via[0].URL.Scheme == "https" && next.URL.Scheme != "https"
	if leavesTLS && !f.hasChecksum {
		return errDowngrade
	}
	return nil
}

// errRefused explains a reply that has no content for us.
func errRefused(address *url.URL, reply *http.Response) error {
	code := api.CodeUnavailable
	hint := "The server has a fault or is busy. Try again later."
	switch reply.StatusCode {
	case http.StatusNotFound, http.StatusGone:
		code = api.CodeNotFound
		hint = "Check the address; its publisher may have moved or retired the file."
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusProxyAuthRequired:
		code = api.CodeDenied
		hint = "The server or a proxy refuses this host. Check the address and its credentials."
	}
	return errdefs.New(code, "cannot download %s: the server answered %d %s",
		address.Redacted(), reply.StatusCode, http.StatusText(reply.StatusCode)).
		WithHint("%s", hint)
}

func parseURL(text string) (*url.URL, error) {
	address, err := url.Parse(text)
	if err != nil || address.Host == "" || (address.Scheme != "http" && address.Scheme != "https") {
		return nil, errdefs.New(api.CodeInvalidArgument, "%.200q is not an http or https address", text)
	}
	return address, nil
}

// retry repeats try while its failure may be temporary. It gives up after three tries
// in a row that got no further.
func retry(ctx context.Context, try func() (advanced bool, err error)) error {
	const maxWithoutProgress = 3
	withoutProgress := 0
	for {
		advanced, err := try()
		withoutProgress++
		if advanced {
			withoutProgress = 0
		}
		isTemporary := errdefs.Is(err, api.CodeUnavailable) && !errors.Is(err, ErrBusy)
		if !isTemporary || withoutProgress == maxWithoutProgress {
			return err
		}
		delay := 100 * time.Millisecond << (2 * withoutProgress) // 0.1, 0.4 or 1.6 seconds
		if err := sleep.For(ctx, delay); err != nil {
			return err
		}
	}
}

// Bytes fetches a small document, such as a checksum list, without caching it.
func (c Client) Bytes(ctx context.Context, link string, limit int64) (data []byte, err error) {
	address, err := parseURL(link)
	if err != nil {
		return nil, err
	}
	err = retry(ctx, func() (bool, error) {
		reply, err := remoteFile{address: address, proxy: c.Proxy}.get(ctx, http.Header{})
		if err != nil {
			return false, err
		}
		defer reply.Body.Close()
		if reply.StatusCode != http.StatusOK {
			return false, errRefused(address, reply)
		}
		data, err = io.ReadAll(io.LimitReader(reply.Body, limit+1))
		return false, err
	})
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, errTooLarge(address.Redacted(), limit)
	}
	return data, nil
}

func errTooLarge(name string, limit int64) error {
	return errdefs.New(api.CodeLimitExceeded,
		"%s is larger than the %d bytes that it may have", name, limit).
		WithHint("Check that the address names the right file.")
}
