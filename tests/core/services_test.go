package core_test

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

func TestServices(t *testing.T) {
	t.Parallel()
	h := rig.New(t)
	// Like many images, it logs by opening /dev/stdout and /dev/stderr, and not as root.
	const server = `mkdir -p /tmp/www; cd /tmp/www; echo hello >index.html; echo >>/tmp/starts
		echo "uid $(id -u) in $MODE" >/dev/stdout; echo warned >/dev/stderr
		trap 'echo goodbye; exit 0' TERM; httpd -f -p 127.0.0.1:8080 & wait`
	h.Run("create", "web", "--start", "-u", "1000", "-w", "/tmp", "-e", "MODE=test", "--service", "http="+server)
	h.Run("wait", "web", "--http", "localhost:8080/index.html")
	rig.Contains(t, h.Run("logs", "web"), "http | uid 1000 in test\n", "http | warned\n")

	missing := h.Try("wait", "web", "--http", "localhost:8080/missing", "--timeout", "1s")
	rig.Equal(t, "the status of a time-out", missing.Code, 124)
	rig.Contains(t, missing.Stderr, "The service http is running", "warned")

	usage := rig.JSON[api.StatsResult](h, "stats").VMs[0]
	if usage.CPUPercent == nil || *usage.HostMemoryBytes == 0 || *usage.MemoryUsedBytes == 0 || *usage.DiskReadBytes == 0 {
		t.Errorf("a figure is missing: %s", h.Run("stats"))
	}

	// The one process carries on through every kind of save, in the VM and in its fork.
	h.Run("snapshot", "web", "up")
	h.Run("clone", "web", "fork", "--start")
	h.Run("revert", "web", "up")
	h.Run("suspend", "web")
	for _, name := range []string{"web", "fork"} {
		h.Run("wait", name, "--port", "8080")
		rig.Equal(t, "the starts in "+name, h.Sh(name, "wc -l </tmp/starts"), "1")
	}
	h.Run("stop", "web")
	log := h.Run("logs", "web", "--service", "http")
	rig.Contains(t, log, "stopping with SIGTERM\n", "goodbye\n", "exited with status 0\n")
	rig.Equal(t, "the copies of a line", strings.Count(log, "warned"), 1)

	// The server outlives its agent, and must be ended before it can have its port again.
	h.Try("exec", "fork", "-u", "root", "--timeout", "1m", "--", "sh", "-c", "kill -KILL $PPID")
	h.Run("wait", "fork", "--exec", `[ $(wc -l </tmp/starts) = 2 ] && [ $(pidof httpd | wc -w) = 1 ]`)
	h.Run("wait", "fork", "--port", "8080")
	rig.Contains(t, h.Run("info", "fork"), "http is running (restarts: 1,")

	// Other servers start as root, and change their user before they open their log.
	h.Run("set", "fork", "-u", "root", "--service", "http=su user -c 'echo hi >/dev/stderr' && touch /logged")
	h.Run("wait", "fork", "--exec", "test -e /logged")

	h.Run("set", "fork", "-u", "gone")
	rig.Contains(t, h.Try("exec", "fork", "--", "true").Stderr, "the VM's default user")
	h.Run("set", "fork", "-u", "root", "-w", "/logged")
	rig.Contains(t, h.Try("exec", "fork", "--", "true").Stderr, "-w DIR")
}
