package network

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// publish makes an apt archive with one package, and a git repository.
const publish = `cd "$1"; mkdir -p apt pkg/DEBIAN pkg/usr/share work
	printf 'Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: t <t@a.test>\nDescription: test\n' \
		> pkg/DEBIAN/control
	echo from apt > pkg/usr/share/greeting; dpkg-deb --root-owner-group -Zgzip -b pkg apt/greeting.deb
	{ cat pkg/DEBIAN/control; echo Filename: ./greeting.deb; echo Size: $(stat -c %s apt/greeting.deb)
	  echo SHA256: $(sha256sum < apt/greeting.deb | cut -c-64); } > apt/Packages
	cd work; git init -q; echo from git > README; git add .
	git -c user.name=t -c user.email=t@a.test commit -qm first
	git clone -q --bare . ../public.git; git clone -q --bare . ../private.git`

func TestDebianUnderAnAllowlist(t *testing.T) {
	root := rig.DeveloperRoot(t)
	rig.Isolate(t, func(ns *rig.Namespace) {
		canary := "canary-" + rand.Text()
		questions := serveDNS(t, "127.0.0.1", map[string]string{
			"deb.mirror.test": "203.0.113.1",
			"git.test":        "203.0.113.2",
			"api.test":        "203.0.113.2",
			"cdn.test":        "203.0.113.2",
			"other.test":      "203.0.113.2",
		})
		certificate, trusted := newCertificate(t, "git.test", "other.test")
		// Only the setting makes the guest, and the supervisor for a secret, trust this one.
		resigned, company := newCertificate(t, "api.test", "cdn.test")
		files := t.TempDir()
		ns.Run("sh", "-ec", publish, "sh", files)
		requests := new(journal)
		serveWeb(t, "203.0.113.1", http.FileServer(http.Dir(files+"/apt")))
		serveWeb(t, "203.0.113.2", sites(t, files, canary, requests), certificate, resigned)

		h := rig.New(t)
		h.Env = append(h.Env, "SSL_CERT_FILE="+trusted)
		h.Run("config", "set", "trust_certificates", company)
		h.Run("image", "import", root, "debian")
		h.Run("create", "dev", "--image", "debian", "--cpus", "1", "--memory", "512M", "--start",
			"--net", "allowlist", "--allow", "*.mirror.test:80", "--allow", "git.test:443",
			"--allow", "api.test", "--allow", "cdn.test")
		pem, err := os.ReadFile(trusted)
		rig.Must(t, err)
		h.Sh("dev", "echo '"+string(pem)+"' >> /etc/ssl/certs/ca-certificates.crt")

		t.Run("apt-get", func(t *testing.T) {
			rig.Contains(t, h.In(t).Sh("dev", `rm -f /etc/apt/sources.list.d/*;
				echo 'deb [trusted=yes] http://deb.mirror.test/ ./' > /etc/apt/sources.list
				apt-get -q update && apt-get -qy install greeting && cat /usr/share/greeting`), "from apt")
		})
		t.Run("git clone", func(t *testing.T) {
			readme := h.In(t).Sh("dev",
				"git clone -q https://git.test/public.git /tmp/public && cat /tmp/public/README")
			rig.Contains(t, readme, "from git")
		})
		t.Run("curl", func(t *testing.T) {
			h := h.In(t)
			pages := h.Sh("dev", "curl -fsS https://cdn.test/ http://cdn.test/")
			rig.Contains(t, pages, "cdn.test got .cdn.test got .")
			redirected := h.Try("exec", "dev", "--", "curl -fsSL https://cdn.test/?to=https://other.test/")
			rig.Contains(t, redirected.Stderr, "refused other.test",
				"mirage set dev --allow '*.mirror.test:80'", "--allow cdn.test --allow other.test`")
			renamed := h.Try("exec", "dev", "--",
				"curl -fsS --connect-to ::cdn.test: https://other.test/ http://other.test/")
			rig.Contains(t, renamed.Stderr, "other.test:443 (the request names another host than cdn.test)",
				"other.test:80")
			if len(questions.with("other.test"))+len(requests.with("other.test")) > 0 {
				t.Errorf("the resolver saw %v, and the server %v",
					questions.with("other.test"), requests.with("other.test"))
			}
			rig.Contains(t, h.Run("logs", "dev", "--source", "network"),
				`"verdict":"allowed","protocol":"tcp","host":"cdn.test","address":"203.0.113.2:443"`,
				`"verdict":"refused","protocol":"dns","host":"other.test"`)
		})
		t.Run("secret", func(t *testing.T) { testSecret(t, h.In(t), canary, requests) })
	})
}

