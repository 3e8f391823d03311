package mcpserver

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/internal/front/access/bearer"
	"github.com/mirage/mirage/pkg/internal/front/access/load"
	"github.com/mirage/mirage/pkg/internal/front/httpserver"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// scripted is a caller whose tools do what their names say.
type scripted struct {
	started chan struct{}
	finish  chan struct{}
}

func (s scripted) Call(ctx context.Context, req op.Request) (op.Result, error) {
	switch req.Op {
	case "panic", "vm_list", "vm_logs":
		panic("a private value")
	case "wait":
		s.started <- struct{}{}
		select {
		case <-s.finish:
		case <-ctx.Done():
			return op.Result{}, ctx.Err()
		}
	}
	return op.NewResult(identity{"done"})
}

func scriptedServer(t *testing.T, limits load.Limits) (*Server, scripted) {
	t.Helper()
	caller := scripted{make(chan struct{}, 10_000), make(chan struct{})}
	var operations op.Catalog
	for _, name := range []string{"quick", "wait", "panic"} {
		operations = append(operations, op.Describe[struct{}, identity](op.Facts{Name: name, Toolset: op.VM}))
	}
	s := New(Options{
		Home:       store.Home{Dir: t.TempDir()},
		Toolsets:   AllToolsets(),
		Operations: operations,
		Caller:     caller,
		Load:       load.NewTracker(limits),
	})
	t.Cleanup(func() {
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
			if left, _ := s.Load.Held(); left == 0 {
				return
			}
		}
		t.Error("a request was never released")
	})
	return s, caller
}

// request puts the id last, as the official clients do.
func request(id int, method, params string) string {
	return fmt.Sprintf(`{"method":%q,"params":{%s,"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28",`+
		`"io.modelcontextprotocol/clientCapabilities":{}}},"jsonrpc":"2.0","id":%d}`, method, params, id)
}

func toolCall(id int, tool, text string) string {
	return request(id, "tools/call", fmt.Sprintf(`"name":%q,"arguments":{"id":0,"text":"%s"}`, tool, text))
}

// pipeClient is a client on pipes with no buffer, which reads only when told to.
type pipeClient struct {
	*testing.T
	in      io.Writer
	answers *bufio.Reader
}

func connect(t *testing.T, s *Server) pipeClient {
	t.Helper()
	serverIn, in := io.Pipe()
	out, serverOut := io.Pipe()
	ended := make(chan error, 1)
	go func() {
		ended <- s.ServeStream(context.Background(), op.Client{Name: "test", Profile: "full"}, serverIn, serverOut)
	}()
	t.Cleanup(func() {
		check(t, in.Close())
		check(t, out.Close())
		check(t, <-ended)
	})
	return pipeClient{t, in, bufio.NewReader(out)}
}

func (c pipeClient) send(line string) {
	c.Helper()
	_, err := io.WriteString(c.in, line+"\n")
	check(c.T, err)
}

// next returns the next answer and its id, which is 0 for null.
func (c pipeClient) next() (id int, line string) {
	c.Helper()
	line, err := c.answers.ReadString('\n')
	check(c.T, err)
	var answer struct{ ID int }
	check(c.T, json.Unmarshal([]byte(line), &answer))
	return answer.ID, line
}

func (c pipeClient) expect(wantID int, want string) {
	c.Helper()
	if id, line := c.next(); id != wantID || !strings.Contains(line, want) || strings.Contains(line, "private") {
		c.Errorf("want %q for request %d, got %.300s", want, wantID, line)
	}
}

func TestABadMessageGetsAnErrorAndTheServerLives(t *testing.T) {
	small := load.DefaultLimits()
	small.MessageSize = 100 << 10
	s, _ := scriptedServer(t, small)
	c := connect(t, s)
	long := strings.Repeat(`\"}{\\`, 30<<10)
	for _, bad := range []struct {
		line string
		id   int
		want string
	}{
		{toolCall(7, "quick", long), 7, "limit_exceeded"},
		{request(7, "resources/read", `"uri":"`+long+`"`), 7, "limit_exceeded"},
		{strings.Repeat("x", 200<<10), 0, "limit_exceeded"},
		{request(7, "tools/call", `"name":"quick","arguments":`+
			strings.Repeat("[", 20_000)+strings.Repeat("]", 20_000)), 7, "-32700"},
		{request(7, "tools/call", `"name":'quick'`), 7, "-32700"},
		{request(7, "tools/call", `"name":5`), 7, `"error"`},
		{request(7, "no/such", `"a":1`), 7, "-32601"},
		{`{"jsonrpc":"1.0","id":7,"method":"ping"}`, 7, "-32600"},
		{`{"jsonrpc":"2.0","id":7,"method":"tools/call"`, 0, "-32700"},
		{`{"jsonrpc":"2.0","id":{},"method":"tools/call"}`, 0, "-32600"},
		{"[" + toolCall(7, "quick", "") + "]", 0, `"error"`},
		{"\x00\xff", 0, "-32700"},
		{"null", 0, `"error"`},
	} {
		c.send(bad.line)
		c.expect(bad.id, bad.want)
		// Neither a blank line nor a notification is answered.
		c.send(" \r")
		c.send(`{"jsonrpc":"2.0","method":"notifications/x","params":{"a":"` + long + `"}}`)
		c.send(toolCall(8, "quick", "") + "\r")
		c.expect(8, "done")
	}
}

