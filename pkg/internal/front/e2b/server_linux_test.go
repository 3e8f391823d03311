package e2b

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/access/bearer"
	"github.com/mirage/mirage/pkg/internal/front/access/load"
	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/httpserver"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

func TestMain(m *testing.M) { machinetest.Main(m) }

// site is a server on the fake driver. The keys ann and bob have the profile sandbox.
type site struct {
	*testing.T
	home store.Home
	url  string
	// person makes calls as whoever runs the server.
	person op.Caller
}

func newSite(t *testing.T, settings string) *site {
	s := &site{T: t, home: machinetest.New(t).Home}
	for _, name := range []string{"ann", "bob"} {
		settings += fmt.Sprintf("\n[http.tokens.%s]\nsha256 = %q\nprofile = 'sandbox'\n", name, bearer.Hash(name))
	}
	old, err := os.ReadFile(s.home.SettingsFile())
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(s.home.SettingsFile(), append(old, settings...), 0o600))
	local, err := engine.New(engine.Options{})
	rig.Must(t, err)
	s.person = local
	s.restart()
	return s
}

// restart has a server that knows nothing yet take over.
func (s *site) restart() {
	ready, ended := make(chan string), make(chan error, 1)
	go func() {
		ended <- httpserver.ListenAndServe(s.Context(), httpserver.Options{
			Home:    s.home,
			Address: "0",
			Load:    load.NewTracker(load.DefaultLimits()),
			Routes:  New(s.home, s.person).Routes(),
			Ready:   func(url string) { ready <- url },
		})
	}()
	s.url = <-ready
	s.Cleanup(func() { rig.Must(s, <-ended) })
}

type reply struct {
	status int
	header http.Header
	body   string
}

