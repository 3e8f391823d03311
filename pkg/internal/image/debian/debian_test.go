package debian

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func TestAptFetchesAnotherArchitecture(t *testing.T) {
	archive := Archive{Cache: filepath.Join(t.TempDir(), `a "cache", with spaces`)}
	if len(archive.aptSources(t.Context())) == 0 {
		t.Fatal("this test needs a Debian host")
	}
	index, err := archive.Open(t.Context(), api.ARM64)
	if err != nil {
		t.Fatal(err)
	}
	pkg, err := index.Find(t.Context(), "busybox-static")
	if err != nil {
		t.Fatal(err)
	}
	var program []byte
	err = index.Unpack(t.Context(), pkg, func(header *tar.Header, content io.Reader) (err error) {
		if strings.HasSuffix(header.Name, "bin/busybox") {
			program, err = io.ReadAll(content)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	if file, err := elf.NewFile(bytes.NewReader(program)); err != nil || file.Machine != elf.EM_AARCH64 {
		t.Errorf("busybox is not for arm64: %v", err)
	}
	if _, err := index.Find(t.Context(), "busybox-stati."); !errdefs.Is(err, api.CodeNotFound) {
		t.Errorf("a name that is not in the archive gave %v", err)
	}

	t.Run("our keys accept what Debian signed", func(t *testing.T) {
		keyring, err := loadKeyring("")
		if err != nil {
			t.Fatal(err)
		}
		lists, _ := os.ReadDir(index.repository.(*aptRepository).folder.Path("lists"))
		accepted := slices.ContainsFunc(lists, func(entry fs.DirEntry) bool {
			if !strings.HasSuffix(entry.Name(), "InRelease") {
				return false
			}
			signed, _ := os.ReadFile(index.repository.(*aptRepository).folder.Path("lists/" + entry.Name()))
			block, _ := clearsign.Decode(signed)
			return block != nil && checkSignatures(block, keyring, time.Now()) == nil
		})
		if !accepted {
			t.Errorf("none of %v", lists)
		}
	})
}

func TestKeysAreDebians(t *testing.T) {
	names, _ := fs.Glob(debianKeys, "keys/*")
	for _, name := range names {
		ours, _ := debianKeys.ReadFile(name)
		theirs, err := loadKeyring(filepath.Join(filepath.Dir(hostKeyring), path.Base(name)))
		if err != nil {
			t.Fatal(err)
		}
		var primary bytes.Buffer
		if err := theirs[0].PrimaryKey.Serialize(&primary); err != nil || !bytes.Contains(ours, primary.Bytes()[3:]) {
			t.Errorf("%s is not the key that the host has under that name", name)
		}
	}
	if !slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, Suite) }) {
		t.Errorf("none of %v is for %s", names, Suite)
	}
}

func TestOnlyTheHostsReleaseIsASource(t *testing.T) {
	sources := releaseSources(`http://a.test/debian/ trixie
http://a.test/debian/ trixie
http://a.test/security/ trixie-security
http://a.test/debian/ trixie-backports
http://a.test/debian/ sid
https://vendor.test/ nodistro
`, "", "trixie")
	if len(sources) != 2 || !strings.HasSuffix(sources[1], "] http://a.test/security/ trixie-security main\n") {
		t.Errorf("got %q", sources)
	}
	for osRelease, want := range map[string]string{
		"VERSION_CODENAME=trixie\nID=debian\n":                "trixie",
		"VERSION_CODENAME=noble\nID=ubuntu\nID_LIKE=debian\n": "",
		"": "",
	} {
		if got := debianCodename(osRelease); got != want {
			t.Errorf("%q: got %q, want %q", osRelease, got, want)
		}
	}
}

// TestOtherVendorsAreNoSource asks the real apt about made-up sources and lists.
func TestOtherVendorsAreNoSource(t *testing.T) {
	osRelease, err := os.ReadFile("/etc/os-release")
	if err != nil {
		t.Fatal(err)
	}
	codename := debianCodename(string(osRelease))
	for name, c := range map[string]struct {
		suite    string
		hasLists bool
	}{
		"by codename":              {codename, true},
		"as stable":                {"stable", true},
		"with apt's lists cleared": {codename, false},
	} {
		t.Run(name, func(t *testing.T) {
			sources := []madeUpSource{{"mirror.test", c.suite, "Debian"}, {"browser.test", "stable", "Google LLC"}}
			if c.hasLists {
				sources = append(sources, madeUpSource{"vpn.test", codename, ""})
			}
			configureApt(t, sources, c.hasLists)
			got := Archive{}.aptSources(t.Context())
			if len(got) != 1 || !strings.Contains(got[0], "mirror.test") {
				t.Errorf("got %q, want only mirror.test", got)
			}
		})
	}
}

