package filesystem

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/services"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

func TestMain(m *testing.M) { machinetest.Main(m) }

// client makes requests for a VM on the fake driver. Change a copy to make them as another.
type client struct {
	t        *testing.T
	host     *services.Services
	vm       *store.VM
	url      string
	watchers *watchers

	vmName, user, profile string
}

func newClient(t *testing.T) client { return newClientWith(t, watcherIdleLimit) }

func newClientWith(t *testing.T, idleLimit time.Duration) client {
	c := client{t: t, host: machinetest.New(t), watchers: newWatchers(idleLimit), vmName: "dev"}
	c.vm = machinetest.Running(t, c.host, c.vmName)
	// A fake guest has only one user id, so its second user differs only in the home.
	c.sh(`mkdir -p /etc && printf "root:x:0:0::/root:/bin/sh\nann:x:0:0::/home/ann:/bin/sh\n" > /etc/passwd`)
	c.sh("echo wheel:x:0: > /etc/group")
	local, err := engine.New(engine.Options{})
	rig.Must(t, err)
	mux := &envd.Mux{}
	register(mux, c.watchers)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		caller := op.As(local, op.Client{Name: "test", Profile: r.Header.Get("Profile")})
		sandbox := envd.Sandbox{VM: r.Header.Get("Vm"), Caller: caller, User: r.Header.Get("User")}
		mux.ServeHTTP(w, envd.ForSandbox(r, sandbox))
	}))
	c.url = server.URL
	// Closing the engine waits for its calls, so a watch that is left behind fails the test.
	t.Cleanup(func() {
		server.Close()
		for _, key := range c.watcherKeys() {
			c.watchers.drop(key)
		}
		local.Close()
	})
	return c
}

func (c client) watcherKeys() []watcherKey {
	c.watchers.mu.Lock()
	defer c.watchers.mu.Unlock()
	return slices.Collect(maps.Keys(c.watchers.kept))
}

func (c client) sh(line string) string {
	c.t.Helper()
	return machinetest.Sh(c.t, c.host, c.vm, line)
}

// open returns the response to a request, which ends with the test. headers are names and values in turn.
func (c client) open(method, target string, body io.Reader, headers ...string) *http.Response {
	c.t.Helper()
	request, err := http.NewRequestWithContext(c.t.Context(), method, c.url+target, body)
	rig.Must(c.t, err)
	headers = append(headers, "Vm", c.vmName, "User", c.user, "Profile", c.profile)
	for header := range slices.Chunk(headers, 2) {
		request.Header.Set(header[0], header[1])
	}
	response, err := http.DefaultClient.Do(request)
	rig.Must(c.t, err)
	c.t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

type answer struct {
	status int
	header http.Header
	body   string
}

func (c client) send(method, target string, body io.Reader, headers ...string) answer {
	c.t.Helper()
	response := c.open(method, target, body, headers...)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	rig.Must(c.t, err)
	return answer{status: response.StatusCode, header: response.Header, body: string(content)}
}

func (c client) try(procedure, request string) answer {
	c.t.Helper()
	body := strings.NewReader(request)
	return c.send(http.MethodPost, "/filesystem.Filesystem/"+procedure, body, "Content-Type", "application/json")
}

// call returns the reply of a procedure that must succeed.
func call[Reply any](c client, procedure, request string) Reply {
	c.t.Helper()
	got := c.try(procedure, request)
	if got.status != http.StatusOK {
		c.t.Fatalf("%s %s: %s", procedure, request, got.body)
	}
	return rig.Decode[Reply](c.t, []byte(got.body))
}

// refused checks the Connect code with which a procedure fails, and returns its message.
func (c client) refused(code, procedure, request string) string {
	c.t.Helper()
	got := c.try(procedure, request)
	var failure struct{ Code, Message string }
	if err := json.Unmarshal([]byte(got.body), &failure); err != nil || failure.Code != code {
		c.t.Errorf("%s %s gave %.300s, and not %s", procedure, request, got.body, code)
	}
	return failure.Message
}
