package rest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

func TestTransfers(t *testing.T) {
	s := serve(t, nil, "", "sandbox").as("sandbox")
	s.startVM()
	get := func(s served, query string, status int, texts ...string) answer {
		s.Helper()
		return s.expect(s.request(http.MethodGet, "/v1/vms/dev/"+query, nil), status, texts...)
	}
	put := func(s served, query, content string, status int, texts ...string) {
		s.Helper()
		s.expect(s.request(http.MethodPut, "/v1/vms/dev/"+query, strings.NewReader(content)), status, texts...)
	}
	t.Run("bytes come back as they went", func(t *testing.T) {
		s := s.in(t)
		noise := make([]byte, 5<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		for _, content := range []string{"", "<script>", "\xff\xfea\x00", string(noise)} {
			put(s, "files?path=/a%20b/c.html&mode=600", content, http.StatusOK, `"mode":"600"`)
			got := get(s, "files?path=/a%20b/c.html", http.StatusOK)
			rig.Equal(t, "the content is the same", got.body == content, true)
			rig.Equal(t, "type", got.header.Get("Content-Type"), bytesType)
			rig.Equal(t, "disposition", got.header.Get("Content-Disposition"), "attachment")
			rig.Equal(t, "sniffing", got.header.Get("X-Content-Type-Options"), "nosniff")
		}
		put(s, "files?path=/a%20b/c.html&append", "end", http.StatusOK)
		rig.Equal(t, "the tail", get(s, "files?path=/a%20b/c.html&offset=-3", http.StatusOK).body, "end")
	})
	t.Run("errors come before the first byte", func(t *testing.T) {
		s := s.in(t)
		get(s, "files?path=/missing", http.StatusNotFound, "not_found")
		get(s, "tar?path=/missing", http.StatusNotFound, "not_found")
		get(s, "files", http.StatusBadRequest, "path is required")
		get(s, "files?path=a&path=b", http.StatusBadRequest, "more than once")
		get(s, "files?path=%ff", http.StatusBadRequest, "UTF-8")
		get(s, "files?path=a&name=other", http.StatusBadRequest, "unknown parameter")
		get(s, "files/etc/hosts", http.StatusNotFound, "?path=")
		put(s, "tar?path=/junk", strings.Repeat("junk", 1000), http.StatusBadRequest, "tar archive")
		s.expect(s.request(http.MethodDelete, "/v1/vms/dev/files?path=a", nil), http.StatusMethodNotAllowed)
		s.expect(s.request(http.MethodPut, "/v1/vms/dev/files?path=a", nil, "Content-Encoding", "gzip"),
			http.StatusBadRequest)
		s.expect(s.request(http.MethodPut, "/v1/vms/dev/files?path=a", nil, "Content-Type", "multipart/form-data; boundary=b"),
			http.StatusBadRequest, "a form")
		large := bytes.NewReader(make([]byte, 8<<20))
		s.expect(s.request(http.MethodPut, "/v1/vms/other/files?path=a", large), http.StatusNotFound)
	})
	t.Run("an upload that breaks off replaces nothing", func(t *testing.T) {
		s := s.in(t)
		put(s, "files?path=/kept", "old", http.StatusOK)
		conn := s.dial(http.MethodPut, "/v1/vms/dev/files?path=/kept", "Content-Length: 100", "new")
		rig.Must(t, conn.(interface{ CloseWrite() error }).CloseWrite())
		_, _ = io.Copy(io.Discard, conn) // the server closes it when the call has ended
		rig.Equal(t, "the content", get(s, "files?path=/kept", http.StatusOK).body, "old")
	})
	t.Run("a folder travels as a tar", func(t *testing.T) {
		s := s.in(t)
		put(s, "files?path=/from/kept.txt", "kept", http.StatusOK)
		put(s, "files?path=/from/left.log", "left", http.StatusOK)
		put(s, "tar?path=/to", get(s, "tar?path=/from&exclude=*.log", http.StatusOK).body, http.StatusOK, `"files":1`)
		s.call("vm_exec", `{"name":"dev","command":"find /to -name kept.txt | xargs cat"}`, http.StatusOK, "kept")
	})
}

func TestADownloadThatFailsIsCut(t *testing.T) {
	s := serve(t, func(options *Options) {
		options.Caller = op.CallerFunc(func(_ context.Context, req op.Request) (op.Result, error) {
			_, err := req.Streams.Stdout.Write(make([]byte, 100_000))
			return op.Result{}, errors.Join(err, errors.New("the guest has gone"))
		})
	}, "")
	got, err := s.try(s.request(http.MethodGet, "/v1/vms/dev/files?path=a", nil))
	rig.Equal(t, "the error", err, io.ErrUnexpectedEOF)
	rig.Equal(t, "what is not the file's", strings.Trim(got.body, "\x00"), "")
	s.awaitIdle()
}
