package rest

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/access/bearer"
	"github.com/mirage/mirage/pkg/internal/front/access/load"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/httpserver"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/rpc"
	"github.com/mirage/mirage/pkg/internal/front/services"
	"github.com/mirage/mirage/pkg/internal/socketpair"
	"github.com/mirage/mirage/tests/rig"
)

func TestMain(m *testing.M) {
	// The fuzzer's workers need no VM, and would all install the same supervisor.
	if slices.Contains(os.Args, "-test.fuzzworker") {
		os.Exit(m.Run())
	}
	machinetest.Main(m)
}

// served is a server on the fake driver, and a client of it with one token.
type served struct {
	*testing.T
	*Server
	svc    *services.Services
	url    string
	token  string
	client *http.Client
}

// serve starts a server whose calls go through rpc, as they do to a worker. Each profile that
// is named gets a token of the same name, and the client has that of full.
func serve(t *testing.T, change func(*Options), settings string, profiles ...string) served {
	svc := machinetest.New(t)
	for _, profile := range append(profiles, "full") {
		settings += tokenSetting(profile, profile)
	}
	before, err := os.ReadFile(svc.Home.SettingsFile())
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(svc.Home.SettingsFile(), append(before, settings...), 0o600))
	options := Options{
		Version:    "1.2.3",
		Home:       svc.Home,
		Caller:     newWorker(t),
		Load:       load.NewTracker(load.DefaultLimits()),
		Operations: engine.Catalog(svc.Home),
		Toolsets:   []op.Toolset{op.VM, op.Jobs, op.Files, op.Desktop, op.Manage, op.Images},
		Heartbeat:  time.Hour,
	}
	if change != nil {
		change(&options)
	}
	s := served{T: t, Server: New(options), svc: svc, token: "full"}
	s.client = &http.Client{Transport: &http.Transport{}}
	ready, ended := make(chan string), make(chan error, 1)
	go func() {
		ended <- httpserver.ListenAndServe(t.Context(), httpserver.Options{
			Home: svc.Home, Address: "0", Load: s.Load, Routes: s.Routes(), Ready: func(url string) { ready <- url },
		})
	}()
	select {
	case s.url = <-ready:
		t.Cleanup(func() { rig.Must(t, <-ended) })
	case err := <-ended:
		t.Fatal(err)
	}
	return s
}

func tokenSetting(name, profile string) string {
	return fmt.Sprintf("\n[http.tokens.%s]\nsha256 = %q\nprofile = %q\n", name, bearer.Hash(name), profile)
}

func newWorker(t *testing.T) op.Caller {
	calls, err := engine.New(engine.Options{DetachAfter: time.Hour})
	rig.Must(t, err)
	ours, file, err := socketpair.Stream()
	rig.Must(t, err)
	defer file.Close()
	theirs, err := net.FileConn(file)
	rig.Must(t, err)
	go rpc.Serve(context.Background(), theirs, calls)
	client, err := rpc.NewClient(ours)
	rig.Must(t, err)
	t.Cleanup(func() {
		_ = client.Close()
		calls.Close()
	})
	return client
}

// in returns the same server for a sub-test.
func (s served) in(t *testing.T) served {
	s.T = t
	return s
}

// as returns a client with another token.
func (s served) as(token string) served {
	s.token = token
	return s
}

// request takes headers as pairs of a name and a value.
func (s served) request(method, path string, body io.Reader, headers ...string) *http.Request {
	r, err := http.NewRequestWithContext(s.Context(), method, s.url+path, body)
	rig.Must(s, err)
	r.Header.Set("Authorization", "Bearer "+s.token)
	for i := 0; i < len(headers); i += 2 {
		r.Header.Set(headers[i], headers[i+1])
	}
	return r
}

// answer is a response that has been read.
type answer struct {
	status int
	header http.Header
	body   string
}

