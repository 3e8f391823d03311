package download

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
)

func TestMeasureCountsOnlyWhatIsMissing(t *testing.T) {
	var cut atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch {
		case !cut.Load():
			_, _ = io.WriteString(w, "0123456789")
		case r.Header.Get("Range") == "":
			w.Header().Set("ETag", `"1"`)
			w.Header().Set("Content-Length", "10")
			_, _ = io.WriteString(w, "0123")
		default:
			http.NotFound(w, r)
		}
	}))
	defer server.Close()
	root, request := t.TempDir(), Request{URL: server.URL + "/file"}
	expect := func(want Size) {
		t.Helper()
		if got, err := (Client{Cache: root}).Measure(t.Context(), request); got != want || err != nil {
			t.Errorf("got %+v, %v, want %+v", got, err, want)
		}
	}
	expect(Size{Total: 10, Missing: 10})

	cut.Store(true)
	if _, err := (Client{Cache: root}).File(t.Context(), request); err == nil {
		t.Fatal("a download that was cut short succeeded")
	}
	expect(Size{Total: 10, Missing: 6})

	cut.Store(false)
	if _, err := (Client{Cache: root}).File(t.Context(), request); err != nil {
		t.Fatal(err)
	}
	server.Close()
	expect(Size{Total: 10})
}