func TestAMessageOfExactlyTheLimitPasses(t *testing.T) {
	exact := load.DefaultLimits()
	line := toolCall(1, "quick", strings.Repeat("x", 70<<10))
	exact.MessageSize = len(line)
	s, _ := scriptedServer(t, exact)
	c := connect(t, s)
	c.send(line)
	c.expect(1, "done")
	c.send(" " + line)
	c.expect(1, "limit_exceeded")
}

func TestCallsQueueAndTheRestAreRefused(t *testing.T) {
	patient := load.DefaultLimits()
	patient.QueueTime = time.Hour
	s, caller := scriptedServer(t, patient)
	c := connect(t, s)
	const sent = 1500
	for id := 1; id <= sent; id++ {
		c.send(toolCall(id, "wait", ""))
	}
	for id := patient.Requests + 1; id <= sent; id++ {
		c.expect(id, "limit_exceeded")
	}
	// A full server still takes a cancellation, here of a call that waits.
	c.send(`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":900}}`)
	c.expect(900, "cancelled")
	if running := len(caller.started); running != patient.Running {
		t.Errorf("%d calls run", running)
	}
	close(caller.finish)
	done := map[int]bool{}
	for range patient.Requests - 1 {
		id, line := c.next()
		done[id] = strings.Contains(line, "done")
	}
	for id := 1; id <= patient.Requests; id++ {
		if done[id] != (id != 900) {
			t.Errorf("call %d: done is %t", id, done[id])
		}
	}
}

func TestARequestWithALongTopLevelIsCountedToo(t *testing.T) {
	single := load.DefaultLimits()
	single.Requests = 1
	s, caller := scriptedServer(t, single)
	c := connect(t, s)
	padded := func(call string) string {
		return `{"padding":"` + strings.Repeat("x", maxEnvelopeSize) + `",` + call[1:]
	}
	c.send(padded(toolCall(1, "wait", "")))
	<-caller.started
	c.send(padded(toolCall(2, "quick", "")))
	c.expect(2, "limit_exceeded")
	close(caller.finish)
	c.expect(1, "done")
}

func TestACancellationOnTheNextLineFindsItsCall(t *testing.T) {
	s, _ := scriptedServer(t, load.DefaultLimits())
	c := connect(t, s)
	for id := 1; id <= 200; id++ {
		c.send(toolCall(id, "wait", "") +
			fmt.Sprintf("\n"+`{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":%d}}`, id))
		c.expect(id, "cancelled")
	}
}

func TestTheQueueIsBoundedInTimeAndBytes(t *testing.T) {
	s, caller := scriptedServer(t, load.Limits{
		MessageSize: 4000, Requests: 10, Bytes: 5000, Running: 1, QueueTime: time.Millisecond,
	})
	c := connect(t, s)
	c.send(toolCall(1, "wait", strings.Repeat("x", 3000)))
	<-caller.started
	c.send(toolCall(2, "quick", strings.Repeat("x", 3000)))
	c.expect(2, `under way hold`)
	c.send(toolCall(3, "quick", ""))
	c.expect(3, `for its turn\nretryable: true`)
	close(caller.finish)
	c.expect(1, "done")
}

func observeLog(t *testing.T) *observer.ObservedLogs {
	t.Helper()
	core, logs := observer.New(zap.InfoLevel)
	t.Cleanup(zap.ReplaceGlobals(zap.New(core, zap.AddStacktrace(zap.DPanicLevel))))
	return logs
}

// panicking has a request for each kind of handler.
var panicking = []struct{ method, name, params string }{
	{"tools/call", "panic", `"name":"panic"`},
	{"resources/read", workspaceURI, `"uri":"` + workspaceURI + `"`},
	{"resources/read", "mirage://vms/a/logs/console", `"uri":"mirage://vms/a/logs/console"`},
	{"completion/complete", "", `"ref":{"type":"ref/resource","uri":"` + logsURI +
		`"},"argument":{"name":"name","value":""}`},
}

func expectStacks(t *testing.T, logs *observer.ObservedLogs) {
	t.Helper()
	entries := logs.FilterMessage("panic").All()
	if len(entries) != len(panicking) {
		t.Errorf("%d panics were logged", len(entries))
	}
	for _, entry := range entries {
		if !strings.Contains(entry.Stack, "scripted.Call") {
			t.Errorf("the stack is %s", entry.Stack)
		}
	}
}

func TestAPanicFailsOnlyItsCall(t *testing.T) {
	logs := observeLog(t)
	s, caller := scriptedServer(t, load.DefaultLimits())
	c := connect(t, s)
	c.send(toolCall(100, "wait", ""))
	for i, p := range panicking {
		c.send(request(i+1, p.method, p.params))
		c.expect(i+1, "a fault in Mirage")
	}
	close(caller.finish)
	c.expect(100, "done")
	expectStacks(t, logs)
}

