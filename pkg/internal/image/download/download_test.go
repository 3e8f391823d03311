package download

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/sha512"
	"fmt"
	"math/rand/v2"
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
	"github.com/mirage/mirage/pkg/internal/progress"
)

const size = 1 << 20

func noise(seed byte) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

func sum(data []byte) Digest { return Digest(fmt.Sprintf("%x", sha256.Sum256(data))) }

// server answers its first requests with the handlers in turn, and the rest
// with the last. It records the range that each asked for.
type server struct {
	url    string
	mu     sync.Mutex
	ranges []string
}

func serve(t *testing.T, handlers ...http.HandlerFunc) *server {
	s := &server{}
	listener := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.mu.Lock()
		handler := handlers[min(len(s.ranges), len(handlers)-1)]
		s.ranges = append(s.ranges, r.Header.Get("Range"))
		s.mu.Unlock()
		handler(w, r)
	}))
	t.Cleanup(listener.Close)
	s.url = listener.URL + "/disk.img"
	return s
}

func (s *server) expect(t *testing.T, ranges ...string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Equal(s.ranges, ranges) {
		t.Errorf("asked for %q, want %q", s.ranges, ranges)
	}
}

func tag(w http.ResponseWriter, data []byte) { w.Header().Set("ETag", fmt.Sprintf("%q", sum(data))) }

func whole(data []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		tag(w, data)
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(data))
	}
}

// half breaks the connection in the middle.
func half(data []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		tag(w, data)
		w.Header().Set("Content-Length", fmt.Sprint(len(data)))
		_, _ = w.Write(data[:len(data)/2])
	}
}

func rangeless(data []byte) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(data) }
}

func status(code int) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(code) }
}

func expectFile(t *testing.T, root string, request Request, want []byte) {
	t.Helper()
	path, err := Client{Cache: root}.File(t.Context(), request)
	if got, _ := os.ReadFile(path); err != nil || !bytes.Equal(got, want) {
		t.Errorf("got %d bytes that differ, %v", len(got), err)
	}
}

var secondHalf = fmt.Sprintf("bytes=%d-", size/2)

func TestRecovery(t *testing.T) {
	data, other := noise(1), noise(2)
	for name, test := range map[string]struct {
		digest   Digest
		handlers []http.HandlerFunc
		ranges   []string
	}{
		"SHA-512 in capitals": {
			Digest(fmt.Sprintf("%X", sha512.Sum512(data))), []http.HandlerFunc{whole(data)}, []string{""},
		},
		"a broken connection":   {sum(data), []http.HandlerFunc{half(data), whole(data)}, []string{"", secondHalf}},
		"the same, no checksum": {"", []http.HandlerFunc{half(data), whole(data)}, []string{"", secondHalf}},
		"a file that changed":   {"", []http.HandlerFunc{half(other), whole(data)}, []string{"", secondHalf}},
		"no ranges":             {sum(data), []http.HandlerFunc{half(data), rangeless(data)}, []string{"", secondHalf}},
		"a refused range": {
			sum(data), []http.HandlerFunc{half(data), status(416), whole(data)}, []string{"", secondHalf, ""},
		},
		"a busy server": {sum(data), []http.HandlerFunc{status(429), whole(data)}, []string{"", ""}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serve(t, test.handlers...)
			expectFile(t, t.TempDir(), Request{URL: s.url, Digest: test.digest}, data)
			s.expect(t, test.ranges...)
		})
	}
}

func TestRefusals(t *testing.T) {
	data := noise(1)
	for name, test := range map[string]struct {
		request Request
		handler http.HandlerFunc
		code    api.Code
	}{
		"wrong checksum":   {Request{Digest: sum(nil)}, whole(data), api.CodeCorrupt},
		"too short":        {Request{Size: size + 1}, whole(data), api.CodeCorrupt},
		"too long":         {Request{Size: size - 1}, whole(data), api.CodeLimitExceeded},
		"too long, untold": {Request{Size: size - 1}, rangeless(data), api.CodeLimitExceeded},
		"not a checksum":   {Request{Digest: "abc"}, whole(data), api.CodeInvalidArgument},
		"missing":          {Request{}, status(404), api.CodeNotFound},
		"forbidden":        {Request{}, status(403), api.CodeDenied},
		"always failing":   {Request{}, status(503), api.CodeUnavailable},
		"always half":      {Request{}, half(data), api.CodeUnavailable},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			root := t.TempDir()
			test.request.URL = strings.Replace(serve(t, test.handler).url, "//", "//user:hidden@", 1)
			_, err := Client{Cache: root}.File(t.Context(), test.request)
			if !errdefs.Is(err, test.code) || strings.Contains(err.Error(), "hidden") {
				t.Errorf("got %v, want %s without the password", err, test.code)
			}
			if path, ok := (Client{Cache: root}).Cached(test.request); ok {
				t.Errorf("%s was kept", path)
			}
		})
	}
}

