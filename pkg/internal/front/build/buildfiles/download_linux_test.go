package buildfiles

import (
	"crypto/sha256"
	"crypto/sha512"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/guest/agenttest"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/net/egress/egresstest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// web is a made-up world in which example.com and other.example are one server on loopback.
type web struct {
	*egresstest.World
	Downloader

	mu       sync.Mutex
	content  string
	requests []*http.Request
}

func newWeb(t *testing.T) *web {
	t.Helper()
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"} {
		t.Setenv(name, "")
		t.Setenv(strings.ToLower(name), "")
	}
	w := &web{World: egresstest.NewWorld(), content: "one"}
	plain, secure := httptest.NewServer(w), httptest.NewTLSServer(w)
	t.Cleanup(plain.Close)
	t.Cleanup(secure.Close)
	w.Name("example.com", "203.0.113.1")
	w.Name("other.example", "203.0.113.1")
	w.Name("inside.example", "10.0.0.1")
	for _, address := range []string{"203.0.113.1:80", "10.0.0.1:80", "10.0.0.2:3128", "127.0.0.1:8080"} {
		w.Place(address, plain.Listener.Addr())
	}
	w.Place("203.0.113.1:443", secure.Listener.Addr())
	w.Downloader = Downloader{
		Network:     vm.Network{Mode: api.NetPublic},
		Dir:         filepath.Join(t.TempDir(), "downloads"),
		world:       new(w.Outside(egress.Proxy{})),
		authorities: x509.NewCertPool(),
	}
	w.authorities.AddCert(secure.Certificate())
	return w
}

func (w *web) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.requests = append(w.requests, request)
	switch request.URL.Path {
	case "/redirect":
		http.Redirect(response, request, request.FormValue("to"), http.StatusFound)
	case "/latest":
		http.Redirect(response, request, "/"+w.content, http.StatusFound)
	case "/loop":
		http.Redirect(response, request, "/loop", http.StatusFound)
	case "/missing":
		http.NotFound(response, request)
	case "/cut":
		response.Header().Set("Content-Length", "100")
	case "/huge":
		response.Header().Set("Content-Length", fmt.Sprint(maxDownloadSize+1))
	case "/":
		_, _ = io.WriteString(response, w.content)
	case "/tagged":
		response.Header().Set("ETag", fmt.Sprintf("%q", w.content))
		fallthrough
	default:
		http.ServeContent(response, request, "", longAgo, strings.NewReader(w.content))
	}
}

func (w *web) serve(content string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.content = content
}

func (w *web) lastRequest() *http.Request {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.requests[len(w.requests)-1]
}

// add returns the root that an ADD into "/" has filled.
func (w *web) add(t *testing.T, step dockerfile.Copy) (string, error) {
	t.Helper()
	step.Dest = "/"
	prepared, err := Prepare(t.Context(), nil, w.Downloader, step)
	if err != nil {
		return "", err
	}
	defer prepared.Close()
	root := t.TempDir()
	return root, prepared.Send(t.Context(), agenttest.Start(t), root)
}

func (w *web) want(t *testing.T, step dockerfile.Copy, files ...string) string {
	t.Helper()
	root, err := w.add(t, step)
	must(t, err)
	wantTree(t, root, files)
	return root
}

func addOf(links ...string) dockerfile.Copy { return dockerfile.Copy{URLs: links} }

func TestADownloadsNameModeAndTime(t *testing.T) {
	w := newWeb(t)
	root := w.want(t, addOf("https://example.com/dir/a%2Bb?c=d", "http://example.com", "http://example.com/redirect?to=/x"),
		"a+b=one 600", "__unnamed__=one 600", "redirect=one 600")
	if lstat(t, root, "a+b").Mtim.Sec != longAgo.Unix() || lstat(t, root, "__unnamed__").Mtim.Sec != 0 {
		t.Error("a file has the wrong time")
	}
	w.serve(string(compress(t, "gzip", tarOf(t, "a=a"))))
	w.want(t, dockerfile.Copy{URLs: []string{"http://example.com/a.tgz"}, UnpackURLs: true}, "a=a 3:4")
}

