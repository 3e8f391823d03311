package viewer

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"image"
	"image/color"
	"image/draw"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/screen"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
)

// fakeHost has a VM of every name, on whose screen each key lights one pixel.
// Nobody may take over the one called locked.
type fakeHost struct {
	logs   string
	closed chan struct{}

	mayNotWatch, mayNotControl atomic.Bool
	// keyTime is how long each event takes.
	keyTime time.Duration

	mu     sync.Mutex
	events []screen.Event
}

func (h *fakeHost) VMs(context.Context) ([]VM, error)                     { return []VM{{Name: "desk"}}, nil }
func (h *fakeHost) Snapshots(context.Context, string) ([]Snapshot, error) { return nil, nil }
func (h *fakeHost) LogDir(context.Context, string) (string, error)        { return h.logs, nil }
func (h *fakeHost) End(context.Context) error                             { return nil }

func (h *fakeHost) Watch(_ context.Context, name string, _ bool) (Watch, error) {
	h.mayNotControl.Store(name == "locked")
	return h, nil
}

func (h *fakeHost) Thumbnail(ctx context.Context, _ string, _ screen.View) (*image.RGBA, error) {
	return h.Capture(ctx)
}

func (h *fakeHost) KeepWatching(context.Context) error { return deniedIf(h.mayNotWatch.Load()) }
func (h *fakeHost) KeepControl(context.Context) error  { return deniedIf(h.mayNotControl.Load()) }
func (h *fakeHost) TakeOver(context.Context) error     { return deniedIf(h.mayNotControl.Load()) }

func deniedIf(denied bool) error {
	if denied {
		return errdefs.New(api.CodeDenied, "not this one")
	}
	return nil
}

func (h *fakeHost) Capture(context.Context) (*image.RGBA, error) {
	frame := image.NewRGBA(image.Rect(0, 0, 300, 200))
	draw.Draw(frame, frame.Rect, image.Black, image.Point{}, draw.Src)
	for _, event := range h.received() {
		if key, ok := event.(screen.KeyEvent); ok {
			frame.Set(int(key.Key), 5, color.White)
		}
	}
	return frame, nil
}

func (h *fakeHost) Send(_ context.Context, events ...screen.Event) error {
	time.Sleep(h.keyTime)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.events = append(h.events, events...)
	return nil
}

func (h *fakeHost) Close() error {
	close(h.closed)
	return nil
}

func (h *fakeHost) received() []screen.Event {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clone(h.events)
}

func serve(t *testing.T) (*fakeHost, string) {
	host := &fakeHost{logs: t.TempDir(), closed: make(chan struct{})}
	server := httptest.NewServer(guard("secret", newRoutes(host)))
	t.Cleanup(server.Close)
	return host, server.URL
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func get(t *testing.T, url string, change func(*http.Request)) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	must(t, err)
	if change != nil {
		change(request)
	}
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	must(t, err)
	return response.StatusCode, string(data)
}

func TestEveryPathNeedsTheTokenAndALocalPage(t *testing.T) {
	_, base := serve(t)
	paths := []string{
		"/", "/vms", "/vms/desk/snapshots", "/vms/desk/logs/console",
		"/vms/desk/thumbnail", "/vms/desk/screen",
	}
	for _, path := range paths {
		for _, query := range []string{"", "?token=", "?token=secre", "?token=secret1"} {
			if status, _ := get(t, base+path+query, nil); status != http.StatusUnauthorized {
				t.Errorf("%s%s: status %d", path, query, status)
			}
		}
		for name, change := range map[string]func(*http.Request){
			"host":   func(r *http.Request) { r.Host = "rebound.example" },
			"origin": func(r *http.Request) { r.Header.Set("Origin", "http://127.0.0.1:1") },
		} {
			if status, _ := get(t, base+path+"?token=secret", change); status != http.StatusForbidden {
				t.Errorf("%s with a foreign %s: status %d", path, name, status)
			}
		}
	}
	tunnelled := func(r *http.Request) { r.Host = "localhost:8000" }
	status, body := get(t, base+"/vms?token=secret", tunnelled)
	if status != http.StatusOK || !strings.Contains(body, "desk") {
		t.Errorf("through a tunnel: %d %s", status, body)
	}
}