// listenScripted returns a function that posts a message as one of two callers.
func listenScripted(t *testing.T, s *Server) func(who, method, name, body string) (int, string) {
	t.Helper()
	settings := "http.requests_per_minute = 10000"
	for _, name := range []string{"ann", "bob"} {
		settings += fmt.Sprintf("\n[http.tokens.%s]\nsha256 = %q\nprofile = 'full'", name, bearer.Hash(name))
	}
	check(t, os.WriteFile(s.Home.SettingsFile(), []byte(settings), 0o600))
	ready, ended := make(chan string), make(chan error, 1)
	go func() {
		ended <- httpserver.ListenAndServe(t.Context(), httpserver.Options{
			Home:    s.Home,
			Address: "0",
			Load:    s.Load,
			Routes:  []httpserver.Route{s.HTTPRoute(t.Context())},
			Ready:   func(url string) { ready <- url + httpserver.MCPPath },
		})
	}()
	url := <-ready
	t.Cleanup(func() { check(t, <-ended) })
	client := &http.Client{Transport: &http.Transport{}}
	return func(who, method, name, body string) (int, string) {
		// A reader of unknown length makes the body chunked.
		post, _ := http.NewRequestWithContext(t.Context(), http.MethodPost, url,
			io.MultiReader(strings.NewReader(body)))
		for key, value := range (headers{
			"Content-Type": "application/json", "Accept": "application/json, text/event-stream",
			"Authorization":        "Bearer " + who,
			"Mcp-Protocol-Version": "2026-07-28", "Mcp-Method": method, "Mcp-Name": name,
		}) {
			post.Header.Set(key, value)
		}
		response, err := client.Do(post)
		if err != nil {
			return 0, err.Error()
		}
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		return response.StatusCode, string(text)
	}
}

func TestHTTPHasTheSameLimitsForEachCaller(t *testing.T) {
	s, caller := scriptedServer(t, load.Limits{
		MessageSize: 1 << 20, Requests: 20, Bytes: 4 << 20, Running: 5, QueueTime: time.Hour,
	})
	post := listenScripted(t, s)
	expect := func(who, tool, body string, wantStatus int, want string) {
		t.Helper()
		if status, text := post(who, "tools/call", tool, body); status != wantStatus || !strings.Contains(text, want) {
			t.Errorf("want %d %q, got %d %s", wantStatus, want, status, text)
		}
	}
	expect("ann", "quick", toolCall(1, "quick", strings.Repeat("x", 8<<20)),
		http.StatusRequestEntityTooLarge, "limit_exceeded")
	expect("ann", "quick", `{"jsonrpc":`, http.StatusBadRequest, "-32700")

	var calls sync.WaitGroup
	for id := range 20 {
		calls.Go(func() { expect("ann", "wait", toolCall(id+1, "wait", ""), http.StatusOK, "done") })
	}
	for waiting := 0; waiting < 20; time.Sleep(time.Millisecond) {
		_, waiting = s.Load.Held()
	}
	expect("ann", "quick", toolCall(1, "quick", ""), http.StatusTooManyRequests, "limit_exceeded")
	expect("bob", "quick", toolCall(1, "quick", ""), http.StatusOK, "done")
	close(caller.finish)
	calls.Wait()
}

func TestAPanicFailsOnlyItsHTTPRequest(t *testing.T) {
	logs := observeLog(t)
	s, _ := scriptedServer(t, load.DefaultLimits())
	post := listenScripted(t, s)
	for _, p := range panicking {
		_, text := post("ann", p.method, p.name, request(1, p.method, p.params))
		if !strings.Contains(text, "a fault in Mirage") || strings.Contains(text, "private") {
			t.Errorf("%s: %s", p.method, text)
		}
	}
	expectStacks(t, logs)
}

func TestTheEnvelopeIsFoundWhateverTheArguments(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text := rapid.StringOf(rapid.RuneFrom([]rune(`"\{}[] :,idé`)))
		id := text.Draw(t, "id")
		line, _ := json.MarshalIndent(map[string]any{
			"arguments": rapid.MapOf(text, rapid.SliceOf(text)).Draw(t, "arguments"), "id": id, "method": "m",
		}, "", " ")
		var scanner envelopeScanner
		cut := rapid.IntRange(0, len(line)).Draw(t, "cut")
		scanner.scan(line[:cut])
		scanner.scan(line[cut:])
		if found := scanner.envelope(); found.ID.Value() != id || found.Method != "m" {
			t.Fatalf("found %v in %s", found, line)
		}
	})
}

func FuzzEnvelope(f *testing.F) {
	f.Add([]byte(toolCall(1, "quick", `\"}`)))
	f.Fuzz(func(t *testing.T, line []byte) {
		var scanner envelopeScanner
		scanner.scan(line)
		var whole envelope
		if json.Unmarshal(line, &whole) != nil || len(line) > maxEnvelopeSize {
			return
		}
		if found := scanner.envelope(); found.Method != whole.Method || found.ID.String() != whole.ID.String() {
			t.Errorf("found %v, and the decoder %v", found, whole)
		}
	})
}
