package debian

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestAptFollowsTheProxyOfTheSettings(t *testing.T) {
	for _, name := range []string{"HTTP_PROXY", "http_proxy", "NO_PROXY", "no_proxy"} {
		t.Setenv(name, "")
	}
	// A proxy in the host's own settings for apt would come first.
	aptSettings := filepath.Join(t.TempDir(), "apt.conf")
	if err := os.WriteFile(aptSettings, []byte(`Dir::Etc "`+t.TempDir()+`";`), 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("APT_CONFIG", aptSettings)
	var asked atomic.Bool
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Host == "127.0.0.1:1" && r.Header.Get("Proxy-Authorization") != "" {
			asked.Store(true)
		}
		w.WriteHeader(http.StatusForbidden)
	}))
	defer proxy.Close()

	archive := Archive{Cache: t.TempDir(), Proxy: config.Proxy{HTTP: "me:hunter2@" + proxy.Listener.Addr().String()}}
	sources := []string{"deb http://127.0.0.1:1/debian trixie main\n"}
	repo, err := openApt(t.Context(), archive, vm.HostArch, sources)
	if err != nil {
		t.Fatal(err)
	}
	if !asked.Load() || repo.updateErr == nil || strings.Contains(repo.updateErr.Error(), "hunter2") {
		t.Errorf("the proxy was asked: %t; apt said %v", asked.Load(), repo.updateErr)
	}
}