func TestLogsArePlainAndPaged(t *testing.T) {
	host, base := serve(t)
	must(t, os.WriteFile(vmlog.Path(host.logs, vmlog.Console), []byte("one\n\x1b[1mtwo\n"), 0o600))
	_, body := get(t, base+"/vms/desk/logs/console?token=secret&cursor=4", nil)
	if body != `{"text":"two\n","cursor":12}`+"\n" {
		t.Errorf("got %s", body)
	}
	for _, path := range []string{"..%2Fother?cursor=0", "console?cursor=-1", "console?cursor=x"} {
		if status, _ := get(t, base+"/vms/desk/logs/"+path+"&token=secret", nil); status != http.StatusBadRequest {
			t.Errorf("%s: status %d", path, status)
		}
	}
}

// page is the browser's end of a live screen.
type page struct {
	*testing.T
	*websocket.Conn
}

func openPage(t *testing.T, base, name string) page {
	address := base + "/vms/" + name + "/screen?token=secret"
	conn, _, err := websocket.Dial(t.Context(), address, nil) //nolint:bodyclose // the connection owns it
	must(t, err)
	t.Cleanup(func() { _ = conn.CloseNow() })
	p := page{t, conn}
	p.expectPatch("\x01\x2c\x00\xc8\x00\x00\x00\x00", image.Pt(300, 200))
	return p
}

func (p page) send(request string) {
	must(p.T, p.Write(p.Context(), websocket.MessageText, []byte(request)))
}

func (p page) expectPatch(header string, size image.Point) {
	p.Helper()
	_, patch, err := p.Read(p.Context())
	must(p.T, err)
	picture, _, err := image.Decode(bytes.NewReader(patch[8:]))
	if err != nil || string(patch[:8]) != header || picture.Bounds().Size() != size {
		p.Fatalf("a patch that begins with %q, %v", patch[:8], err)
	}
}

func (p page) expectNotice(request string, inControl bool, code api.Code) {
	p.Helper()
	p.send(request)
	got := notice{Error: &api.Error{}}
	must(p.T, wsjson.Read(p.Context(), p.Conn, &got))
	if got.InControl != inControl || got.Error.Code != code {
		p.Errorf("%s: got %v and %+v", request, got.InControl, got.Error)
	}
}

func TestAPageOnlyWatchesUnlessItMayTakeOver(t *testing.T) {
	host, base := serve(t)
	p := openPage(t, base, "locked")
	p.expectNotice(`{"text": "a"}`, false, api.CodeWrongState)
	p.expectNotice(`{"take_over": true}`, false, api.CodeDenied)
	p.expectNotice(`{"pointer": {"buttons": 1}}`, false, api.CodeWrongState)
	if events := host.received(); len(events) > 0 {
		t.Errorf("the screen got %v", events)
	}
}