func TestEachBuildAsksForANewerFile(t *testing.T) {
	w := newWeb(t)
	for file, header := range map[string]string{"tagged": "If-None-Match", "latest": "If-Modified-Since"} {
		w.serve("one")
		step := addOf("http://example.com/" + file)
		w.want(t, step, file+"=one 600")
		w.want(t, step, file+"=one 600")
		if w.lastRequest().Header.Get(header) == "" {
			t.Errorf("the request had no %s", header)
		}
		// "latest" then leads to another file, which is no newer.
		w.serve("two")
		w.want(t, step, file+"=two 600")
	}
}

func TestChecksums(t *testing.T) {
	for _, sum := range []string{
		fmt.Sprintf("sha256:%x", sha256.Sum256([]byte("two"))),
		fmt.Sprintf("sha512:%x", sha512.Sum512([]byte("two"))),
	} {
		w := newWeb(t)
		step := dockerfile.Copy{URLs: []string{"http://example.com/a"}, Checksum: sum}
		_, err := w.add(t, step)
		wantError(t, err, api.CodeCorrupt, "and not "+sum)
		if kept, _ := os.ReadDir(w.Dir); len(kept) != 0 {
			t.Errorf("kept %v", kept)
		}
		w.serve("two")
		w.want(t, step, "a=two 600")
		w.want(t, step, "a=two 600")
		if dials := w.Dials(); len(dials) != 2 {
			t.Errorf("dialled %q", dials)
		}
	}
}

func TestADamagedDownloadIsFetchedAgain(t *testing.T) {
	w, step := newWeb(t), addOf("http://example.com/tagged")
	w.want(t, step, "tagged=one 600")
	kept, _ := filepath.Glob(w.Dir + "/*")
	content, err := os.ReadFile(kept[0])
	must(t, err)
	for _, cut := range []int{0, 2, len(content) - 1} {
		must(t, os.WriteFile(kept[0], content[:cut], 0))
		w.want(t, step, "tagged=one 600")
	}
	content[0]++
	must(t, os.WriteFile(kept[0], content, 0))
	_, err = w.add(t, step)
	wantError(t, err, api.CodeCorrupt, "damaged")
	w.want(t, step, "tagged=one 600")

	must(t, os.Chtimes(kept[0], longAgo, longAgo))
	w.want(t, step, "tagged=one 600")
	if used := lstat(t, kept[0]); !time.Unix(used.Mtim.Unix()).After(longAgo) {
		t.Error("using a download did not mark it as used")
	}
}

func TestDownloadsObeyTheNetworkRules(t *testing.T) {
	const server, redirect = "203.0.113.1:80", "http://example.com/redirect?to="
	for _, c := range []struct {
		mode        api.NetworkMode
		allow, link string
		// refusal is a part of the error or of its hint.
		refusal, dials, lookups string
	}{
		{api.NetNone, "", "http://example.com/a", "no network", "", ""},
		{api.NetPublic, "", "http://inside.example/a", "--allow 10.0.0.1:80", "", "inside.example"},
		{api.NetPublic, "", "http://10.0.0.1/a", "private", "", ""},
		{api.NetPublic, "", "http://[::ffff:10.0.0.1]/a", "private", "", ""},
		{api.NetPublic, "", "http://" + egresstest.OwnAddress + "/a", "of the host", "", ""},
		{api.NetPublic, "", "http://" + egress.HostName + ":8080/a", "port of the host", "", ""},
		{api.NetPublic, "", redirect + "http://inside.example/a", "private", server, "example.com inside.example"},
		{api.NetPublic, egress.HostName + ":8080", "http://" + egress.HostName + ":8080/a", "", "127.0.0.1:8080", ""},
		{api.NetOpen, "", "http://inside.example/a", "", "10.0.0.1:80", "inside.example"},
		{api.NetOpen, "", "http://127.0.0.1:8080/a", egress.HostName, "", ""},
		{api.NetAllowlist, "example.com", "http://EXAMPLE.com./a", "", server, "example.com"},
		{api.NetAllowlist, "example.com:443", "http://example.com/a", "--allow example.com:80", "", "example.com"},
		{api.NetAllowlist, "example.com", "http://other.example/a", "--allow other.example", "", ""},
		{api.NetAllowlist, "inside.example", "http://inside.example/a", "private", "", "inside.example"},
		{api.NetAllowlist, "example.com", redirect + "http://other.example/a", "other.example", server, "example.com"},
		{api.NetAllowlist, "example.com", redirect + "http://203.0.113.1/a", "names no host", server, "example.com"},
	} {
		t.Run(string(c.mode)+" "+c.allow+" "+c.link, func(t *testing.T) {
			w := newWeb(t)
			w.Network = vm.Network{Mode: c.mode, Allow: strings.Fields(c.allow)}
			_, err := w.add(t, addOf(c.link))
			if c.refusal == "" {
				must(t, err)
			} else {
				wantError(t, err, api.CodeDenied, c.refusal)
			}
			if !slices.Equal(w.Dials(), strings.Fields(c.dials)) || !slices.Equal(w.Lookups(), strings.Fields(c.lookups)) {
				t.Errorf("dialled %q, and looked up %q", w.Dials(), w.Lookups())
			}
		})
	}
}

