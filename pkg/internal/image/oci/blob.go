package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"

	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/mirage/mirage/pkg/internal/image/download"
)

// downloadOf describes a layer to the package download. The registry library
// cannot ask for a part of a blob, so these requests are made here.
func (r *repository) downloadOf(l layer, progress func(done, total int64)) download.Source {
	return download.Source{
		Name:   "the layer " + l.Digest.String(),
		Digest: download.Digest(l.Digest.Hex),
		Size:   l.Size,
		Get: func(ctx context.Context, header http.Header) (*http.Response, error) {
			reply, err := r.getBlob(ctx, l, header)
			if err != nil {
				return nil, r.explain(ctx, err)
			}
			reply.Body = explainedBody{
				ReadCloser: reply.Body,
				explain:    func(err error) error { return r.explain(ctx, err) },
			}
			return reply, nil
		},
		Refusal: func(reply *http.Response) error {
			return r.explain(reply.Request.Context(), transport.CheckError(reply))
		},
		Progress: progress,
	}
}

// getBlob always asks the registry. A manifest may list other URLs for a layer, but
// following them would let an image send this host anywhere.
func (r *repository) getBlob(ctx context.Context, l layer, header http.Header) (*http.Response, error) {
	client, err := r.blobClient(ctx)
	if err != nil {
		return nil, err
	}
	repo := r.target.Context()
	address := url.URL{
		Scheme: repo.Scheme(),
		Host:   repo.RegistryStr(),
		Path:   "/v2/" + repo.RepositoryStr() + "/blobs/" + l.Digest.String(),
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address.String(), nil)
	if err != nil {
		return nil, err
	}
	request.Header = header
	// Digests and offsets count the bytes as they are stored.
	request.Header.Set("Accept-Encoding", "identity")
	return client.Do(request)
}

// blobClient logs in at its first call. The client renews a token that expires. It
// leaves retries to package download, which knows whether an attempt made progress.
func (r *repository) blobClient(ctx context.Context) (*http.Client, error) {
	r.clientMutex.Lock()
	defer r.clientMutex.Unlock()
	if r.client != nil {
		return r.client, nil
	}
	repo := r.target.Context()
	credentials, err := r.credentials.Resolve(repo)
	if err != nil {
		return nil, err
	}
	base := transport.NewUserAgent(r.transport, userAgent)
	scopes := []string{repo.Scope(transport.PullScope)}
	loggedIn, err := transport.NewWithContext(ctx, repo.Registry, credentials, base, scopes)
	if err != nil {
		return nil, err
	}
	r.client = &http.Client{Transport: loggedIn, CheckRedirect: checkRedirect}
	return r.client, nil
}

// checkRedirect has the library's rule for its own requests: a registry may not send
// this host to another private IP address, where a service may trust it.
func checkRedirect(next *http.Request, via []*http.Request) error {
	if len(via) >= 10 {
		return errors.New("too many redirects")
	}
	host := next.URL.Hostname()
	if host != via[0].URL.Hostname() && mayBePrivateAddress(host) {
		return fmt.Errorf("the redirect's host %q is a private or link-local address", host)
	}
	return nil
}

func mayBePrivateAddress(host string) bool {
	address, err := netip.ParseAddr(host)
	if err != nil {
		// No DNS name ends in a number, but old spellings of an address do, as in 127.1.
		return regexp.MustCompile(`(?i)(^|\.)(\d+|0x[0-9a-f]*)\.?$`).MatchString(host)
	}
	address = address.WithZone("").Unmap()
	return address.IsPrivate() || !address.IsGlobalUnicast()
}

// explainedBody classifies the errors of reading a reply.
type explainedBody struct {
	io.ReadCloser
	explain func(error) error
}

func (b explainedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = b.explain(err)
	}
	return n, err
}
