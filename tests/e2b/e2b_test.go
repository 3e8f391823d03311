package e2b

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// The SDK dials E2B's cloud unless it is told otherwise, so it runs where there is no way out.
func TestTheSDKRunsOnMirage(t *testing.T) {
	root := rig.DeveloperRoot(t)
	rig.Isolate(t, func(*rig.Namespace) {
		home := rig.New(t)
		home.Run("image", "import", root, "debian-dev")
		home.Run("config", "set", "network", "public")
		home.Run("config", "set", "profiles.sandbox.hosts", "203.0.113.*")

		script := exec.CommandContext(t.Context(), "node", "sandboxes.js")
		script.Env = append(home.ServeE2B(), "MOCK_SITE="+serveSite(t))
		if output, err := script.CombinedOutput(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}

		rig.Eventually(t, "the sandboxes have gone", func() bool { return len(home.VMs()) == 0 })
		rig.Contains(t, home.Run("audit", "-n", "0"), "token:sdk", "vm_create", "vm_exec", "file_write", "vm_dial")
	})
}

// serveSite returns the URL of a server that guests take for one on the internet.
func serveSite(t *testing.T) string {
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "203.0.113.1:0")
	rig.Must(t, err)
	site := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, "the site")
	}))
	site.Listener = listener
	site.Start()
	t.Cleanup(site.Close)
	return site.URL
}