func TestAPageThatLeavesLetsGo(t *testing.T) {
	host, base := serve(t)
	p := openPage(t, base, "desk")
	p.expectNotice(`{"take_over": true}`, true, "")
	p.send(`{"text": "a"}`)
	p.expectPatch("\x01\x2c\x00\xc8\x00a\x00\x05", image.Pt(1, 1))
	p.send(`{"pointer": {"x": 7, "y": 8, "buttons": 1, "keys": "ctrl"}}`)
	p.expectNotice(`{"text": "é"}`, true, api.CodeInvalidArgument)
	must(t, p.CloseNow())
	<-host.closed

	at := image.Pt(7, 8)
	want := []screen.Event{
		screen.KeyEvent{Key: 'a', Down: true}, screen.KeyEvent{Key: 'a'},
		screen.KeyEvent{Key: screen.Control, Down: true}, screen.PointerEvent{At: at, Buttons: screen.Left},
		screen.PointerEvent{At: at}, screen.KeyEvent{Key: screen.Control},
	}
	if got := host.received(); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTheBrowsersCommandLineHoldsNoToken(t *testing.T) {
	_, base := serve(t)
	browser := filepath.Join(t.TempDir(), "browser")
	must(t, syscall.Mkfifo(browser+".args", 0o600))
	must(t, os.WriteFile(browser, []byte("#!/bin/sh\nprintf %s \"$*\" >\"$0.args\"\n"), 0o700))
	t.Setenv("BROWSER", browser)
	opened := make(chan bool)
	go func() { opened <- OpenBrowser(t.Context(), base+"/?token=secret") }()

	link, err := os.ReadFile(browser + ".args")
	must(t, err)
	_, body := get(t, string(link), nil)
	if strings.Contains(string(link), "secret") || !strings.Contains(body, "<title>Mirage") || !<-opened {
		t.Errorf("the link %s led to %.80q", link, body)
	}
	t.Setenv("BROWSER", "false")
	if OpenBrowser(t.Context(), base) {
		t.Error("a browser that failed counts as opened")
	}
}

// awaitRefusal reads past pictures and other notices.
func (p page) awaitRefusal() {
	p.Helper()
	ctx, cancel := context.WithTimeout(p.Context(), time.Minute)
	defer cancel()
	for {
		kind, data, err := p.Read(ctx)
		must(p.T, err)
		if kind != websocket.MessageText {
			continue
		}
		var got notice
		must(p.T, json.Unmarshal(data, &got))
		if got.Error != nil && got.Error.Code == api.CodeDenied && !got.InControl {
			return
		}
	}
}

func TestAViewerThatIsStoppedBeforeItStartsHasNotFailed(t *testing.T) {
	viewers := In(store.Home{Dir: t.TempDir()})
	if err := viewers.Serve(t.Context(), filepath.Join(viewers.dir, "gone.json"), nil); err != nil {
		t.Error(err)
	}
}

func TestWatchingEndsWithItsPermission(t *testing.T) {
	host, base := serve(t)
	p := openPage(t, base, "desk")
	host.mayNotWatch.Store(true)
	p.awaitRefusal()
	<-host.closed
}

// lateHost has a second picture, which arrives just as the session ends.
type lateHost struct {
	*fakeHost
	captures int
}

func (h *lateHost) Watch(context.Context, string, bool) (Watch, error) { return h, nil }

func (h *lateHost) Capture(ctx context.Context) (*image.RGBA, error) {
	h.captures++
	if h.captures == 1 {
		return h.fakeHost.Capture(ctx)
	}
	h.mayNotWatch.Store(true)
	<-ctx.Done()
	frame := image.NewRGBA(image.Rect(0, 0, 1000, 1000))
	_, err := rand.Read(frame.Pix) // so that it takes many writes
	return frame, err
}

func TestAPageLearnsWhyItEndsInTheMiddleOfAPicture(t *testing.T) {
	host := &lateHost{fakeHost: &fakeHost{closed: make(chan struct{})}}
	server := httptest.NewServer(guard("secret", newRoutes(host)))
	t.Cleanup(server.Close)
	p := openPage(t, server.URL, "desk")
	p.SetReadLimit(-1)
	p.awaitRefusal()
}

func TestControlEndsWithItsPermission(t *testing.T) {
	host, base := serve(t)
	host.keyTime = 10 * time.Millisecond
	p := openPage(t, base, "desk")
	p.expectNotice(`{"take_over": true}`, true, "")
	const length = 10000
	p.send(`{"text": "` + strings.Repeat("a", length) + `"}`)
	p.expectPatch("\x01\x2c\x00\xc8\x00a\x00\x05", image.Pt(1, 1))
	host.mayNotControl.Store(true)
	p.awaitRefusal()
	must(t, p.CloseNow())
	<-host.closed

	events := host.received()
	if len(events) >= 2*length || events[len(events)-1] != (screen.KeyEvent{Key: 'a'}) {
		t.Errorf("the screen got %d events, and last %v", len(events), events[len(events)-1])
	}
}
