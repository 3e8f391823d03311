package ops_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/approval"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/services"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/tests/rig"
)

func TestPullsAndDownloadsFollowTheSettings(t *testing.T) {
	home := machinetest.New(t).Home
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", config.RegistryMirrorVariable} {
		t.Setenv(name, "")
		t.Setenv(strings.ToLower(name), "")
	}
	t.Setenv("DOCKER_CONFIG", t.TempDir())
	var mutex sync.Mutex
	var asked string
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mutex.Lock()
		defer mutex.Unlock()
		asked += fmt.Sprintln(r.Method, r.RequestURI, r.Header.Get("Proxy-Authorization"))
		if r.URL.Path != "/v2/" {
			w.WriteHeader(http.StatusNotFound)
		}
	}))
	defer proxy.Close()
	address := "http://me:hunter2@" + proxy.Listener.Addr().String()
	for key, value := range map[string]string{
		"proxy.http": address, "proxy.https": address,
		"registry.mirror": "hub.test", "registry.insecure": "hub.test",
	} {
		rig.Must(t, config.Set(t.Context(), home, key, value))
	}

	pullErr := callLine(t, `image_pull {"reference": "alpine:3"}`)
	host, err := services.Open(services.Options{})
	rig.Must(t, err)
	_, downloadErr := host.Downloads.Bytes(t.Context(), "http://files.test/list", 1)
	for _, err := range []error{pullErr, downloadErr} {
		if !errdefs.Is(err, api.CodeNotFound) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v", err)
		}
	}
	mutex.Lock()
	defer mutex.Unlock()
	const login = " Basic bWU6aHVudGVyMg==\n"
	rig.Contains(t, asked, "CONNECT hub.test:443"+login,
		"GET http://hub.test/v2/library/alpine/manifests/3"+login, "GET http://files.test/list"+login)
}

func TestAnAgentNeitherSeesAProxysPasswordNorSetsOneUnasked(t *testing.T) {
	home := machinetest.New(t).Home
	rig.Must(t, config.Set(t.Context(), home, "proxy.https", "http://me:hunter2@proxy.test"))
	// This profile asks about nothing, but keeps to the public internet.
	rig.Must(t, config.Set(t.Context(), home, "profiles.narrow.extends", config.FullProfile))
	rig.Must(t, config.Set(t.Context(), home, "profiles.narrow.network", "public"))
	local, err := engine.New(engine.Options{})
	rig.Must(t, err)
	defer local.Close()
	var shown strings.Builder
	call := func(profile, name, args string) error {
		client := op.Client{Name: "agent", Profile: profile, Dir: t.TempDir()}
		result, err := local.Call(t.Context(), op.Request{Op: name, Args: json.RawMessage(args), Client: client})
		fmt.Fprintln(&shown, string(result.Value), err)
		return err
	}

	rig.Must(t, call(config.DefaultProfile, "config_get", `{}`))
	rig.Contains(t, shown.String(), "http://***@proxy.test")
	for key, value := range map[string]string{
		"proxy.http": "me:hunter2@other.test", "proxy.https": "http://me:hunter2@other.test",
		"proxy.no_proxy": "other.test", "registry.mirror": "other.test", "registry.insecure": "other.test",
		"transport": "vsock", // which leads past the network rules too
	} {
		args := fmt.Sprintf(`{"key": %q, "value": %q}`, key, value)
		rig.Equal(t, key, errdefs.Is(call(config.DefaultProfile, "config_set", args), api.CodeApprovalRequired), true)
		rig.Equal(t, key, errdefs.Is(call("narrow", "config_set", args), api.CodeDenied), true)
		rig.Must(t, call(config.FullProfile, "config_set", args))
	}
	rig.Must(t, call("narrow", "config_set", `{"key": "transport", "value": "serial"}`))
	// The table's name in the place of a key is a likely slip.
	slip := call(config.DefaultProfile, "config_set", `{"key": "proxy", "value": "me:hunter2@other.test"}`)
	rig.Equal(t, "a slip fails", slip != nil, true)

	for _, pattern := range []string{"audit/*", "approvals/*.json"} {
		for _, path := range rig.Glob(t, filepath.Join(home.Dir, pattern)) {
			record, err := os.ReadFile(path)
			rig.Must(t, err)
			shown.Write(record)
		}
	}
	rig.Contains(t, shown.String(), `"config_set"`, `"pending"`)
	if strings.Contains(shown.String(), "hunter2") {
		t.Errorf("the password shows in:\n%s", &shown)
	}
}

func TestAnApprovalCoversThePasswordThatItHides(t *testing.T) {
	home := machinetest.New(t).Home
	local, err := engine.New(engine.Options{})
	rig.Must(t, err)
	defer local.Close()
	client := op.Client{Name: "agent", Profile: config.DefaultProfile, Dir: t.TempDir()}
	setProxy := func(address string) error {
		_, err := op.Invoke(t.Context(), local, op.Request{Client: client}, api.ConfigSet,
			api.ConfigSetArgs{Key: "proxy.https", Value: address})
		return err
	}
	const asked = "http://me:hunter2@proxy.test"
	request, err := approval.In(home).Answer(t.Context(), errdefs.From(setProxy(asked)).Approval, true)
	rig.Must(t, err)
	rig.Contains(t, request.Call(), "http://***@proxy.test")

	other := setProxy("http://me:other@proxy.test")
	rig.Equal(t, "another password waits", errdefs.Is(other, api.CodeApprovalRequired), true)
	rig.Must(t, setProxy(asked))
	settings, err := config.Load(home)
	rig.Must(t, err)
	rig.Equal(t, "the proxy", settings.Proxy.HTTPS, asked)
}
