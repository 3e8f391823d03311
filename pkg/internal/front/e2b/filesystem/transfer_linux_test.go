package filesystem

import (
	"compress/gzip"
	"fmt"
	"io"
	"math/rand/v2"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func (c client) get(path string, headers ...string) answer {
	c.t.Helper()
	return c.send(http.MethodGet, "/files?path="+url.QueryEscape(path), nil, headers...)
}

func (c client) post(path string, body io.Reader, headers ...string) answer {
	c.t.Helper()
	headers = append([]string{"Content-Type", "application/octet-stream"}, headers...)
	return c.send(http.MethodPost, "/files?path="+url.QueryEscape(path), body, headers...)
}

// put uploads a file, and returns the answer.
func (c client) put(path, content string, headers ...string) string {
	c.t.Helper()
	got := c.post(path, strings.NewReader(content), headers...)
	if got.status != http.StatusOK {
		c.t.Fatalf("uploading %s: %s", path, got.body)
	}
	return strings.TrimSpace(got.body)
}

func gzipped(t *testing.T, content string) string {
	var packed strings.Builder
	writer := gzip.NewWriter(&packed)
	_, err := io.WriteString(writer, content)
	rig.Must(t, err)
	rig.Must(t, writer.Close())
	return packed.String()
}

// formOf returns a form with a field and the files, which are paths and contents in turn.
func formOf(t *testing.T, files ...string) (body, contentType string) {
	var form strings.Builder
	writer := multipart.NewWriter(&form)
	rig.Must(t, writer.WriteField("note", "no file"))
	for file := range slices.Chunk(files, 2) {
		part, err := writer.CreateFormFile("file", file[0])
		rig.Must(t, err)
		_, err = io.WriteString(part, file[1])
		rig.Must(t, err)
	}
	rig.Must(t, writer.Close())
	return form.String(), writer.FormDataContentType()
}

func TestAFileComesBackAsItWasSent(t *testing.T) {
	c := newClient(t)
	large := make([]byte, 5<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(large)
	const utf16 = "\xff\xfeh\x00i\x00"
	for _, content := range []string{"", utf16, string(large)} {
		rig.Equal(t, "the answer", c.put("d/a b", content), `[{"name":"a b","path":"/root/d/a b","type":"file"}]`)
		got := c.get("d/a b")
		rig.Equal(t, "the status", got.status, http.StatusOK)
		rig.Equal(t, "the content is the same", got.body == content, true)
	}
	c.put("f", gzipped(t, "packed"), "Content-Encoding", "gzip")
	rig.Equal(t, "the unpacked file", c.sh("cat f"), "packed")
	rig.Contains(t, c.get("/proc/version").body, "Linux")

	form, contentType := formOf(t, "one/1", "first", "/two/2 €", "second")
	rig.Equal(t, "the answer to a form", c.put("", form, "Content-Type", contentType),
		`[{"name":"1","path":"/root/one/1","type":"file"},{"name":"2 €","path":"/two/2 €","type":"file"}]`)
	rig.Equal(t, "the form's files", c.sh("cat one/1 /two/*"), "firstsecond")
}

func TestADownloadIsNeverAPage(t *testing.T) {
	c := newClient(t)
	c.put("a\"\n.html", "<html><script>alert(1)</script>")
	header := c.get("a\"\n.html").header
	rig.Equal(t, "the type", header.Get("Content-Type"), "application/octet-stream")
	rig.Equal(t, "sniffing", header.Get("X-Content-Type-Options"), "nosniff")
	rig.Contains(t, header.Get("Content-Disposition"), "attachment;")
	rig.Contains(t, header.Get("Content-Security-Policy"), "sandbox")
}

func TestADownloadHasTheStatusOfItsOutcome(t *testing.T) {
	c := newClient(t)
	c.put("f", "0123456789")
	for path, want := range map[string]int{"f": 200, "gone": 404, "/etc": 400, "/dev/zero": 400, "": 400} {
		rig.Equal(t, "GET "+path, c.get(path).status, want)
		rig.Equal(t, "HEAD "+path, c.send(http.MethodHead, "/files?path="+path, nil).status, want)
	}
	for wanted, want := range map[string]string{
		"2-4":     "206 bytes 2-4/10 234",
		"7-":      "206 bytes 7-9/10 789",
		"-2":      "206 bytes 8-9/10 89",
		"8-99":    "206 bytes 8-9/10 89",
		"0-1,4-5": "200  0123456789",
		"10-":     "416 bytes */10 {",
	} {
		got := c.get("f", "Range", "bytes="+wanted)
		rig.Contains(t, fmt.Sprintf("%d %s %s", got.status, got.header.Get("Content-Range"), got.body), want)
	}
}

func TestADownloadOfAFileThatIsReplacedMidwayBreaksOff(t *testing.T) {
	c := newClient(t)
	c.sh("truncate -s 1G f")
	response := c.open(http.MethodGet, "/files?path=f", nil)
	defer response.Body.Close()
	c.sh("truncate -s 1G g && mv g f")
	_, err := io.Copy(io.Discard, response.Body)
	rig.Equal(t, "the error", err, io.ErrUnexpectedEOF)
}

func TestABadUploadChangesNothing(t *testing.T) {
	c := newClient(t)
	c.put("f", "old")
	long := strings.Repeat("new", 100_000)
	packed := gzipped(t, long)
	form, formType := formOf(t, "f", long)
	for name, bad := range map[string]struct {
		path, body string
		headers    []string
	}{
		"gzip without its end":   {"f", packed[:len(packed)-4], []string{"Content-Encoding", "gzip"}},
		"no gzip":                {"f", long, []string{"Content-Encoding", "gzip"}},
		"another encoding":       {"f", long, []string{"Content-Encoding", "br"}},
		"another type":           {"f", long, []string{"Content-Type", "text/plain"}},
		"a form without its end": {"", form[:len(form)-100], []string{"Content-Type", formType}},
		"no path":                {"", "new", nil},
		"a folder":               {"/etc", "new", nil},
		"metadata beyond ASCII":  {"f", "new", []string{"X-Metadata-A", "é"}},
		"too much metadata":      {"f", "new", []string{"X-Metadata-A", long[:maxMetadataBytes]}},
	} {
		got := c.post(bad.path, strings.NewReader(bad.body), bad.headers...)
		rig.Equal(t, name, got.status, http.StatusBadRequest)
		rig.Equal(t, name, c.sh("cat f"), "old")
	}
	rig.Eventually(t, "no temporary file is left", func() bool { return c.sh("ls -A") == "f" })

	// A signature is for one path.
	form, formType = formOf(t, "a", "first", "b", "second")
	rig.Equal(t, "two files", c.post("g", strings.NewReader(form), "Content-Type", formType).status, 400)
	rig.Equal(t, "the files", c.sh("echo *"), "f g")
}

func TestAnUploadReplacesTheMetadata(t *testing.T) {
	c := newClient(t)
	metadata := func() string { return fmt.Sprint(call[entryReply](c, "Stat", `{"path": "d/f"}`).Entry.Metadata) }
	rig.Contains(t, c.put("d/f", "", "X-Metadata-Author", "a=b", "X-Metadata-Empty", ""),
		`"metadata":{"author":"a=b","empty":""}`)
	rig.Equal(t, "the first", metadata(), "map[author:a=b empty:]")
	c.put("d/f", "", "X-Metadata-Tag", "x")
	listed := call[listReply](c, "ListDir", `{"path": "d"}`).Entries[0]
	rig.Equal(t, "the second", fmt.Sprint(listed.Metadata), "map[tag:x]")
	c.put("d/f", "")
	rig.Equal(t, "none", metadata(), "map[]")
}
