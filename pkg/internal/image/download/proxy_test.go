package download

import (
	"slices"
	"testing"

	"github.com/mirage/mirage/pkg/internal/state/config"
)

func TestAptGetsTheSettingsInItsOwnSpelling(t *testing.T) {
	for _, name := range []string{"HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy"} {
		t.Setenv(name, "")
	}
	t.Setenv("NO_PROXY", "near.test")
	if got := AptProxyEnv(config.Proxy{}); got != nil {
		t.Errorf("without settings apt gets %q", got)
	}
	settings := config.Proxy{HTTP: "a.test:3128", HTTPS: "socks5://b.test", NoProxy: []string{"c.test"}}
	want := []string{"http_proxy=http://a.test:3128", "https_proxy=socks5h://b.test", "no_proxy=near.test"}
	if got := AptProxyEnv(settings); !slices.Equal(got, want) {
		t.Errorf("apt gets %q", got)
	}
}