func (s served) try(r *http.Request) (answer, error) {
	response, err := s.client.Do(r)
	if err != nil {
		return answer{}, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return answer{status: response.StatusCode, header: response.Header, body: string(body)}, err
}

// anyStatus is for a streamed call, whose status depends on whether it has had progress to report.
const anyStatus = 0

// expect sends a request, and checks the status and some texts of the answer.
func (s served) expect(r *http.Request, status int, texts ...string) answer {
	s.Helper()
	got, err := s.try(r)
	rig.Must(s, err)
	if status != anyStatus {
		rig.Equal(s, fmt.Sprintf("the status of %s with %.500s", r.URL.Path, got.body), got.status, status)
	}
	rig.Contains(s, got.body, texts...)
	return got
}

func (s served) post(tool, arguments string, headers ...string) *http.Request {
	return s.request(http.MethodPost, prefix+tool, strings.NewReader(arguments), headers...)
}

// call is expect for a tool.
func (s served) call(tool, arguments string, status int, texts ...string) answer {
	s.Helper()
	return s.expect(s.post(tool, arguments), status, texts...)
}

func (s served) startVM() { s.call("vm_create", `{"name":"dev","start":true}`, http.StatusOK) }

// awaitIdle waits until the server holds no request, and no VM of a run is left.
func (s served) awaitIdle() {
	s.Helper()
	rig.Eventually(s, "every request has ended", func() bool {
		messages, _ := s.Load.Held()
		return messages == 0
	})
	rig.Equal(s, "VMs of runs", s.runningVMs(), 0)
}

func (s served) runningVMs() int { return len(rig.Glob(s, s.svc.Home.Dir+"/scratch/*")) }

// stream is a call whose input stays open.
type stream struct {
	t      *testing.T
	input  *io.PipeWriter
	output *bufio.Scanner
	status int
}

func (s served) openStream(tool, arguments string) stream {
	s.Helper()
	later, input := io.Pipe()
	body := io.MultiReader(strings.NewReader(arguments+"\n"), later)
	//nolint:bodyclose // the cleanup closes it
	response, err := s.client.Do(s.request(http.MethodPost, prefix+tool, body, "Content-Type", api.StreamType))
	rig.Must(s, err)
	s.Cleanup(func() {
		_ = input.Close()
		_ = response.Body.Close()
	})
	return stream{t: s.T, input: input, output: bufio.NewScanner(response.Body), status: response.StatusCode}
}

func (s stream) send(line api.StreamInput) {
	s.t.Helper()
	_, err := fmt.Fprintf(s.input, "%s\n", op.Encode(line))
	rig.Must(s.t, err)
}

// awaitStdout reads until the output has a text.
func (s stream) awaitStdout(text string) {
	s.t.Helper()
	var stdout, line string
	for !strings.Contains(stdout, text) {
		if !s.output.Scan() {
			s.t.Fatalf("the stream ended without %q: %q, then %s, %v", text, stdout, line, s.output.Err())
		}
		line = s.output.Text()
		stdout += string(rig.Decode[api.StreamOutput](s.t, []byte(line)).Stdout)
	}
}

// lastLine reads the stream to its end.
func (s stream) lastLine() (line string) {
	s.t.Helper()
	for s.output.Scan() {
		line = s.output.Text()
	}
	rig.Must(s.t, s.output.Err())
	return line
}

// joinLines returns all of a streamed answer as if it were one line.
func joinLines(t *testing.T, body string) (all api.StreamOutput) {
	t.Helper()
	for text := range strings.Lines(body) {
		line := rig.Decode[api.StreamOutput](t, []byte(text))
		all.Stdout = append(all.Stdout, line.Stdout...)
		all.Stderr = append(all.Stderr, line.Stderr...)
		all.Result, all.Error = line.Result, line.Error
	}
	return all
}

// dial sends a request's head and the start of its body on a connection that the test controls.
func (s served) dial(method, path, headers, body string) net.Conn {
	s.Helper()
	conn, err := new(net.Dialer).DialContext(s.Context(), "tcp", strings.TrimPrefix(s.url, "http://"))
	rig.Must(s, err)
	s.Cleanup(func() { _ = conn.Close() })
	const format = "%s %s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\n%s\r\n\r\n%s"
	_, err = fmt.Fprintf(conn, format, method, path, s.token, headers, body)
	rig.Must(s, err)
	return conn
}
