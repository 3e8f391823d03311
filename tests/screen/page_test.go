package screen

import (
	"context"
	"encoding/base64"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/coder/websocket"

	"github.com/mirage/mirage/tests/rig"
)

// tab is a page in headless Chromium, which can resolve no name at all.
type tab struct {
	t   *testing.T
	ctx context.Context
}

func openTab(t *testing.T, address string) tab {
	chromium, err := exec.LookPath("chromium")
	rig.Must(t, err)
	ctx, cancel := context.WithTimeout(context.Background(), 4*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(chromium), chromedp.DisableGPU, chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	page := tab{t, ctx}
	page.do(chromedp.EmulateViewport(1280, 860), chromedp.Navigate(address))
	return page
}

func (p tab) do(steps ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	rig.Must(p.t, chromedp.Do(p.ctx, steps...))
}

func press(selector chromedp.CSS) chromedp.Action[chromedp.Void] { return chromedp.Click(selector) }

func (p tab) evaluate(expression string) string {
	p.t.Helper()
	value, err := chromedp.Run(p.ctx, chromedp.Evaluate[string]("String("+expression+")"))
	rig.Must(p.t, err)
	return value
}

func (p tab) await(condition string) {
	p.t.Helper()
	rig.Eventually(p.t, condition, func() bool { return p.evaluate(condition) == "true" })
}

func (p tab) awaitText(id, text string) {
	p.t.Helper()
	p.await(`document.getElementById("` + id + `").textContent.includes("` + text + `")`)
}

func (p tab) awaitOnScreen(words string) {
	p.t.Helper()
	rig.Eventually(p.t, "the page shows "+words, func() bool {
		_, encoded, _ := strings.Cut(p.evaluate(`document.querySelector("canvas").toDataURL()`), ",")
		picture, err := base64.StdEncoding.DecodeString(encoded)
		rig.Must(p.t, err)
		return strings.Contains(read(p.t, picture), words)
	})
}

// fetch asks the viewer at address for another path, and returns 0 if it has gone.
func fetch(t *testing.T, address, path string) (status int, body string) {
	t.Helper()
	target, err := url.Parse(address)
	rig.Must(t, err)
	target.Path = path
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, target.String(), nil)
	rig.Must(t, err)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	rig.Must(t, err)
	return response.StatusCode, string(data)
}

func showsThePage(t *testing.T, h *rig.Home) {
	h.Env = append(h.Env, "BROWSER=false")
	h.Run("create", "spare")
	defer h.Run("rm", "--purge", "spare")
	defer h.Run("view", "--stop")
	h.Run("snapshot", "desk", "before-the-page")
	h.Run("input", "desk", "type", "clear; echo seen from afar | tr a-z A-Z\n")
	address := strings.TrimSpace(h.Run("view", "desk"))
	rig.Contains(t, h.Try("start", "desk", "--gui").Stderr, address)

	bare, _, _ := strings.Cut(address, "?")
	for _, refused := range []string{bare, bare + "?token=guess"} {
		status, _ := fetch(t, refused, "/")
		rig.Equal(t, refused, status, http.StatusUnauthorized)
	}

	page := openTab(t, address)
	page.awaitOnScreen("SEEN")
	page.await(`document.querySelector("#vms img").naturalWidth > 0`)
	page.awaitText("vms", "sparestopped")
	page.awaitText("snapshots", "before-the-page")
	h.Sh("desk", "echo '<b>live</b> and plain' >/dev/console")
	page.awaitText("log", "<b>live</b> and plain")

	page.do(press("#screen"), chromedp.KeyEvent("only watching"), press("#take-over"))
	page.awaitText("take-over", "Hand back")
	page.do(chromedp.KeyEvent("echo 'From the <page>!?\b' | tee /tmp/page | tr a-z A-Z\r"))
	awaitFile(t, h, "desk", "/tmp/page", "From the <page>!\n")
	page.awaitOnScreen("FROM")
	page.do(press("#type"), chromedp.SendKeys(chromedp.CSS("#text"), "echo pasted >/tmp/page\r"),
		press("#typing .primary"))
	awaitFile(t, h, "desk", "/tmp/page", "pasted\n")

	page.do(press(`#vms a[href$="#spare"]`))
	page.awaitText("placeholder", "spare has no display")
	h.Run("view", "--stop")
	page.awaitText("placeholder", "The viewer has stopped")
	if strings.TrimSpace(h.Run("view", "desk")) == address {
		t.Error("the next viewer has the same token")
	}
}

