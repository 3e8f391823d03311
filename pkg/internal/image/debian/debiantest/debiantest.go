// Package debiantest serves a signed Debian archive on loopback, for tests.
package debiantest

import (
	"archive/tar"
	"bytes"
	"cmp"
	"crypto/sha256"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/armor"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ProtonMail/go-crypto/openpgp/packet"
	"github.com/ulikunitz/xz"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/image/debian"
)

// Package is a package to publish. Its Version is 1 unless stated.
type Package struct {
	Name, Version, Depends string
	// Files holds contents by path.
	Files map[string]string
}

// InRelease is the path of the signed file.
const InRelease = "dists/" + debian.Suite + "/InRelease"

// Mirror is a running archive.
type Mirror struct {
	// Archive trusts the mirror, and has an empty cache.
	Archive debian.Archive
	// Release is the text that InRelease first holds.
	Release string
	Key     *openpgp.Entity

	mu       sync.Mutex
	files    map[string][]byte
	requests []string
}

// New publishes the packages until the test ends.
func New(t testing.TB, arch api.Arch, packages ...Package) *Mirror {
	t.Helper()
	m := &Mirror{Key: NewKey(t), files: map[string][]byte{}}
	var list []byte
	for _, pkg := range packages {
		list = append(list, m.addPackage(t, pkg)...)
	}
	m.addRelease(t, arch, XZ(t, list))

	server := httptest.NewServer(http.HandlerFunc(m.serve))
	t.Cleanup(server.Close)
	dir := t.TempDir()
	m.Archive = debian.Archive{
		Cache:   filepath.Join(dir, "cache"),
		Mirror:  server.URL + "/debian/",
		Keyring: filepath.Join(dir, "keyring.asc"),
	}
	writeKeyring(t, m.Archive.Keyring, m.Key)
	return m
}

// addPackage publishes a package's file, and returns its record for the list of packages.
func (m *Mirror) addPackage(t testing.TB, pkg Package) string {
	t.Helper()
	const record = `Package: %s
Version: %s
Depends: %s
Description: a test
 Package: not a field
Filename: %s
Size: %d
SHA256: %x

`
	version := cmp.Or(pkg.Version, "1")
	name := fmt.Sprintf("pool/%s_%s.deb", pkg.Name, version)
	deb := Deb(t, pkg.Files)
	m.files[name] = deb
	return fmt.Sprintf(record, pkg.Name, version, pkg.Depends, name, len(deb), sha256.Sum256(deb))
}

// addRelease publishes the compressed list of packages, and the InRelease that names it.
func (m *Mirror) addRelease(t testing.TB, arch api.Arch, list []byte) {
	t.Helper()
	const release = `Codename: %s
Valid-Until: %s
Acquire-By-Hash: yes
SHA256:
 %x %d main/binary-%s/Packages.xz
`
	sum := sha256.Sum256(list)
	m.files[fmt.Sprintf("dists/%s/main/binary-%s/by-hash/SHA256/%x", debian.Suite, arch, sum)] = list
	validUntil := time.Now().Add(time.Hour).UTC().Format(time.RFC1123)
	m.Release = fmt.Sprintf(release, debian.Suite, validUntil, sum, len(list), arch)
	m.files[InRelease] = Sign(t, m.Release, m.Key)
}

func writeKeyring(t testing.TB, path string, key *openpgp.Entity) {
	t.Helper()
	var keyring bytes.Buffer
	armored, err := armor.Encode(&keyring, openpgp.PublicKeyType, nil)
	must(t, err)
	must(t, key.Serialize(armored))
	must(t, armored.Close())
	must(t, os.WriteFile(path, keyring.Bytes(), 0o600))
}

func (m *Mirror) serve(w http.ResponseWriter, r *http.Request) {
	name := strings.TrimPrefix(r.URL.Path, "/debian/")
	m.mu.Lock()
	data, ok := m.files[name]
	m.requests = append(m.requests, name)
	m.mu.Unlock()
	if !ok {
		http.NotFound(w, r)
		return
	}
	http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(data))
}

// Edit replaces each file whose path contains part.
func (m *Mirror) Edit(part string, edit func([]byte) []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for name, data := range m.files {
		if strings.Contains(name, part) {
			m.files[name] = edit(slices.Clone(data))
		}
	}
}

// Requests counts the requests so far whose path contains part.
func (m *Mirror) Requests(part string) (count int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, name := range m.requests {
		if strings.Contains(name, part) {
			count++
		}
	}
	return count
}

// NewKey makes a signing key.
func NewKey(t testing.TB) *openpgp.Entity {
	t.Helper()
	config := &packet.Config{Algorithm: packet.PubKeyAlgoEdDSA}
	key, err := openpgp.NewEntity("Test archive", "", "archive@example.test", config)
	must(t, err)
	return key
}

// Sign returns text in the form of an InRelease, signed by each key in turn.
func Sign(t testing.TB, text string, keys ...*openpgp.Entity) []byte {
	t.Helper()
	var private []*packet.PrivateKey
	for _, key := range keys {
		private = append(private, key.PrivateKey)
	}
	var signed bytes.Buffer
	w, err := clearsign.EncodeMulti(&signed, private, nil)
	must(t, err)
	_, err = w.Write([]byte(text))
	must(t, err)
	must(t, w.Close())
	return signed.Bytes()
}

// Deb packs the files as dpkg-deb does.
func Deb(t testing.TB, files map[string]string) []byte {
	t.Helper()
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, name := range slices.Sorted(maps.Keys(files)) {
		header := &tar.Header{Name: "./" + name, Mode: 0o644, Size: int64(len(files[name]))}
		must(t, w.WriteHeader(header))
		_, err := w.Write([]byte(files[name]))
		must(t, err)
	}
	must(t, w.Close())

	deb := []byte("!<arch>\n")
	member := func(name string, content []byte) {
		// The header has the name, time, owner, group, mode and size.
		deb = fmt.Appendf(deb, "%-16s%-12d%-6d%-6d%-8o%-10d`\n", name, 0, 0, 0, 0o644, len(content))
		deb = append(deb, content...)
		if len(content)%2 == 1 {
			deb = append(deb, '\n') // Members begin at even offsets.
		}
	}
	member("debian-binary", []byte("2.0\n"))
	member("control.tar", []byte("odd"))
	member("data.tar.xz", XZ(t, data.Bytes()))
	return deb
}

// XZ compresses data.
func XZ(t testing.TB, data []byte) []byte {
	t.Helper()
	var packed bytes.Buffer
	w, err := xz.WriterConfig{DictCap: 64 << 10}.NewWriter(&packed)
	must(t, err)
	_, err = w.Write(data)
	must(t, err)
	must(t, w.Close())
	return packed.Bytes()
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
