package rig

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"path"
	"path/filepath"
	"strings"
	"testing"
)

// MacRelease is the Debian release whose kernel and busybox a Mac gets.
const MacRelease = "trixie"

// UseMacMirror has the home fetch its arm64 kernel and busybox as a Mac does: from a
// mirror, checked against Debian's own signature. The mirror is a mock on loopback.
// It replaces the home's config.toml.
func (h *Home) UseMacMirror() {
	h.t.Helper()
	server := httptest.NewServer(mirrorOf(macPackages(h.t)))
	h.t.Cleanup(server.Close)
	// Mirage's cache has a folder for each mirror's address. Reaching the mock as a proxy
	// keeps that address the same whatever its port, so the kernel is unpacked only once.
	h.Env = append(h.Env, "HTTP_PROXY="+server.URL, "NO_PROXY=", "no_proxy=")
	h.Configure(`mirror = "http://mirror.test/debian"` + "\n")
}

// mirrorOf serves the files that fetchForMacs has left in dir.
func mirrorOf(dir string) http.HandlerFunc {
	return func(w http.ResponseWriter, request *http.Request) {
		var pattern string
		wanted := request.URL.Path
		switch {
		case wanted == "/debian/dists/"+MacRelease+"/InRelease":
			pattern = "InRelease"
		case strings.HasPrefix(wanted, "/debian/dists/"+MacRelease+"/main/binary-arm64/"):
			pattern = "Packages.xz"
		default:
			// apt spells a version in a file's name differently from the pool.
			name, _, _ := strings.Cut(path.Base(wanted), "_")
			pattern = name + "_*.deb"
		}
		files, _ := filepath.Glob(filepath.Join(dir, pattern))
		if len(files) != 1 {
			http.NotFound(w, request)
			return
		}
		http.ServeFile(w, request, files[0])
	}
}

// fetchForMacs has apt, with a state of its own, download into the folder $1.
const fetchForMacs = `
mkdir -p "$1/apt/lists/partial" "$1/apt/empty"
cd "$1"
cat >apt/sources.list
: >apt/status
cat >apt/options <<EOF
APT::Architecture "arm64";
#clear APT::Architectures;
APT::Architectures "arm64";
APT::Default-Release "";
Dir::Etc::sourcelist "$1/apt/sources.list";
Dir::Etc::sourceparts "$1/apt/empty";
Dir::State::lists "$1/apt/lists";
Dir::State::status "$1/apt/status";
Dir::Cache "$1/apt";
Dir::Cache::pkgcache "pkgcache.bin";
Acquire::Languages "none";
Acquire::GzipIndexes "true";
Acquire::IndexTargets::deb::Packages::KeepCompressedAs "xz";
#clear Acquire::CompressionTypes::Order;
Acquire::CompressionTypes::Order "xz";
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
EOF
apt-get -c apt/options update --error-on=any
kernel=$(apt-cache -c apt/options depends linux-image-arm64 | sed -n 's/.*Depends: \(linux-image-\)/\1/p')
apt-get -c apt/options download "$kernel" busybox-static
mv apt/lists/*_InRelease InRelease
mv apt/lists/*_Packages.xz Packages.xz
rm -r apt
`

// macPackages returns a folder with the signed index of MacRelease for arm64, and
// the packages that Mirage takes from it.
func macPackages(t testing.TB) string {
	t.Helper()
	host := hostRelease(t)
	return CachedFixture(t, "mirror-"+MacRelease+"-arm64", func(ctx context.Context, dir string) error {
		sources, err := aptSources(ctx, host, MacRelease)
		if err != nil {
			return err
		}
		cmd := exec.CommandContext(ctx, "sh", "-ec", fetchForMacs, "sh", dir)
		cmd.Stdin = strings.NewReader(sources)
		output, err := cmd.CombinedOutput()
		if err != nil {
			return fmt.Errorf("%w\n%s", err, output)
		}
		return nil
	})
}
