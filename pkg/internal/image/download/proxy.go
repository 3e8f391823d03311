package download

import (
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpproxy"

	"github.com/mirage/mirage/pkg/internal/state/config"
)

// ProxyFunc returns the Proxy of an http.Transport. It follows the settings wherever no
// proxy variable is set.
func ProxyFunc(settings config.Proxy) func(*http.Request) (*url.URL, error) {
	proxy := settings.InForce()
	rules := httpproxy.Config{
		HTTPProxy:  proxy.HTTP,
		HTTPSProxy: proxy.HTTPS,
		NoProxy:    strings.Join(proxy.NoProxy, ","),
	}
	proxyFor := rules.ProxyFunc()
	return func(request *http.Request) (*url.URL, error) { return proxyFor(request.URL) }
}

// NewTransport returns a transport for one request. It keeps no connection, so it needs no closing.
func NewTransport(settings config.Proxy) *http.Transport {
	transport := http.DefaultTransport.(*http.Transport).Clone()
	transport.Proxy = ProxyFunc(settings)
	transport.DisableKeepAlives = true
	return transport
}

// AptProxyEnv returns the variables that pass the settings on to apt, which reads only
// those in lower case. There are none if the settings say nothing.
func AptProxyEnv(settings config.Proxy) []string {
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
