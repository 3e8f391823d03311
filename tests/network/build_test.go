package network

import (
	"crypto/rand"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

const serverDockerfile = `FROM debian AS build
RUN rm -f /etc/apt/sources.list.d/*; echo 'deb [trusted=yes] http://deb.mirror.test/ ./' > /etc/apt/sources.list
RUN apt-get -q update
RUN apt-get -qy install greeting
RUN --mount=type=secret,id=token curl -fsS -H "Token: $(cat /run/secrets/token)" https://api.test/ > /answer
COPY page.c .
RUN tcc -o page page.c && ./page > /index.html

FROM default
ADD http://deb.mirror.test/Packages /www/
COPY --from=build /index.html /usr/share/greeting /answer /www/
EXPOSE 80
CMD ["httpd", "-f", "-h", "/www"]
`

func TestBuildAndServe(t *testing.T) {
	root := rig.DeveloperRoot(t)
	rig.Isolate(t, func(ns *rig.Namespace) {
		canary := "canary-" + rand.Text()
		serveDNS(t, "127.0.0.1", map[string]string{"deb.mirror.test": "203.0.113.1", "api.test": "203.0.113.2"})
		certificate, trusted := newCertificate(t, "api.test")
		files := t.TempDir()
		ns.Run("sh", "-ec", publish, "sh", files)
		requests := new(journal)
		serveWeb(t, "203.0.113.1", http.FileServer(http.Dir(files+"/apt")))
		serveWeb(t, "203.0.113.2", sites(t, files, canary, requests), certificate)

		h := rig.New(t)
		h.Configure("[sizes.linux]\ncpus = 1\nmemory = \"512M\"\n")
		h.Env = append(h.Env, "SSL_CERT_FILE="+trusted)
		h.Run("image", "import", root, "debian")
		h.Pipe(strings.NewReader(canary), "secret", "set", "TOKEN", "--host", "api.test", "--placeholder", "tk_{hex:16}")
		context := t.TempDir()
		writePage := func(text string) {
			source := "#include <stdio.h>\nint main() { printf(\"" + text + "\"); return 0; }\n"
			rig.Must(t, os.WriteFile(filepath.Join(context, "page.c"), []byte(source), 0o644))
		}
		writePage("first")
		rig.Must(t, os.WriteFile(filepath.Join(context, "Dockerfile"), []byte(serverDockerfile), 0o644))
		build := []string{"build", context, "-t", "site:1", "--secret", "TOKEN", "--net", "allowlist", "--allow", "api.test"}

		// apt-get update succeeds although it is refused. The next build must not take that from the cache.
		rig.Contains(t, h.Refused("step_failed", build...), "Dockerfile:4", "--allow deb.mirror.test")
		build = append(build, "--allow", "deb.mirror.test")
		h.Run(build...)
		rig.Equal(t, "requests with the secret", len(requests.with("api.test tls=true "+canary)), 1)

		writePage("second")
		for _, step := range rig.JSON[api.ImageBuildResult](h, build...).Steps {
			if strings.Contains(step.Instruction, "apt-get") && !step.Cached {
				t.Errorf("%s was repeated", step.Instruction)
			}
		}
		h.Run("create", "site", "--image", "site:1", "--service", "main", "-p", "8080:80", "--start")
		h.Run("wait", "site", "--http", "http://localhost/")
		rig.Equal(t, "the page", pageAt(t, "http://127.0.0.1:8080/"), "second")
		rig.Contains(t, pageAt(t, "http://127.0.0.1:8080/greeting"), "from apt")
		rig.Contains(t, pageAt(t, "http://127.0.0.1:8080/Packages"), "Package: greeting")
		rig.Contains(t, pageAt(t, "http://127.0.0.1:8080/answer"), "api.test got tk_")

		// Neither the secret nor the authority that the steps trusted is on any disk.
		for _, disk := range rig.Glob(t, h.Path("build-cache", "steps", "*", "*.qcow2")) {
			content, err := os.ReadFile(disk)
			rig.Must(t, err)
			if text := string(content); strings.Contains(text, canary) || strings.Contains(text, "BEGIN CERTIFICATE") {
				t.Errorf("%s has the secret or a certificate", disk)
			}
		}
	})
}

func pageAt(t *testing.T, url string) string {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	rig.Must(t, err)
	response, err := http.DefaultClient.Do(request)
	rig.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	rig.Must(t, err)
	return string(body)
}