func TestDownloadsUseTheProxy(t *testing.T) {
	w := newWeb(t)
	w.Proxy.HTTP = "http://me:secret@10.0.0.2:3128"
	link := "http://example.com/a?" + strings.Repeat("q", 10_000)
	w.want(t, addOf(link), "a=one 600")
	_, err := w.add(t, addOf("http://inside.example/a"))
	wantError(t, err, api.CodeDenied, "private")
	request := w.lastRequest()
	if request.RequestURI != link || request.Header.Get("Proxy-Authorization") == "" ||
		!slices.Equal(w.Dials(), []string{"10.0.0.2:3128"}) {
		t.Errorf("dialled %q, and asked for %.50q with %v", w.Dials(), request.RequestURI, request.Header)
	}
}

func TestALoginGoesOnlyToItsHost(t *testing.T) {
	w := newWeb(t)
	for to, want := range map[string]bool{
		"https://example.com/a": true, "/a": true, "http://example.com/a": false, "http://other.example/a": false,
	} {
		w.want(t, addOf("https://me:secret@example.com/redirect?to="+to), "redirect=one 600")
		request := w.lastRequest()
		if _, password, _ := request.BasicAuth(); (password == "secret") != want || request.Referer() != "" {
			t.Errorf("%s got %v", to, request.Header)
		}
	}
}

func TestFailedDownloadsShowNoCredentials(t *testing.T) {
	w := newWeb(t)
	for link, code := range map[string]api.Code{
		"http://secret:secret@example.com/missing?secret":     api.CodeNotFound,
		"http://secret@example.com/cut":                       api.CodeUnavailable,
		"http://secret@example.com/huge":                      api.CodeLimitExceeded,
		"http://secret@example.com/loop":                      api.CodeUnavailable,
		"http://secret@example.com:81/":                       api.CodeUnavailable,
		"http://secret@unknown.example/":                      api.CodeUnavailable,
		"https://secret@other.example/":                       api.CodeUnavailable,
		"http://secret@inside.example/":                       api.CodeDenied,
		"http://example.com/redirect?to=ftp://secret@example": api.CodeUnavailable,
		"http://me:secret%zz@example.com/":                    api.CodeInvalidArgument,
		"http://me:secret/more@example.com/":                  api.CodeInvalidArgument,
		"http://me:12/secret@example.com/":                    api.CodeUnavailable,
		"http://secret/more@example.com/":                     api.CodeUnavailable,
	} {
		_, err := w.add(t, addOf(link))
		if !errdefs.Is(err, code) || strings.Contains(err.Error()+errdefs.From(err).Hint, "secret") {
			t.Errorf("%s: got %v, want %s", link, err, code)
		}
	}
}