func limitsThePage(t *testing.T, h *rig.Home) {
	h.Run("create", "private")
	defer h.Run("rm", "--purge", "private")
	h.Configure("[profiles.watcher]\nallow = [\"vm_view\", \"vm_list\", \"vm_screenshot\"]\ndeny = [\"*:private\"]\n")
	defer h.Configure("")
	defer h.Run("view", "--stop")
	server := h.MCP(t.TempDir(), "--profile", "watcher")
	address := rig.Call[struct{ URL string }](server, "vm_view", `{"name": "desk"}`).URL
	server.Close()
	if !regexp.MustCompile(`^http://127\.0\.0\.1:\d+/\?token=\w{26}#desk$`).MatchString(address) {
		t.Fatalf("the address is %q", address)
	}

	if _, list := fetch(t, address, "/vms"); !strings.Contains(list, `"desk"`) || strings.Contains(list, "private") {
		t.Errorf("the page lists %s", list)
	}
	for path, want := range map[string]int{
		"/vms/desk/thumbnail":    http.StatusOK,
		"/vms/desk/snapshots":    http.StatusForbidden,
		"/vms/private/thumbnail": http.StatusNotFound,
	} {
		status, body := fetch(t, address, path)
		rig.Equal(t, path+" "+body[:4], status, want)
	}
	page := openTab(t, address)
	page.do(press("#take-over"))
	page.awaitText("toast", "does not allow vm_input")
}

func approvesThePage(t *testing.T, h *rig.Home) {
	h.Configure("[profiles.default]\nask = [\"vm_screenshot\", \"vm_input\", \"vm_info\"]\n")
	defer h.Configure("")
	defer h.Run("view", "--stop")
	server := h.MCP(t.TempDir())
	address := rig.Call[struct{ URL string }](server, "vm_view", `{}`).URL
	approve := func() {
		t.Helper()
		waiting := rig.JSON[struct{ Requests []struct{ ID string } }](h, "approve").Requests
		if len(waiting) != 1 {
			t.Fatalf("%d requests wait", len(waiting))
		}
		h.Run("approve", waiting[0].ID)
	}
	poll := func() {
		t.Helper()
		for _, path := range []string{"/vms/desk/thumbnail", "/vms/desk/snapshots"} {
			status, _ := fetch(t, address, path)
			rig.Equal(t, path, status, http.StatusForbidden)
		}
	}
	watch := func() (firstMessage string) {
		t.Helper()
		stream := strings.Replace(address, "/?", "/vms/desk/screen?", 1)
		socket, _, err := websocket.Dial(t.Context(), stream, nil) //nolint:bodyclose // the connection owns it
		rig.Must(t, err)
		defer socket.Close(websocket.StatusNormalClosure, "")
		socket.SetReadLimit(-1)
		_, message, err := socket.Read(t.Context())
		rig.Must(t, err)
		return string(message)
	}
	look := func() string { return server.Try("vm_screenshot", `{"name": "desk"}`).Text() }

	rig.Contains(t, look(), "approval_required")
	poll()
	approve()
	rig.Contains(t, watch(), "approval_required")
	rig.Contains(t, look(), "screen_width")
	approve()
	poll()
	rig.Contains(t, look(), "approval_required")
	rig.Contains(t, watch(), "PNG")
}

func asksAtThePage(t *testing.T, h *rig.Home) {
	defer h.Configure("")
	defer h.Run("view", "--stop")
	address := rig.Call[struct{ URL string }](h.MCP(t.TempDir()), "vm_view", `{"name": "desk"}`).URL
	// waiting returns the requests of pages, and not those of tools.
	waiting := func() (ids []string) {
		for _, request := range rig.JSON[struct{ Requests []struct{ ID, Page string } }](h, "approve").Requests {
			if request.Page != "" {
				ids = append(ids, request.ID)
			}
		}
		return ids
	}
	answer := func(flags ...string) {
		t.Helper()
		rig.Eventually(t, "one request waits", func() bool { return len(waiting()) == 1 })
		h.Run(append([]string{"approve", waiting()[0]}, flags...)...)
	}
	recorded := func() int {
		return strings.Count(h.Run("audit", "-n", "0", "--op", "vm_screenshot", "--json"), `"op":`)
	}
	// The page reconnects, and the gate looks again, once a second.
	letThePageRepeat := func() { time.Sleep(3 * time.Second) }
	const live = `document.body.classList.contains("live")`

	page := openTab(t, address)
	page.await(live)
	page.do(press("#take-over"))
	page.awaitText("take-over", "Hand back")
	h.Configure("[profiles.default]\nask = ['vm_input']\n")
	page.awaitText("take-over", "Take over")
	answer()
	page.do(press("#take-over"))
	page.awaitText("take-over", "Hand back")
	letThePageRepeat()
	label := page.evaluate(`document.getElementById("take-over").textContent`)
	rig.Equal(t, "approved control lasts", label, "Hand back")

	before := recorded()
	h.Configure("[profiles.default]\nask = ['vm_screenshot']\n")
	page.awaitText("placeholder", "mirage approve")
	answer("--deny")
	page.awaitText("placeholder", "a person refused")
	letThePageRepeat()
	rig.Equal(t, "requests after the denial", len(waiting()), 0)
	rig.Equal(t, "lines for the request and its denial", recorded()-before, 2)
	page.do(press("#ask-again"))
	answer()
	page.await(live)

	h.Configure("[profiles.default]\nask = ['vm_screenshot', 'vm_input']\n")
	page.do(press("#take-over"))
	rig.Eventually(t, "only the take-over waits", func() bool { return len(waiting()) == 1 })
	h.Run("view", "--stop")
	rig.Equal(t, "requests of a page that has ended", len(waiting()), 0)
}