type madeUpSource struct{ host, suite, origin string }

// configureApt has apt see only these sources until the test ends. Nothing is fetched from them.
func configureApt(t *testing.T, sources []madeUpSource, withLists bool) {
	dir := t.TempDir()
	files := map[string]string{"status": ""}
	files["apt.conf"] = fmt.Sprintf(`Dir::Etc::sourcelist "%[1]s/sources.list"; Dir::Etc::sourceparts "-";
		Dir::State::lists "%[1]s"; Dir::State::status "%[1]s/status"; Dir::Cache "%[1]s";`, dir)
	for _, source := range sources {
		files["sources.list"] += fmt.Sprintf("deb [trusted=yes] http://%s/apt %s main\n", source.host, source.suite)
		if !withLists {
			continue
		}
		prefix := fmt.Sprintf("%s_apt_dists_%s_", source.host, source.suite)
		files[prefix+"main_binary-"+string(vm.HostArch)+"_Packages"] = ""
		files[prefix+"Release"] = "Suite: " + source.suite + "\n"
		if source.origin != "" {
			files[prefix+"Release"] += "Origin: " + source.origin + "\n"
		}
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("APT_CONFIG", filepath.Join(dir, "apt.conf"))
}

func TestNewestIgnoresOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		numbers := rapid.SliceOfN(rapid.IntRange(0, 300), 1, 20).Draw(t, "versions")
		var list bytes.Buffer
		for _, number := range numbers {
			fmt.Fprintf(&list, "Package: b\nVersion: 999\n\n"+
				"Version: 6.1.%d-1\npackage: a\nDepends: x (= 1),\n y | z\n"+
				"Filename: a.deb\nSize: 1\nSHA256: %064d\n\n\n", number, 0)
		}
		pkg, err := findNewest(&list, "a")
		want := fmt.Sprintf("6.1.%d-1", slices.Max(numbers))
		if err != nil || pkg.Version != want || !slices.Equal(pkg.Depends, []string{"x", "y"}) {
			t.Fatalf("got %+v, %v", pkg, err)
		}
	})
}

func FuzzPackageList(f *testing.F) {
	f.Add(fmt.Sprintf("Package: a\nVersion: 1\nFilename: a.deb\nSize: 1\nSHA256: %064d\n", 0) +
		"Depends: b:any (>= 1) [arm64] <!stage1>, c | ${d}\n")
	f.Add(fmt.Sprintf("Package: a\nVersion: 1\nFilename: pool/a.deb\nSize: 1\nSHA256: %064d\n", 0))
	f.Add(fmt.Sprintf("Package: a\nVersion: 1\nFilename: ../a.deb\nSize: 1\nSHA256: %064d\n", 0))
	f.Fuzz(func(t *testing.T, list string) {
		pkg, _ := findNewest(strings.NewReader(list), "a")
		if pkg.Name != "" && (!pkg.digest.Valid() || !filepath.IsLocal(pkg.filename)) {
			t.Fatalf("accepted %+v", pkg)
		}
	})
}

func FuzzDeb(f *testing.F) {
	f.Add(fmt.Appendf(nil, "!<arch>\n%-48s%-10d`\n%s", "data.tar", 1024, make([]byte, 1024)))
	f.Add(fmt.Appendf(nil, "!<arch>\n%-48s%-10d`\n", "control.tar", -60))
	f.Fuzz(func(t *testing.T, deb []byte) {
		data, err := dataMember(bytes.NewReader(deb))
		if err != nil {
			return
		}
		_ = visitData(t.Context(), data, func(header *tar.Header, _ io.Reader) error {
			if header.Name != "" && !filepath.IsLocal(header.Name) {
				t.Fatalf("visited %q", header.Name)
			}
			return nil
		})
	})
}
