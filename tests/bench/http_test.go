//go:build bench

package bench

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

const httpClients = 200

func TestHTTP(t *testing.T) {
	h := rig.New(t)
	h.Run("create", "box", "--memory", "2G", "--start")
	token := strings.TrimSpace(h.Run("mcp", "token", "bench", "--profile", "default"))
	// Each measure has a server of its own, since a process knows only its highest peak.
	measure := func(name string, bench func(*testing.T, httpServer)) {
		t.Run(name, func(t *testing.T) {
			rig.Eventually(t, "the last server has ended", func() bool { return len(fronts(h)) == 0 })
			s := httpServer{t: t, h: h.In(t), token: token, client: &http.Client{Transport: &http.Transport{}}}
			s.url = s.h.Serve("serve", "--http", "0")
			bench(t, s)
		})
	}
	const download = "/v1/vms/box/files?path=/noise"
	h.Sh("box", "head -c 64m /dev/urandom > /noise")
	measure("exec", benchHTTPExec)
	measure("files", benchHTTPFiles)
	measure("busy", benchBusyClients)
	measure("stalled commands", func(t *testing.T, s httpServer) {
		benchStalledClients(t, s, "commands", http.MethodPost, "/v1/vm_exec", `{"name":"box","command":"cat /noise"}`)
	})
	measure("stalled downloads", func(t *testing.T, s httpServer) {
		benchStalledClients(t, s, "downloads", http.MethodGet, download, "")
	})
}

type httpServer struct {
	t          *testing.T
	h          *rig.Home
	url, token string
	client     *http.Client
}

// open returns the body of an answer whose status is 200.
func (s httpServer) open(method, path, accept string, body io.Reader) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+s.token)
	request.Header.Set("Accept", accept)
	response, err := s.client.Do(request)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return nil, fmt.Errorf("%s: %s", response.Status, text)
	}
	return response.Body, nil
}

// send makes a request, and drops its answer.
func (s httpServer) send(method, path string, body io.Reader) error {
	answer, err := s.open(method, path, "*/*", body)
	if err != nil {
		return err
	}
	defer answer.Close()
	_, err = io.Copy(io.Discard, answer)
	return err
}

const execTrue = `{"name":"box","command":"true"}`

func (s httpServer) execTrue() error {
	return s.send(http.MethodPost, "/v1/vm_exec", strings.NewReader(execTrue))
}

// fronts returns the server and its worker.
func fronts(h *rig.Home) (found []rig.Process) {
	for _, process := range h.Processes() {
		if process.Program == "mirage" {
			found = append(found, process)
		}
	}
	return found
}

// peaks returns the most resident memory that the server and its worker have had.
func (s httpServer) peaks() (serverMB, workerMB int) {
	for _, process := range fronts(s.h) {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", process.PID))
		rig.Must(s.t, err)
		_, peak, _ := strings.Cut(string(status), "VmHWM:")
		kb, err := strconv.Atoi(strings.Fields(peak)[0])
		rig.Must(s.t, err)
		if process.Parent == os.Getpid() {
			serverMB = kb >> 10
		} else {
			workerMB = kb >> 10
		}
	}
	return serverMB, workerMB
}

func (s httpServer) reportPeaks(during string, limitMB int) {
	server, worker := s.peaks()
	report(s.t, row{
		Measure: "Peak resident memory " + during,
		Figure:  fmt.Sprintf("server %d MiB, worker %d MiB", server, worker),
		Target:  fmt.Sprintf("< %d MiB each", limitMB),
		Met:     max(server, worker) < limitMB,
	})
}

func benchHTTPExec(t *testing.T, s httpServer) {
	mcp := s.h.MCP(t.TempDir())
	defer mcp.Close()
	var overMCP, overHTTP samples
	for range 201 {
		overMCP = append(overMCP, timed(func() { rig.Call[commandResult](mcp, "vm_exec", execTrue) }))
		overHTTP = append(overHTTP, timed(func() { rig.Must(t, s.execTrue()) }))
	}
	within(t, "`vm_exec` of `true` over HTTP", overHTTP, "MCP on stdio", overMCP, 1.2, "1.2 times that")
}

func benchHTTPFiles(t *testing.T, s httpServer) {
	const mb = 256
	const route = "/v1/vms/box/files?path=/large"
	noise := func() io.Reader { return io.LimitReader(rand.NewChaCha8([32]byte{}), mb<<20) }
	compare := func(what, method string, body, stdin io.Reader, command string) {
		got := rate(mb, func() { rig.Must(t, s.send(method, route, body)) })
		s.h.Sh("box", "sync")
		piped := s.h.Command("file", command, "box", "/large")
		piped.Stdin = stdin
		baseline := rate(mb, func() { rig.Must(t, piped.Run()) })
		s.h.Sh("box", "sync")
		report(t, row{
			Measure:  what + " of 256 MiB over HTTP",
			Figure:   fmt.Sprintf("%.0f MiB/s", got),
			Baseline: fmt.Sprintf("`mirage file %s` = %.0f MiB/s", command, baseline),
		})
	}
	compare("An upload", http.MethodPut, noise(), noise(), "write")
	compare("A download", http.MethodGet, nil, nil, "read")
	s.h.Sh("box", "rm /large")
	s.reportPeaks("in those transfers", 100)
}

func benchBusyClients(t *testing.T, s httpServer) {
	const callsEach = 10
	var failed atomic.Int32
	var clients sync.WaitGroup
	took := timed(func() {
		for range httpClients {
			clients.Go(func() {
				for range callsEach {
					if err := s.execTrue(); err != nil {
						t.Log(err)
						failed.Add(1)
					}
				}
			})
		}
		clients.Wait()
	})
	report(t, row{
		Measure: "200 clients that each call `vm_exec` 10 times",
		Figure:  fmt.Sprintf("%.0f calls a second, %d failed", httpClients*callsEach/took.Seconds(), failed.Load()),
		Target:  "None fails",
		Met:     failed.Load() == 0,
	})
	s.reportPeaks("with those clients", 256)
}

// benchStalledClients opens streams of much output, and reads none of it.
func benchStalledClients(t *testing.T, s httpServer, what, method, path, arguments string) {
	var clients sync.WaitGroup
	for range httpClients {
		clients.Go(func() {
			answer, err := s.open(method, path, api.StreamType, strings.NewReader(arguments))
			if err != nil {
				t.Error(err)
				return
			}
			t.Cleanup(func() { _ = answer.Close() })
		})
	}
	clients.Wait()
	// Every buffer on the way is full when the guest has nothing left to do.
	for _, before := footprint(t, s.h); ; {
		time.Sleep(time.Second)
		_, after := footprint(t, s.h)
		if after-before < 200*time.Millisecond {
			break
		}
		before = after
	}
	s.reportPeaks("with 200 stalled "+what, 512)
	beside := sample(21, func() { rig.Must(t, s.execTrue()) })
	report(t, row{Measure: "`vm_exec` of `true` beside those", Figure: beside.String()})
}
