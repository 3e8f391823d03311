package download

import (
	"context"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/mirage/mirage/pkg/internal/state/config"
)

type proxyKey struct{}

// WithProxy returns a context whose requests follow the settings, wherever no proxy
// variable is set. The context carries them since one process serves many calls,
// and each call has the settings as they were when it began.
func WithProxy(ctx context.Context, settings config.Proxy) context.Context {
	return context.WithValue(ctx, proxyKey{}, settings)
}

func proxySettings(ctx context.Context) config.Proxy {
	settings, _ := ctx.Value(proxyKey{}).(config.Proxy)
	return settings
}

// ProxyFor is the Proxy of an http.Transport. It goes by the request's context.
func ProxyFor(request *http.Request) (*url.URL, error) {
	proxy := proxySettings(request.Context()).InForce()
	rules := httpproxy.Config{
		HTTPProxy:  proxy.HTTP,
		HTTPSProxy: proxy.HTTPS,
		NoProxy:    strings.Join(proxy.NoProxy, ","),
	}
	return rules.ProxyFunc()(request.URL)
}

// AptProxyEnv returns the variables that pass the context's settings on to apt, which
// reads only those in lower case. There are none if the settings say nothing.
func AptProxyEnv(ctx context.Context) []string {
	settings := proxySettings(ctx)
	if settings.HTTP == "" && settings.HTTPS == "" && len(settings.NoProxy) == 0 {
		return nil
	}
	proxy := settings.InForce()
	return []string{
		"http_proxy=" + spellForApt(proxy.HTTP),
		"https_proxy=" + spellForApt(proxy.HTTPS),
		"no_proxy=" + strings.Join(proxy.NoProxy, ","),
	}
}

// spellForApt gives a proxy a scheme that apt knows. In Go, socks5 means socks5h too.
func spellForApt(proxy string) string {
	if rest, ok := strings.CutPrefix(proxy, "socks5://"); ok {
		return "socks5h://" + rest
	}
	if proxy != "" && !strings.Contains(proxy, "://") {
		return "http://" + proxy
	}
	return proxy
}

// Transport follows WithProxy. All downloads share it, so that they reuse connections.
var Transport = newTransport()

func newTransport() *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	t.Proxy = ProxyFor
	return t
}