// send makes a request such as "GET /health". headers are pairs of a name and a value.
func (s *site) send(route, body string, headers ...string) reply {
	s.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(s.Context(), method, s.url+path, strings.NewReader(body))
	rig.Must(s, err)
	for pair := range slices.Chunk(headers, 2) {
		request.Header.Set(pair[0], pair[1])
	}
	request.Host = request.Header.Get("Host")
	response, err := http.DefaultClient.Do(request)
	rig.Must(s, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	rig.Must(s, err)
	return reply{status: response.StatusCode, header: response.Header, body: string(text)}
}

// expect is send for a request that must get a status. It is ann's unless headers are given.
func (s *site) expect(status int, route, body string, headers ...string) reply {
	s.Helper()
	if len(headers) == 0 {
		headers = []string{apiKeyHeader, "ann"}
	}
	got := s.send(route, body, headers...)
	if got.status != status {
		s.Fatalf("%s: got %d %s, want %d", route, got.status, got.body, status)
	}
	return got
}

func (s *site) create(body string) connection {
	s.Helper()
	return rig.Decode[connection](s, []byte(s.expect(http.StatusCreated, "POST /v2/sandboxes", body).body))
}

func (s *site) details(c connection) details {
	s.Helper()
	return rig.Decode[details](s, []byte(s.expect(http.StatusOK, "GET "+c.path(), "").body))
}

func (s *site) vms() []api.VMSummary {
	s.Helper()
	listed, err := op.Await(s.Context(), s.person, api.VMList, api.ListArgs{})
	rig.Must(s, err)
	return listed.VMs
}

func (c connection) path() string { return "/sandboxes/" + c.SandboxID }

func (c connection) vm() string { return vmPrefix + c.SandboxID[:shownLength] }

// envd returns the headers of a request to the sandbox itself.
func (c connection) envd() []string {
	return []string{sandboxIDHeader, c.SandboxID, accessTokenHeader, c.AccessToken}
}

func TestASandboxIsOnlyItsOwners(t *testing.T) {
	s := newSite(t, "")
	box := s.create(`{}`)
	for _, route := range []string{"GET ", "DELETE ", "POST /connect", "POST /pause", "POST /fork", "POST /snapshots"} {
		method, action, _ := strings.Cut(route, " ")
		s.expect(http.StatusNotFound, method+" "+box.path()+action, "", apiKeyHeader, "bob")
	}
	rig.Equal(t, "bob's list", s.expect(http.StatusOK, "GET /v2/sandboxes", "", apiKeyHeader, "bob").body, "[]\n")
	s.expect(http.StatusCreated, "POST "+box.path()+"/snapshots", `{"name": "ready"}`)
	s.expect(http.StatusNotFound, "DELETE /templates/ready", "", apiKeyHeader, "bob")
	s.expect(http.StatusUnauthorized, "GET /v2/sandboxes", "", apiKeyHeader, "eve")
	s.expect(http.StatusForbidden, "GET /v2/sandboxes", "", apiKeyHeader, "ann", "Origin", "https://other.test")
	s.expect(http.StatusUnauthorized, "GET /health", "", sandboxIDHeader, box.SandboxID)

	s.restart()
	s.expect(http.StatusNoContent, "GET /health", "", box.envd()...)
	rig.Must(t, config.Unset(t.Context(), s.home, "http.tokens.ann"))
	s.expect(http.StatusUnauthorized, "GET /health", "", box.envd()...)
	s.expect(http.StatusUnauthorized, "GET /", "", "Host", "80-"+box.SandboxID+".localhost")
}

func TestRefusalsLeaveNoVM(t *testing.T) {
	s := newSite(t, "[profiles.sandbox]\nnetwork = 'none'\ndeny = ['vm_stop']")
	for body, status := range map[string]int{
		`{"timeout": 7200}`:                                               http.StatusForbidden,
		`{"autoPause": true}`:                                             http.StatusForbidden,
		`{"mcp": {}, "templateID": "mcp-gateway"}`:                        http.StatusNotImplemented,
		`{"templateID": "e2b-snapshot-gone"}`:                             http.StatusNotFound,
		`{"timeout": -1}`:                                                 http.StatusBadRequest,
		`{"timeout": "long"}`:                                             http.StatusBadRequest,
		`{"envVars": {"A=B": "c"}}`:                                       http.StatusBadRequest,
		`{"volumeMounts": [{"name": "a"}]}`:                               http.StatusNotImplemented,
		`{"network": {"dnsServers": []}}`:                                 http.StatusNotImplemented,
		`{"network": {"denyOut": ["203.0.113.1"]}}`:                       http.StatusNotImplemented,
		`{"network": {"denyOut": ["0.0.0.0/0"], "allowOut": ["a.test"]}}`: http.StatusForbidden,
	} {
		refusal := rig.Decode[envd.ErrorBody](t, []byte(s.expect(status, "POST /sandboxes", body).body))
		rig.Equal(t, "the code in the body", refusal.Code, status)
	}
	rig.Equal(t, "VMs", len(s.vms()), 0)

	box := s.create(`{}`)
	endAt := s.details(box).EndAt
	s.expect(http.StatusForbidden, "POST "+box.path()+"/pause", "")
	rig.Equal(t, "its end after a refused pause", s.details(box).EndAt, endAt)
	// This is refused only after the clone has been made.
	s.expect(http.StatusForbidden, "POST "+box.path()+"/snapshots", `{"memory": false}`)
	rig.Equal(t, "VMs", len(s.vms()), 1)
}

func TestTheSupervisorEndsASandboxAtItsTimeout(t *testing.T) {
	s := newSite(t, "")
	renewed := s.create(`{"timeout": 60}`)
	s.expect(http.StatusNoContent, "POST "+renewed.path()+"/timeout", `{"timeout": 600}`)
	s.expect(http.StatusOK, "POST "+renewed.path()+"/connect", `{"timeout": 1}`)
	rig.Equal(t, "the timeout has only grown", time.Until(s.details(renewed).EndAt) > 5*time.Minute, true)

	killed := s.create(`{"timeout": 1}`)
	suspended := s.create(`{"timeout": 1, "autoPause": true, "autoResume": {"enabled": true}}`)
	stopped := s.create(`{"timeout": 1, "autoPause": true, "autoPauseMemory": false}`)
	want := map[string]api.State{
		renewed.vm(): api.StateRunning, suspended.vm(): api.StateSuspended, stopped.vm(): api.StateStopped,
	}
	rig.Eventually(t, "the leases have ended", func() bool {
		got := map[string]api.State{}
		for _, vm := range s.vms() {
			got[vm.Name] = vm.State
		}
		return maps.Equal(got, want)
	})

	New(s.home, s.person).tidy(t.Context())
	rig.Equal(t, "records", len(New(s.home, s.person).sandboxes.all()), len(want))
	s.expect(http.StatusNotFound, "DELETE "+killed.path(), "")
	s.expect(http.StatusBadGateway, "GET /health", "", killed.envd()...)

	// Only the one that was asked to resumes by itself. It keeps the new timeout for that.
	s.expect(http.StatusNoContent, "POST "+suspended.path()+"/timeout", `{"timeout": 600}`)
	s.expect(http.StatusBadGateway, "GET /unknown", "", stopped.envd()...)
	s.expect(http.StatusNotImplemented, "GET /unknown", "", suspended.envd()...)
	rig.Equal(t, "the state", s.details(suspended).State, running)
	s.expect(http.StatusConflict, "POST "+stopped.path()+"/pause", "")
	s.expect(http.StatusCreated, "POST "+stopped.path()+"/connect", "")
}

func TestSandboxesShareATemplateButNoVariables(t *testing.T) {
	s := newSite(t, "")
	for body, want := range map[string]string{`{"envVars": {"KEY": "one"}}`: "one\n", `{}`: "\n"} {
		args := api.ExecArgs{Name: s.create(body).vm(), CommandArgs: api.CommandArgs{Command: "echo $KEY"}}
		result, err := op.Await(t.Context(), s.person, api.VMExec, args)
		rig.Must(t, err)
		rig.Equal(t, "the variable", result.Stdout, want)
	}
	templates := s.home.Templates().List()
	rig.Equal(t, "templates", len(templates), 1)
	rig.Equal(t, "the template's variables", strings.Join(templates[0].Config.Process.Env, " "), "PATH=/bin")
}

func TestPagesSurviveADeletion(t *testing.T) {
	s := newSite(t, "")
	oldest, newest := s.create(`{}`), s.create(`{}`)
	page := s.expect(http.StatusOK, "GET /v2/sandboxes?limit=1", "")
	rig.Contains(t, page.body, newest.SandboxID)
	s.expect(http.StatusNoContent, "DELETE "+newest.path(), "")
	page = s.expect(http.StatusOK, "GET /v2/sandboxes?limit=1&nextToken="+page.header.Get("X-Next-Token"), "")
	rig.Contains(t, page.body, oldest.SandboxID)
	rig.Equal(t, "the last page's token", page.header.Get("X-Next-Token"), "")
}

func TestASnapshotReplacesOneOfItsName(t *testing.T) {
	s := newSite(t, "")
	box := s.create(`{}`)
	s.expect(http.StatusCreated, "POST "+box.path()+"/snapshots", `{"name": "team/ready"}`)
	s.expect(http.StatusCreated, "POST "+box.path()+"/snapshots", `{"name": "team/ready", "memory": false}`)
	s.expect(http.StatusNoContent, "DELETE "+box.path(), "")
	left := s.vms()
	rig.Equal(t, "VMs", len(left), 1)
	rig.Equal(t, "the state of the snapshot", left[0].State, api.StateStopped)
	s.create(`{"templateID": "team/ready:default"}`)
	s.expect(http.StatusNotFound, "DELETE /templates/default", "")
	s.expect(http.StatusNoContent, "DELETE /templates/team%2Fready", "")
}

func TestASignatureCoversOneUseOfOneFile(t *testing.T) {
	s := newSite(t, "")
	box := s.create(`{}`)
	signed := func(method string, query url.Values) string {
		query.Set("signature", signature(method, query, box.AccessToken))
		return "/files?" + query.Encode()
	}
	raw := []string{"Content-Type", "application/octet-stream"}
	s.expect(http.StatusOK, "POST "+signed(http.MethodPost, url.Values{"path": {"/a"}}), "text", raw...)
	download := signed(http.MethodGet, url.Values{"path": {"/a"}})
	rig.Equal(t, "the content", s.expect(http.StatusOK, "GET "+download, "", raw...).body, "text")
	s.expect(http.StatusUnauthorized, "POST "+download, "other", raw...)
	s.expect(http.StatusUnauthorized, "GET "+download+"&username=nobody", "", raw...)
	s.expect(http.StatusUnauthorized, "GET "+signed(http.MethodGet, url.Values{"path": {"/a"}, expiryParameter: {"1"}}), "", raw...)
	s.expect(http.StatusUnauthorized, "GET /files?path=/a", "", raw...)
}

func TestAPrivatePortNeedsItsTokenAndTheGuestNeverSeesIt(t *testing.T) {
	s := newSite(t, "")
	box := s.create(`{"network": {"allowPublicTraffic": false, "maskRequestHost": "app:${PORT}"}}`)
	// The server answers with the request's headers.
	const serve = `cat > /echo <<'END'
printf 'HTTP/1.0 200 OK\r\n\r\n'
while read -r line && [ ${#line} -gt 1 ]; do echo "$line"; done
END
nc -ll -p 7000 -e sh /echo >/dev/null 2>&1 &
until netstat -ltn | grep -q :7000; do sleep 0.01; done`
	_, err := op.Await(t.Context(), s.person, api.VMExec, api.ExecArgs{Name: box.vm(), CommandArgs: api.CommandArgs{Command: serve}})
	rig.Must(t, err)

	host := "7000-" + box.SandboxID + "." + box.Domain
	s.expect(http.StatusForbidden, "GET /mcp", "", "Host", host)
	seen := s.expect(http.StatusOK, "GET /mcp?a=1;b=5%", "", "Host", host, "Origin", "https://app.test",
		trafficTokenHeader, box.TrafficToken, accessTokenHeader, box.AccessToken, apiKeyHeader, "ann").body
	rig.Contains(t, seen, "GET /mcp?a=1;b=5%", "Host: app:7000", "Origin: https://app.test")
	for _, header := range []string{trafficTokenHeader, accessTokenHeader, apiKeyHeader} {
		rig.Equal(t, "the guest saw "+header, strings.Contains(seen, header), false)
	}
	// The VM's name, which others can list, leads nowhere.
	guessed := box.SandboxID[:shownLength] + strings.Repeat("a", idLength-shownLength)
	s.expect(http.StatusBadGateway, "GET /", "", "Host", "7000-"+guessed+".localhost")
}
