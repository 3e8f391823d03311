package boot_test

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"syscall"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

// untilItSays starts a command, and returns the first match on its stderr.
func untilItSays(t *testing.T, cmd *exec.Cmd, pattern string) string {
	t.Helper()
	stderr, err := cmd.StderrPipe()
	rig.Must(t, err)
	rig.Must(t, cmd.Start())
	wanted := regexp.MustCompile(pattern)
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if match := wanted.FindString(lines.Text()); match != "" {
			return match
		}
	}
	t.Fatalf("%v ended without saying %s: %v", cmd, pattern, cmd.Wait())
	return ""
}

func end(t *testing.T, cmd *exec.Cmd, signal syscall.Signal) {
	t.Helper()
	rig.Must(t, cmd.Process.Signal(signal))
	_ = cmd.Wait()
}

func TestADownloadIsAJob(t *testing.T) {
	home, cache := rig.New(t), t.TempDir()
	home.Env = append(home.Env, "MIRAGE_CACHE="+cache)
	iso, err := os.ReadFile(greetingISO(t))
	rig.Must(t, err)
	// The publisher stalls after the first bytes, and again before the rest.
	const begun = 1000
	resumed, release := make(chan string, 1), make(chan struct{})
	publisher := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(len(iso)))
		if r.Header.Get("Range") == "" {
			_, _ = w.Write(iso[:begun])
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
			return
		}
		resumed <- r.Header.Get("Range")
		<-release
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(iso))
	}))
	defer publisher.Close()
	entry := fmt.Appendf(nil, "[[system]]\nid = 'slow'\nos = 'linux'\nkind = 'iso'\n"+
		"%s = {url = '%s/os.iso', digest = '%x'}\n",
		runtime.GOARCH, publisher.URL, sha256.Sum256(iso))
	rig.Must(t, os.WriteFile(home.Path("systems.toml"), entry, 0o600))
	state := func(job string) string {
		return rig.JSON[struct{ State string }](home, "job", "get", job, "--wait", "45").State
	}

	front := home.Command("create", "lab", "--system", "slow")
	job := untilItSays(t, front, `job-\w+`)
	rig.Eventually(t, "the first bytes are stored", func() bool {
		return sh(t, `cat "$1"/download-*/.incomplete`, cache) == string(iso[:begun])
	})
	end(t, front, syscall.SIGINT)
	rig.Equal(t, "after Ctrl-C", state(job), "cancelled")

	front = home.Command("create", "lab", "--system", "slow")
	job = untilItSays(t, front, `job-\w+`)
	end(t, front, syscall.SIGKILL)
	close(release)
	rig.Equal(t, "without its front", state(job), "finished")
	rig.Equal(t, "the second request", <-resumed, fmt.Sprintf("bytes=%d-", begun))
	rig.Equal(t, "the VM", home.Info("lab").State, "stopped")
}
