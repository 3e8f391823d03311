package systems

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/download"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

func load(t *testing.T, own string) (Catalog, error) {
	home := t.TempDir()
	if err := os.WriteFile(store.Home{Dir: home}.SystemsFile(), []byte(own), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(store.Home{Dir: home})
}

func TestBuiltinCatalog(t *testing.T) {
	catalog, err := Load(store.Home{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	manual, err := os.ReadFile("../../../../docs/systems.md")
	if err != nil {
		t.Fatal(err)
	}
	for _, system := range catalog {
		if !strings.Contains(string(manual), "`"+system.ID+"`") {
			t.Errorf("docs/systems.md lacks %s", system.ID)
		}
		if strings.HasPrefix(system.ID, "freebsd-15") && system.MacWarning == "" {
			t.Errorf("%s does not say that it may not boot on a Mac", system.ID)
		}
		for _, arch := range system.Arches() {
			source, _ := system.Source(arch)
			if address := source.Sums + source.URL; address != Latest && !strings.HasPrefix(address, "https://") {
				t.Errorf("nothing vouches for %s", address)
			}
			if strings.Contains(source.Sums, "download.fedoraproject.org") {
				t.Errorf("any volunteer's mirror may answer for %s", source.Sums)
			}
		}
	}
	for id, want := range map[string]string{"ubuntu": "ubuntu-24.04", "debain-13": "debian-13"} {
		_, err := catalog.Find(id)
		if !errdefs.Is(err, api.CodeNotFound) || !strings.Contains(errdefs.From(err).Hint, want) {
			t.Errorf("%s: %v does not suggest %s", id, err, want)
		}
	}
	if mac, _ := catalog.Find("macOS"); !slices.Equal(mac.Arches(), []api.Arch{api.ARM64}) {
		t.Errorf("macOS is %+v", mac)
	}
}

const entry = "[[system]]\nid = 'debian-13'\nos = 'linux'\nkind = 'iso'\n" +
	"amd64.sums = 'https://own.test/SUMS'\namd64.file = '*.iso'\n"

func TestOwnCatalog(t *testing.T) {
	catalog, err := load(t, string(textfile.UTF16BE.Encode([]byte(strings.ReplaceAll(entry, "\n", " \r\n")))))
	if err != nil {
		t.Fatal(err)
	}
	system, _ := catalog.Find("debian-13")
	if _, err := system.Source(api.ARM64); system.Kind != ISO || !errdefs.Is(err, api.CodeUnsupported) {
		t.Errorf("the entry was not replaced: %+v, %v", system, err)
	}
	for text, says := range map[string]string{
		entry + entry:         "twice",
		entry + "names = 'x'": `line 7: unknown key "names"; did you mean name?`,
		entry + "name = ":     "line 7",
		entry + "arm64.url = 'https://own.test/a'":    "arm64 needs",
		entry + "arm64.url = 'latest'":                "arm64 needs",
		"format = 2\nnew = 1":                         "newer Mirage",
		strings.Replace(entry, "'iso'", "'ipsw'", 1):  "kind must be",
		strings.Replace(entry, "*.iso", "[", 1):       "amd64 needs",
		strings.Replace(entry, "debian-13", "a/b", 1): "id must be",
	} {
		if _, err := load(t, text); !errdefs.Is(err, api.CodeInvalidArgument) || !strings.Contains(err.Error(), says) {
			t.Errorf("%q: got %v, want %q", text, err, says)
		}
	}
}

func TestListFormats(t *testing.T) {
	sum, long := strings.Repeat("ab", 32), strings.Repeat("CD", 64)
	for list, want := range map[string]string{
		sum + "  a.img\n" + long + "  a.img.json": sum,
		"\uFEFF" + long + " *a.img \r\n":          long,
		sum + "  ./a.img":                         sum,
		long + "\n":                               long,
		"MD5 (a.img) = " + sum[:32]:               "",
		sum[:40] + "  a.img":                      "",
		"<html>not found</html>":                  "",
		"-----BEGIN PGP SIGNED MESSAGE-----\nHash: SHA256\n\n" +
			"# a.img: 3 bytes\nSHA256 (a.img) = " + sum + "\n-----BEGIN PGP SIGNATURE-----\n": sum,
	} {
		request, err := Source{Sums: "https://own.test/v1/a.img.sha?x", File: "a.img"}.resolve(list)
		if string(request.Digest) != want || (want == "") != errdefs.Is(err, api.CodeNotFound) ||
			(err == nil && request.URL != "https://own.test/v1/a.img") {
			t.Errorf("%q: got %+v, %v", list, request, err)
		}
	}
}

func TestNewestFileWins(t *testing.T) {
	name := func(point int) string {
		return strings.Replace(fmt.Sprintf("os-26.04.%d-server.iso", point), ".0-", "-", 1)
	}
	rapid.Check(t, func(t *rapid.T) {
		points, list := rapid.SliceOfN(rapid.IntRange(0, 20), 1, 8).Draw(t, "points"), ""
		for _, point := range points {
			list += fmt.Sprintf("%064d *%s\n%064d *os-99-desktop.iso\n", point, name(point), 0)
		}
		request, err := Source{Sums: "https://own.test/SUMS", File: "os-*-server.iso"}.resolve(list)
		if err != nil || path.Base(request.URL) != name(slices.Max(points)) {
			t.Fatalf("got %+v, %v", request, err)
		}
	})
}

func TestFetchFollowsThePublisher(t *testing.T) {
	site, root := t.TempDir(), t.TempDir()
	server := httptest.NewServer(http.FileServer(http.Dir(site)))
	defer server.Close()
	publish := func(content, listed string) {
		list := fmt.Appendf(nil, "%x  os.img\n", sha256.Sum256([]byte(listed)))
		if os.WriteFile(site+"/os.img", []byte(content), 0o600) != nil ||
			os.WriteFile(site+"/SUMS", list, 0o600) != nil {
			t.Fatal("cannot publish")
		}
	}
	source := Source{Sums: server.URL + "/SUMS", File: "os.img"}
	expect := func(want string, stale bool) {
		t.Helper()
		file, err := source.Fetch(t.Context(), download.Client{Cache: root})
		if got, _ := os.ReadFile(file.Path); string(got) != want || (file.Notice != "") != stale {
			t.Errorf("got %q, %+v, %v; want %q", got, file, err, want)
		}
	}
	for _, content := range []string{"first", "second"} {
		publish(content, content)
		size, err := source.Measure(t.Context(), download.Client{Cache: root})
		if err != nil || size.Missing != int64(len(content)) {
			t.Errorf("%q measures %+v, %v", content, size, err)
		}
		expect(content, false)
	}
	publish("changed", "third")
	if _, err := source.Fetch(t.Context(), download.Client{Cache: root}); !errdefs.Is(err, api.CodeCorrupt) {
		t.Errorf("a file that differs from its checksum gave %v", err)
	}
	server.Close()
	expect("second", true)
}

func FuzzResolve(f *testing.F) {
	f.Add(fmt.Sprintf("%064d  a\nSHA256 (..) = %064d\n%064d  b:c?d", 0, 0, 0))
	f.Fuzz(func(t *testing.T, list string) {
		request, err := Source{Sums: "https://own.test/v1/SUMS", File: "*"}.resolve(list)
		if err == nil && (!strings.HasPrefix(request.URL, "https://own.test/v1/") || !request.Digest.Valid()) {
			t.Fatalf("got %+v", request)
		}
	})
}
