package compat_test

import (
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

const secretValue = "the value of the secret"

// The JWT settings name no caller, as the first release allowed.
const settings = `
[http.jwt]
jwks = "/etc/mirage/keys.json"
audience = "mirage"

[profiles.ci]
extends = "sandbox"
deny = ["vm_delete"]
`

// stored is what a release has left in a state directory. The functions in this
// file use only what the first release could do.
type stored struct {
	release
	// dataSum is the SHA-256 of the file that every VM has on its disk and in its memory.
	dataSum string
	// project is where an agent worked, and shared and readOnly are mounted.
	project, shared, readOnly string
	export, exportDigest      string
	finishedJob, cancelledJob string
	runningJob                string
	// reports has what the release printed with --json, by command line.
	reports map[string]string
}

func fill(t *testing.T, r release, old *rig.Home) *stored {
	s := &stored{release: r, project: t.TempDir(), shared: t.TempDir(), readOnly: t.TempDir()}
	old.Configure(settings)
	old.Run("config", "set", "trash_retention", "30d")
	old.Run("mcp", "token", "build", "--profile", "ci")

	s.makeVMs(t, old)
	s.makeMounts(t, old)
	s.makeSecret(t, old)
	s.makeJobs(old)

	agent := old.MCP(s.project, "--profile", "ci")
	rig.Call[rig.VM](agent, "vm_create", `{"name": "agents", "image": "prepared"}`)
	rig.Contains(t, agent.Try("vm_delete", `{"name": "agents"}`).Text(), "denied")
	agent.Close()

	s.reports = map[string]string{}
	for _, line := range []string{
		"ls", "ls --deleted", "info running", "info stopped", "info suspended", "info mounted", "info connected",
		"image ls", "secret ls", "job ls", "job get " + s.finishedJob, "job get " + s.cancelledJob, "audit -n 0",
		"config get trash_retention", "config get http.jwt.audience", "config get http.tokens",
		"config get profiles.ci.deny",
	} {
		s.reports[line] = old.Run(strings.Fields("--json " + line)...)
	}
	return s
}

// makeVMs boots one guest, and copies it at several moments. Each copy has its own
// label, so that one which opens with another's disk or memory is noticed.
func (s *stored) makeVMs(t *testing.T, old *rig.Home) {
	data := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // it never fails
	s.dataSum = fmt.Sprintf("%x", sha256.Sum256(data))
	writeFile(t, s.project, "data", string(data))

	old.Run("create", "running", "--memory", "256M", "--ttl", "1d", "--start")
	old.Run("cp", filepath.Join(s.project, "data"), "running:/data")
	old.Sh("running", `chown 7:8 /data; chmod 640 /data; ln -s data /link; cp /data /run/data
		mkdir /www; echo served > /www/index.html; httpd -p 8080 -h /www`)
	label(old, "running", "warm")
	old.Run("snapshot", "running", "warm")
	label(old, "running", "running")

	for _, name := range []string{"suspended", "deleted", "stopped"} {
		old.Run("clone", "running@warm", name, "--start")
		label(old, name, name+"-before")
		old.Run("snapshot", name, "before")
		label(old, name, name)
	}
	old.Run("suspend", "suspended", "deleted")
	old.Run("rm", "deleted")

	label(old, "stopped", "cold")
	old.Run("stop", "stopped")
	old.Run("snapshot", "stopped", "cold")
	old.Run("start", "stopped")
	label(old, "stopped", "stopped")
	old.Run("stop", "stopped")

	old.Run("image", "commit", "stopped@cold", "prepared")
	s.export = filepath.Join(t.TempDir(), "stopped.mirage")
	s.exportDigest = rig.JSON[struct{ Digest string }](old, "export", "stopped", s.export).Digest

	old.Run("forward", "running", "18080:8080") // the test has a network namespace to itself
}

func label(h *rig.Home, name, text string) {
	h.Sh(name, "echo "+text+" | tee /label > /run/label")
}

// holdFiles reads half of one mounted file and writes half of another. It does the
// rest, on the same descriptors, once a line comes through /run/go.
const holdFiles = `mkfifo /run/go
	(
		exec 3< /work/input 4> /work/output
		read first <&3; echo "before: $first" >&4
		read go < /run/go
		read second <&3; echo "after: $second" >&4
	) < /dev/null > /dev/null 2>&1 &
	until [ -s /work/output ]; do sleep 0.1; done`

func (s *stored) makeMounts(t *testing.T, old *rig.Home) {
	writeFile(t, s.shared, "input", "one\ntwo\n")
	writeFile(t, s.shared, "private", "hidden")
	writeFile(t, s.readOnly, "notes", "read me")
	mounts := []string{"--mount", s.shared + ":/work", "--mount", s.readOnly + ":/docs:ro", "--hide", "private"}

	old.Run(append([]string{"set", "running"}, mounts...)...)
	old.Run(append([]string{"clone", "running@warm", "mounted", "--start"}, mounts...)...)
	old.Sh("mounted", holdFiles)
	old.Run("suspend", "mounted")
}

func (s *stored) makeSecret(t *testing.T, old *rig.Home) {
	set := old.Pipe(strings.NewReader(secretValue), "secret", "set", "TOKEN", "--host", siteName)
	rig.Equal(t, "the status of secret set", set.Code, 0)
	old.Run("create", "connected", "--memory", "256M", "--net", "allowlist",
		"--allow", siteName, "--secret", "TOKEN", "--start")
	client := filepath.Join(t.TempDir(), "send-token")
	_, err := run(t.Context(), "env", "CGO_ENABLED=0", "go", "build", "-o", client,
		"./tests/compat/testdata/send-token")
	rig.Must(t, err)
	old.Run("cp", client, "connected:/send-token")
	old.Run("suspend", "connected")
}

func (s *stored) makeJobs(old *rig.Home) {
	start := func(command string) string {
		return strings.TrimSpace(old.Run("exec", "running", "--detach", "--", command))
	}
	s.finishedJob = start("seq 20000; echo failed >&2; exit 3")
	old.Try("job", "get", "--follow", s.finishedJob)
	s.cancelledJob = start("sleep 9999")
	old.Run("job", "cancel", s.cancelledJob)

	// This one has a VM of its own, since a revert of "running" would end it.
	old.Run("clone", "running@warm", "busy", "--start")
	s.runningJob = strings.TrimSpace(old.Run("exec", "busy", "--detach", "--", "cat"))
}

func writeFile(t *testing.T, dir, name, text string) {
	t.Helper()
	rig.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
}