// cancelHalfWay leaves the first half of a download in the cache, and returns its path.
func cancelHalfWay(t *testing.T, root string, data []byte) (*server, Request, string) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	var part string
	s := serve(t, func(w http.ResponseWriter, r *http.Request) {
		half(data)(w, r)
		w.(http.Flusher).Flush()
		for info, err := os.Stat(part); err != nil || info.Size() < size/2; info, err = os.Stat(part) {
			time.Sleep(time.Millisecond)
		}
		cancel()
	}, whole(data))
	request := Request{URL: s.url, Digest: sum(data)}
	path, _ := Client{Cache: root}.Cached(request)
	part = filepath.Join(filepath.Dir(path), partialName)
	if _, err := (Client{Cache: root}).File(ctx, request); !errdefs.Is(err, api.CodeCancelled) {
		t.Fatalf("got %v", err)
	}
	return s, request, part
}

func TestCancelThenResume(t *testing.T) {
	root, data := t.TempDir(), noise(1)
	s, request, _ := cancelHalfWay(t, root, data)
	var last progress.Event
	ctx := progress.With(t.Context(), func(event progress.Event) { last = event })
	if _, err := (Client{Cache: root}).File(ctx, request); err != nil {
		t.Fatal(err)
	}
	if want := (progress.Event{Step: "Downloading disk.img", Done: size, Total: size, Finished: true}); last != want {
		t.Errorf("the last report was %+v", last)
	}
	expectFile(t, root, request, data)
	s.expect(t, "", secondHalf)
}

func TestSpoiltPartStartsOver(t *testing.T) {
	root, data := t.TempDir(), noise(1)
	s, request, part := cancelHalfWay(t, root, data)
	if err := os.WriteFile(part, make([]byte, size/2), 0o600); err != nil {
		t.Fatal(err)
	}
	expectFile(t, root, request, data)
	s.expect(t, "", secondHalf, "")
}

func TestOneDownloadForAll(t *testing.T) {
	root, data := t.TempDir(), noise(1)
	s := serve(t, whole(data))
	var group sync.WaitGroup
	for range 8 {
		group.Go(func() { expectFile(t, root, Request{URL: s.url, Digest: sum(data)}, data) })
	}
	group.Wait()
	s.expect(t, "")
}

func TestNamesStayInTheirFolder(t *testing.T) {
	for _, name := range []string{"..", "../../x", partialName, "/", strings.Repeat("é", 300)} {
		path, _ := Client{Cache: "/cache"}.Cached(Request{URL: "http://mirror.test/", Name: name})
		base := filepath.Base(path)
		if filepath.Dir(filepath.Dir(path)) != "/cache" || base[0] == '.' || len(base) > 255 {
			t.Errorf("%q goes to %s", name, path)
		}
	}
}

func TestBytes(t *testing.T) {
	s := serve(t, whole([]byte("list")))
	if data, err := new(Client).Bytes(t.Context(), s.url, 4); err != nil || string(data) != "list" {
		t.Errorf("got %q, %v", data, err)
	}
	if _, err := new(Client).Bytes(t.Context(), s.url, 3); !errdefs.Is(err, api.CodeLimitExceeded) {
		t.Errorf("past the limit: %v", err)
	}
	if _, err := new(Client).Bytes(t.Context(), "file:///list", 4); !errdefs.Is(err, api.CodeInvalidArgument) {
		t.Errorf("not HTTP: %v", err)
	}
}

func TestTLS(t *testing.T) {
	data := noise(1)
	secure := httptest.NewTLSServer(http.RedirectHandler(serve(t, whole(data)).url, http.StatusFound))
	defer secure.Close()
	if _, err := new(Client).Bytes(t.Context(), secure.URL, size); !errdefs.Is(err, api.CodeDenied) {
		t.Errorf("an unknown authority gave %v", err)
	}

	standard := http.DefaultTransport
	defer func() { http.DefaultTransport = standard }()
	http.DefaultTransport = secure.Client().Transport
	_, err := new(Client).Bytes(t.Context(), secure.URL, size)
	if !errdefs.Is(err, api.CodeDenied) || !strings.Contains(err.Error(), "plain HTTP") {
		t.Errorf("a redirect out of TLS gave %v", err)
	}
	expectFile(t, t.TempDir(), Request{URL: secure.URL, Digest: sum(data)}, data)
}
