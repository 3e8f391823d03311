package machine

import (
	"context"
	"strings"

	"github.com/mirage/mirage/pkg/internal/image/download"
	"github.com/mirage/mirage/pkg/internal/image/oci"
)

// WithNetworkSettings returns a context whose downloads, pulls and pushes follow this
// host's settings for proxies and registries.
func (h *Host) WithNetworkSettings(ctx context.Context) context.Context {
	ctx = download.WithProxy(ctx, h.Settings.Proxy)
	return oci.WithSettings(ctx, h.Settings.Registry)
}

// proxyEnv returns the variables that give a supervisor the proxies for its guest.
func (h *Host) proxyEnv() []string {
	proxy := h.Settings.Proxy.ForGuests()
	return []string{
		"HTTP_PROXY=" + proxy.HTTP,
		"HTTPS_PROXY=" + proxy.HTTPS,
		"NO_PROXY=" + strings.Join(proxy.NoProxy, ","),
	}
}
