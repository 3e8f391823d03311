package debian_test

import (
	"archive/tar"
	"bytes"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/debian"
	"github.com/mirage/mirage/pkg/internal/image/debian/debiantest"
)

var helloFiles = map[string]string{"usr/bin/hello": "new", "etc/hello.conf": ""}

func helloMirror(t *testing.T) *debiantest.Mirror {
	return debiantest.New(t, api.ARM64,
		debiantest.Package{Name: "hello", Version: "1.9", Files: map[string]string{"usr/bin/hello": "old"}},
		debiantest.Package{Name: "hello", Version: "1.10", Files: helloFiles},
		debiantest.Package{Name: "hello", Version: "1.10~rc1"},
		debiantest.Package{Name: "hello-world", Version: "9"},
	)
}

func unpack(t *testing.T, archive debian.Archive, arch api.Arch, name string) (map[string]string, error) {
	index, err := archive.Open(t.Context(), arch)
	if err != nil {
		return nil, err
	}
	pkg, err := index.Find(t.Context(), name)
	if err != nil {
		return nil, err
	}
	files := map[string]string{}
	return files, index.Unpack(t.Context(), pkg, func(header *tar.Header, content io.Reader) error {
		data, err := io.ReadAll(content)
		files[header.Name] = string(data)
		return err
	})
}

func TestMirrorGivesTheNewestVersion(t *testing.T) {
	for name, prepare := range map[string]func(*testing.T, *debiantest.Mirror){
		"as published": func(*testing.T, *debiantest.Mirror) {},
		"without xz":   func(t *testing.T, _ *debiantest.Mirror) { t.Setenv("PATH", "") },
		"by host name": func(_ *testing.T, m *debiantest.Mirror) {
			m.Archive.Mirror = strings.TrimSuffix(strings.TrimPrefix(m.Archive.Mirror, "http://"), "/debian/")
		},
		"signed by an unknown key too": func(t *testing.T, m *debiantest.Mirror) {
			publish(m, debiantest.Sign(t, m.Release, debiantest.NewKey(t), m.Key))
		},
		"with text outside the signature": func(t *testing.T, m *debiantest.Mirror) {
			publish(m, append([]byte("Codename: other\n"), debiantest.Sign(t, m.Release, m.Key)...))
		},
		"with a binary keyring": func(t *testing.T, m *debiantest.Mirror) {
			var key bytes.Buffer
			if m.Key.Serialize(&key) != nil || os.WriteFile(m.Archive.Keyring, key.Bytes(), 0o600) != nil {
				t.Fatal("cannot write the keyring")
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			mirror := helloMirror(t)
			prepare(t, mirror)
			files, err := unpack(t, mirror.Archive, api.ARM64, "hello")
			if err != nil || !maps.Equal(files, helloFiles) {
				t.Fatalf("got %q, %v", files, err)
			}
			if left, _ := filepath.Glob(mirror.Archive.Cache + "/*/*.deb"); left != nil {
				t.Errorf("still cached: %v", left)
			}
		})
	}
}

func publish(m *debiantest.Mirror, inRelease []byte) {
	m.Edit(debiantest.InRelease, func([]byte) []byte { return inRelease })
}

func TestMirrorRefusals(t *testing.T) {
	flip := func(data []byte) []byte {
		data[len(data)/2] ^= 1
		return data
	}
	for name, test := range map[string]struct {
		spoil func(*testing.T, *debiantest.Mirror)
		code  api.Code
		says  string
	}{
		"not Debian's key": {
			func(_ *testing.T, m *debiantest.Mirror) { m.Archive.Keyring = "" },
			api.CodeCorrupt, "no valid signature",
		},
		"another key": {func(t *testing.T, m *debiantest.Mirror) {
			publish(m, debiantest.Sign(t, m.Release, debiantest.NewKey(t)))
		}, api.CodeCorrupt, "no valid signature"},
		"unsigned": {
			func(_ *testing.T, m *debiantest.Mirror) { publish(m, []byte(m.Release)) },
			api.CodeCorrupt, "not a signed file",
		},
		"edited after signing": {func(_ *testing.T, m *debiantest.Mirror) {
			m.Edit(debiantest.InRelease, func(data []byte) []byte {
				return bytes.Replace(data, []byte("yes"), []byte("no"), 1)
			})
		}, api.CodeCorrupt, "no valid signature"},
		"expired": {func(t *testing.T, m *debiantest.Mirror) {
			expired := time.Now().Add(-time.Minute).UTC().Format(time.RFC1123)
			publish(m, debiantest.Sign(t, "Valid-Until: "+expired+"\nCodename: "+debian.Suite+"\n", m.Key))
		}, api.CodeCorrupt, "expired"},
		"another release": {func(t *testing.T, m *debiantest.Mirror) {
			publish(m, debiantest.Sign(t, strings.Replace(m.Release, debian.Suite, "buster", 1), m.Key))
		}, api.CodeCorrupt, "buster"},
		"another architecture": {func(t *testing.T, m *debiantest.Mirror) {
			publish(m, debiantest.Sign(t, strings.Replace(m.Release, "arm64", "s390x", 1), m.Key))
		}, api.CodeNotFound, "no packages for arm64"},
		"changed list": {
			func(_ *testing.T, m *debiantest.Mirror) { m.Edit("by-hash", flip) },
			api.CodeCorrupt, "checksum",
		},
		"changed package": {
			func(_ *testing.T, m *debiantest.Mirror) { m.Edit(".deb", flip) },
			api.CodeCorrupt, "checksum",
		},
		"no archive": {
			func(_ *testing.T, m *debiantest.Mirror) { m.Archive.Mirror += "nothing" },
			api.CodeNotFound, "404",
		},
		"no keyring": {
			func(_ *testing.T, m *debiantest.Mirror) { m.Archive.Keyring += "x" },
			api.CodeInvalidArgument, "keyring",
		},
	} {
		t.Run(name, func(t *testing.T) {
			mirror := helloMirror(t)
			test.spoil(t, mirror)
			files, err := unpack(t, mirror.Archive, api.ARM64, "hello")
			if !errdefs.Is(err, test.code) || !strings.Contains(err.Error(), test.says) || len(files) > 0 {
				t.Fatalf("got %q and %v; want no files, and %s about %q", files, err, test.code, test.says)
			}
		})
	}
}

func TestMissingPackage(t *testing.T) {
	if _, err := unpack(t, helloMirror(t).Archive, api.ARM64, "hell"); !errdefs.Is(err, api.CodeNotFound) {
		t.Fatalf("got %v", err)
	}
}