// sites serves git, whose private repository wants the canary as a password. Any
// other host quotes the request's credential, or redirects it.
func sites(t *testing.T, files, canary string, requests *journal) http.HandlerFunc {
	git, err := exec.LookPath("git")
	rig.Must(t, err)
	backend := &cgi.Handler{
		Path: git,
		Args: []string{"http-backend"},
		Env:  []string{"GIT_PROJECT_ROOT=" + files, "GIT_HTTP_EXPORT_ALL=1"},
	}
	return func(w http.ResponseWriter, r *http.Request) {
		requests.add(fmt.Sprintf("%s tls=%v %s", r.Host, r.TLS != nil, r.Header.Get("Token")))
		_, password, _ := r.BasicAuth()
		switch {
		case strings.HasPrefix(r.URL.Path, "/private") && password != canary:
			w.Header().Set("WWW-Authenticate", "Basic")
			w.WriteHeader(http.StatusUnauthorized)
		case r.Host == "git.test":
			backend.ServeHTTP(w, r)
		case r.FormValue("to") != "":
			http.Redirect(w, r, r.FormValue("to"), http.StatusFound)
		default:
			_, _ = fmt.Fprintf(w, "%s got %s.", r.Host, r.Header.Get("Token"))
		}
	}
}

func testSecret(t *testing.T, h *rig.Home, canary string, requests *journal) {
	// The secret goes to a fork, so that "dev" stays as the other sub-tests expect it.
	h.Run("clone", "dev", "client", "--start")
	defer h.Run("rm", "--force", "--purge", "client")
	h.Refused("invalid_argument", "secret", "set", "TOKEN", canary, "--host", "api.test")
	h.Refused("invalid_argument", "secret", "set", "TOKEN", "--placeholder", canary, "--host", "api.test")
	h.Refused("not_found", "set", "client", "--secret", "TOKEN")
	stored := h.Pipe(strings.NewReader(canary+"\r\n"),
		"secret", "set", "TOKEN", "--host", "api.test", "--host", "git.test", "--placeholder", "tk_{hex:40}")
	h.Run("set", "client", "--secret", "TOKEN")

	seen := stored.Stdout + stored.Stderr
	seen += h.Run("secret", "ls") + h.Run("--json", "secret", "ls") + h.Run("--json", "info", "client")
	placeholder := h.Sh("client", "echo $TOKEN")
	rig.Equal(t, "the placeholder's prefix and length", fmt.Sprintf("%.3s %d", placeholder, len(placeholder)), "tk_ 43")
	seen += h.Sh("client", `
		curl -fsSL -H "Token: $TOKEN" https://api.test/ http://api.test/ https://api.test/?to=https://cdn.test/
		git clone -q https://me:$TOKEN@git.test/private.git /tmp/private && cat /tmp/private/README && env`)
	rig.Contains(t, seen, "api.test, git.test", "api.test got "+placeholder, "cdn.test got "+placeholder, "from git")
	if got := requests.with(canary); len(got) != 2 || len(requests.with("api.test tls=true "+canary)) != 2 {
		t.Errorf("want the value twice at api.test over TLS, got %v", got)
	}

	// A program in a fork still holds its source's authority and placeholder.
	const authority = "/usr/local/share/ca-certificates/mirage.crt"
	h.Sh("client", "cp "+authority+" /root/held.crt")
	h.Run("snapshot", "client", "used")
	h.Run("clone", "client@used", "fork", "--start")
	defer h.Run("rm", "--force", "--purge", "fork")
	seen += h.Sh("fork", "curl -fsS --cacert /root/held.crt -H 'Token: "+placeholder+"' https://api.test/")
	if got := requests.with(canary); len(got) != 3 {
		t.Errorf("the fork did not send the value: %v", got)
	}
	// The default image has no bundle, so Mirage makes it.
	other := h.Run("run", "--net", "allowlist", "--secret", "TOKEN", "--", "cat $SSL_CERT_FILE")
	if strings.Contains(other, h.Sh("client", "cat "+authority)) {
		t.Error("two VMs share an authority")
	}
	if n := strings.Count(other, "BEGIN CERTIFICATE"); n < 50 {
		t.Errorf("the bundle has %d certificates, so it lacks the public roots", n)
	}

	if strings.Contains(seen, canary) {
		t.Errorf("the value is in a result:\n%s", seen)
	}
	holders := filesWith(t, h.Dir, canary, base64.StdEncoding.EncodeToString([]byte(canary)))
	if len(holders) != 1 || holders[0] != h.Path("secrets/token.json") {
		t.Errorf("the value is in %v", holders)
	}
	if got := filesWith(t, h.Path("vms"), placeholder); len(got) == 0 {
		t.Error("the search does not reach the guest's memory and disk")
	}

	rig.Contains(t, h.Try("secret", "rm", "TOKEN").Stderr, "client, fork")
	h.Sh("fork", `curl -fsS -H "Token: $TOKEN" https://api.test/`)
	if got := requests.with(canary); len(got) != 3 {
		t.Errorf("the value outlived its removal: %v", got)
	}
}

// filesWith searches the data of every file, and steps over the holes of sparse ones.
func filesWith(t *testing.T, dir string, texts ...string) (found []string) {
	const seekData, block, overlap = 3, 1 << 20, 256
	buffer := make([]byte, block+overlap)
	rig.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer file.Close()
		for at, err := file.Seek(0, seekData); err == nil; at, err = file.Seek(at+block, seekData) {
			size, _ := io.ReadFull(file, buffer)
			for _, text := range texts {
				if bytes.Contains(buffer[:size], []byte(text)) {
					found = append(found, path)
					return nil
				}
			}
		}
		return nil
	}))
	return found
}
