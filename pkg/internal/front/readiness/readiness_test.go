package readiness

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

// mockGuest has one server on all its ports, and records which were dialled.
type mockGuest struct {
	Guest
	server *httptest.Server
	ports  []int
}

func (g *mockGuest) Dial(_ context.Context, port int) (agentclient.Conn, error) {
	g.ports = append(g.ports, port)
	return net.DialTCP("tcp", nil, g.server.Listener.Addr().(*net.TCPAddr))
}

func TestURLs(t *testing.T) {
	for text, want := range map[string]int{
		"http://localhost": 80, "HTTPS://LocalHost/x": 443, "localhost:8080/health": 8080, ":3000": 3000,
		"/health": 80, "http://[::1]:81/": 81, "0.0.0.0:82": 82, "http://app.localhost:83": 83, "web:84": 84,
		"localhost:85/?next=http://example.invalid": 85,
	} {
		_, port, err := parseURL(text, "web")
		rig.Must(t, err)
		rig.Equal(t, "the port of "+text, port, want)
	}
	for _, text := range []string{
		"http://example.invalid", "http://localhost@example.invalid", "localhost.example.invalid", "192.0.2.1",
		"ftp://localhost", "file:///etc", "localhost:0", "localhost:65536", "localhost:x", "http://local host",
	} {
		_, _, err := parseURL(text, "web")
		rig.Equal(t, text+" is refused", errdefs.Is(err, api.CodeInvalidArgument), true)
	}
}

func FuzzParseURL(f *testing.F) {
	for _, seed := range []string{"", "/", ":1", "https://u:p@[::1]:8/x?y#z", "http:/x", "a:b:c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		address, port, err := parseURL(text, "web")
		if err == nil && (port < 1 || port > 65535 || !isLocalhost(address.Hostname(), "web")) {
			t.Errorf("%q became %s, port %d", text, address, port)
		}
	})
}

func TestARequestGoesOnlyToTheGuestsPort(t *testing.T) {
	handler := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "open" {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		http.Redirect(w, r, "http://localhost:2/", http.StatusFound)
	})
	servers := map[string]*httptest.Server{"http": httptest.NewServer(handler), "https": httptest.NewTLSServer(handler)}
	for scheme, server := range servers {
		defer server.Close()
		guest := &mockGuest{server: server}
		check, err := HTTP(scheme+"://me:open@localhost:1/up?key=k", "web")
		rig.Must(t, err)
		rig.Must(t, check.Try(t.Context(), guest))
		rig.Equal(t, "the subject", check.Subject, scheme+"://localhost:1/up")
		rig.Equal(t, "the connections", len(guest.ports), 1)
		rig.Equal(t, "the port", guest.ports[0], 1)

		check, err = HTTP(scheme+"://localhost:1", "web")
		rig.Must(t, err)
		rig.Contains(t, check.Try(t.Context(), guest).Error(), "503")
	}
}

func TestHealthChecks(t *testing.T) {
	describe := func(shell []string, test ...string) string {
		exec := Health(vm.Container{Shell: shell, Healthcheck: &vm.Healthcheck{Test: test}}).Exec
		if exec == nil {
			return "the agent"
		}
		return exec.Command + "|" + strings.Join(exec.Argv, ",")
	}
	rig.Equal(t, "none", describe(nil, "NONE"), "the agent")
	rig.Equal(t, "empty", describe(nil), "the agent")
	rig.Equal(t, "a program", describe(nil, "CMD", "up", "-q"), "|up,-q")
	rig.Equal(t, "a line", describe(nil, "CMD-SHELL", "up -q"), "up -q|")
	rig.Equal(t, "the image's shell", describe([]string{"bash", "-c"}, "CMD-SHELL", "up -q"), "|bash,-c,up -q")
}

func TestATryThatIsCutShortDoesNotHideTheLastFailure(t *testing.T) {
	ctx, timeOut := context.WithCancel(t.Context())
	defer timeOut()
	tries := 0
	check := Check{Try: func(context.Context, Guest) error {
		tries++
		if tries == 1 {
			return errors.New("refused")
		}
		timeOut()
		return ctx.Err()
	}}
	rig.Equal(t, "the failure", check.Await(ctx, nil, func(error) error { return nil }).Error(), "refused")
}
