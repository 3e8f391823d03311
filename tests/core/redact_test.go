package core_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestNoRecordKeepsACommandsPassword(t *testing.T) {
	t.Parallel()
	const password = "canary-4711"
	h := rig.New(t)
	h.Run("create", "box", "--start")
	h.Sh("box", `printf '#!/bin/sh\necho "$*" >> /got\n' > /bin/mysql; chmod +x /bin/mysql; cp /bin/mysql /bin/curl`)
	agent := h.MCP(t.TempDir())

	var shown string
	follow := func(job string) {
		job = strings.TrimSpace(job)
		result := h.Try("job", "get", "--follow", job)
		shown += result.Stdout + result.Stderr + h.Try("--json", "job", "get", job).Stdout
	}
	follow(h.Run("exec", "box", "-d", "--", "curl -u a:"+password+" x"))
	follow(h.Run("exec", "box", "-d", "--", "mysql", "-p"+password, "db"))
	follow(h.Run("exec", "box", "-d", "--", "mysql -p"+password+" # not UTF-8: \xff"))
	// Two mistakes whose messages quote the command: a line as the program, and as the VM.
	mistaken := rig.Call[jobResult](agent, "vm_exec",
		`{"name":"box","argv":["mysql -p%s db"],"background":true}`, password)
	follow(mistaken.Job)
	rig.Contains(t, agent.Try("vm_exec", `{"name":"curl -u a:%s","command":"x"}`, password).Text(), password)

	got := h.Sh("box", "cat /got")
	rig.Equal(t, "what the programs got", got, "-u a:"+password+" x\n-p"+password+" db\n-p"+password)

	jobs, trail := h.Run("job", "ls"), h.Run("--json", "audit")
	rig.Contains(t, jobs, "curl -u a:[redacted] x", "mysql -p[redacted] db")
	rig.Contains(t, trail, "curl -u a:[redacted] x", `"-p[redacted]"`, `\"curl -u a:[redacted]\"`)
	rig.Contains(t, shown, "mysql -p[redacted] db: command not found")
	shown += jobs + trail
	if strings.Contains(shown, password) {
		t.Errorf("the password is shown:\n%s", shown)
	}

	t.Run("nor does a bug report", func(t *testing.T) { reportHasNoSecrets(t, h.In(t)) })

	// Only the host's records are searched, since the guest's disk is meant to hold the password.
	agent.Close()
	h.Run("stop", "--force", "box")
	for _, dir := range []string{"jobs", "audit", "logs"} {
		rig.Must(t, filepath.WalkDir(h.Path(dir), func(path string, entry fs.DirEntry, err error) error {
			if err != nil || !entry.Type().IsRegular() {
				return err
			}
			text, err := os.ReadFile(path)
			if strings.Contains(string(text), password) {
				t.Errorf("%s holds the password:\n%s", path, text)
			}
			return err
		}))
	}
}
