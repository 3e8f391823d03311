package compat_test

import (
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// The mock site that a secret is bound to. The name is in httptest's certificate.
const siteName, siteAddress = "example.com", "203.0.113.1"

func TestWhatAReleaseStoredOpensWhole(t *testing.T) {
	for _, r := range releases {
		// The namespace has no way out, so the release fetches its kernel first.
		old, _ := r.homes(t)
		old.Run("create", "first")
	}
	rig.Isolate(t, func(ns *rig.Namespace) {
		certificate, tokens := serveSite(t, ns)
		for _, r := range releases {
			t.Run(r.heading, func(t *testing.T) {
				old, h := r.homes(t)
				h.Env = append(h.Env, "SSL_CERT_FILE="+certificate)
				s := fill(t, r, old)

				// Today's reports are taken at once, since the sub-tests change what they describe.
				// Each of those has VMs of its own.
				reports := s.repeatReports(h)

				t.Run("reports", func(t *testing.T) { s.checkReports(t, h.In(t), reports) })
				t.Run("jobs", func(t *testing.T) { s.checkJobs(t, h.In(t)) })
				t.Run("running", func(t *testing.T) { s.checkRunning(t, h.In(t)) })
				t.Run("suspended", func(t *testing.T) { s.checkSuspended(t, h.In(t)) })
				t.Run("stopped", func(t *testing.T) { s.checkStopped(t, h.In(t)) })
				t.Run("trash", func(t *testing.T) { s.checkTrash(t, h.In(t)) })
				t.Run("image and export", func(t *testing.T) { s.checkImageAndExport(t, h.In(t)) })
				t.Run("mount", func(t *testing.T) { s.checkOpenFiles(t, h.In(t)) })
				t.Run("secret", func(t *testing.T) { checkSecret(t, h.In(t), tokens) })
				t.Run("profile", func(t *testing.T) { s.checkProfile(t, h.In(t)) })
			})
		}
	})
}

// serveSite returns the file with the site's certificate, and the tokens that it is sent.
func serveSite(t *testing.T, ns *rig.Namespace) (certificate string, tokens <-chan string) {
	received := make(chan string, 100)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", siteAddress+":443")
	rig.Must(t, err)
	site := &httptest.Server{Listener: listener, Config: &http.Server{
		Handler: http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { received <- r.Header.Get("Token") }),
	}}
	site.StartTLS()
	t.Cleanup(site.Close)

	dir := t.TempDir()
	encoded := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: site.Certificate().Raw})
	writeFile(t, dir, "site.pem", string(encoded))
	writeFile(t, dir, "hosts", "127.0.0.1 localhost\n"+siteAddress+" "+siteName+"\n")
	ns.Run("mount", "--bind", filepath.Join(dir, "hosts"), "/etc/hosts")
	return filepath.Join(dir, "site.pem"), received
}

// repeatReports has today's programs describe everything that the release described.
func (s *stored) repeatReports(h *rig.Home) map[string]rig.Result {
	today := map[string]rig.Result{}
	for _, line := range slices.Sorted(maps.Keys(s.reports)) {
		today[line] = h.Try(strings.Fields("--json " + line)...)
	}
	return today
}

// checkReports wants today's reports to say all that the release's said.
func (s *stored) checkReports(t *testing.T, h *rig.Home, today map[string]rig.Result) {
	for _, line := range slices.Sorted(maps.Keys(s.reports)) {
		rig.Equal(t, "the status of "+line+" beside "+today[line].Stderr, today[line].Code, 0)
		then := rig.Decode[any](t, []byte(s.reports[line]))
		now := rig.Decode[any](t, []byte(today[line].Stdout))
		for _, difference := range differences("", then, now) {
			t.Errorf("mirage %s: %s", line, difference)
		}
	}
	rig.Contains(t, h.Run("audit", "--result", "denied"), "vm_delete")
	rig.Contains(t, h.Run("audit", "--vm", "running", "-n", "0"), "vm_snapshot", "seq 20000")
}

// unstored are the fields that are measured, or are a release's own wording.
var unstored = []string{".guest", ".disk_used_bytes", ".notices", ".systems", ".settings.description"}

// differences compares JSON values. Today's may have more fields.
func differences(path string, then, today any) (found []string) {
	if slices.Contains(unstored, path) {
		return nil
	}
	switch then := then.(type) {
	case map[string]any:
		fields, _ := today.(map[string]any)
		for name, value := range then {
			found = append(found, differences(path+"."+name, value, fields[name])...)
		}
	case []any:
		items, _ := today.([]any)
		if len(items) != len(then) {
			return []string{fmt.Sprintf("%s had %d items, and has %d", path, len(then), len(items))}
		}
		for i, item := range then {
			found = append(found, differences(path, item, items[i])...)
		}
	default:
		if then != today {
			return []string{fmt.Sprintf("%s was %v, and is %v", path, then, today)}
		}
	}
	return found
}

func TestAChangedReportIsNoticed(t *testing.T) {
	for today, want := range map[string]string{
		`{"vms": [{"cpus": 2, "new": 1}], "notices": []}`: "",
		`{"vms": [{"cpus": 1}]}`:                          ".vms.cpus was 2, and is 1",
		`{"vms": [{}]}`:                                   ".vms.cpus was 2, and is <nil>",
		`{}`:                                              ".vms had 1 items, and has 0",
	} {
		var before, after any
		rig.Must(t, json.Unmarshal([]byte(`{"vms": [{"cpus": 2}], "notices": ["a"]}`), &before))
		rig.Must(t, json.Unmarshal([]byte(today), &after))
		rig.Equal(t, today, strings.Join(differences("", before, after), "; "), want)
	}
}

const readDisk = "cat /label; sha256sum < /link; stat -c '%u:%g %a' /data"

func (s *stored) disk(label string) string {
	return fmt.Sprintf("%s\n%s  -\n7:8 640", label, s.dataSum)
}

func (s *stored) wantDisk(t *testing.T, h *rig.Home, name, label string) {
	t.Helper()
	rig.Equal(t, "the disk of "+name, h.Sh(name, readDisk), s.disk(label))
}

// wantDiskAndMemory fails for a guest that booted afresh: /run is in memory, and
// nothing starts the web server again.
func (s *stored) wantDiskAndMemory(t *testing.T, h *rig.Home, name, label string) {
	t.Helper()
	s.wantDisk(t, h, name, label)
	memory := h.Sh(name, "cat /run/label; sha256sum < /run/data; wget -qO- http://127.0.0.1:8080/")
	rig.Equal(t, "the memory of "+name, memory, fmt.Sprintf("%s\n%s  -\nserved", label, s.dataSum))
}

func (s *stored) checkJobs(t *testing.T, h *rig.Home) {
	var numbers strings.Builder
	for n := 1; n <= 20000; n++ {
		fmt.Fprintln(&numbers, n)
	}
	finished := h.Try("job", "get", "--follow", s.finishedJob)
	rig.Equal(t, "the finished job's output is whole", finished.Stdout == numbers.String(), true)
	rig.Contains(t, finished.Stderr, "failed\n")
	rig.Equal(t, "the finished job's status", finished.Code, 3)

	// This one's worker is still the release's.
	h.Run("job", "input", s.runningJob, "across releases", "--eof")
	rig.Equal(t, "the running job's output", h.Run("job", "get", "--follow", s.runningJob), "across releases\n")
}

func (s *stored) checkRunning(t *testing.T, h *rig.Home) {
	// The supervisor and the agent are the release's.
	rig.Contains(t, h.Run("logs", "running"), `"version":"`+s.version()+`"`)
	s.wantDiskAndMemory(t, h, "running", "running")
	s.checkMounts(t, h, "running")
	rig.Equal(t, "the forward", get(t, "http://localhost:18080/"), "served\n")
	copies := t.TempDir()
	h.Run("cp", "running:/data", copies)
	rig.Equal(t, "the copy is whole", readFile(t, copies, "data") == readFile(t, s.project, "data"), true)
	rig.Must(t, os.Truncate(copies+"/data", 8<<20))
	rig.Contains(t, h.Try("cp", copies+"/data", "running:/sparse").Stderr, "older agent")
	rig.Equal(t, "the size of a sparse copy", h.Sh("running", "stat -c %s /sparse; rm /sparse"), "8388608")
	h.Run("cp", "running:/data", copies, "--exclude", "*.o")
	h.Refused("unsupported", "cp", "running:/data", copies, "--gitignore")

	// The release's supervisor saves, and today's restores.
	h.Run("snapshot", "running", "upgraded")
	h.Run("revert", "running", "warm")
	s.wantDiskAndMemory(t, h, "running", "warm")
	h.Run("revert", "running", "upgraded")
	s.wantDiskAndMemory(t, h, "running", "running")
	s.checkMounts(t, h, "running")
	rig.Equal(t, "the forward after a revert", get(t, "http://localhost:18080/"), "served\n")
}

func get(t *testing.T, url string) string {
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

func (s *stored) checkSuspended(t *testing.T, h *rig.Home) {
	rig.Contains(t, h.Run("doctor", "--verify"), "No checksums", "The first release saved these")
	s.wantDiskAndMemory(t, h, "suspended", "suspended")
	checkFileTools(t, h, "suspended")
	s.checkLaterSaves(t, h, "suspended")
	h.Run("clone", "suspended@before", "fork")
	s.wantDiskAndMemory(t, h, "fork", "suspended-before")
	// Today's supervisor saves and restores the release's agent.
	s.checkLaterSaves(t, h, "fork")
	h.Run("suspend", "fork")
	s.wantDiskAndMemory(t, h, "fork", "fork-two")
}

// checkLaterSaves snapshots a VM that runs from the release's memory twice, and forks the second.
// That has only what has changed since the first, so it shows a fault in either.
func (s *stored) checkLaterSaves(t *testing.T, h *rig.Home, name string) {
	for _, snapshot := range []string{"one", "two"} {
		label(h, name, name+"-"+snapshot)
		h.Run("snapshot", name, snapshot)
	}
	rig.Equal(t, "layers of the second", len(rig.Glob(t, h.Info(name).Dir+"/snapshots/two/*.pages")), 1)
	h.Run("clone", name+"@two", "later")
	s.wantDiskAndMemory(t, h, "later", name+"-two")
	h.Run("rm", "--force", "--purge", "later")
}

// checkFileTools uses the release's agent, which pages in the old way and knows no encodings.
func checkFileTools(t *testing.T, h *rig.Home, name string) {
	h.Sh(name, `seq 1500 > /tmp/lines && printf '\377\376a\0' > /tmp/wide`)
	h.Run("file", "edit", name, "/tmp/lines", "1500", "last")
	rig.Equal(t, "the edited line", h.Run("file", "read", name, "/tmp/lines", "--line", "1500"), "last\n")
	found := h.Try("file", "search", name, ".", "/tmp/lines")
	rig.Equal(t, "the matches on two pages", strings.Count(found.Stdout, "\n"), 1500)
	rig.Contains(t, found.Stderr, "Restart the VM")
	h.Refused("unsupported", "file", "edit", name, "/tmp/wide", "a", "bc")
}

func (s *stored) checkStopped(t *testing.T, h *rig.Home) {
	h.Run("start", "stopped")
	s.wantDisk(t, h, "stopped", "stopped")
	h.Run("revert", "stopped", "cold")
	s.wantDisk(t, h, "stopped", "cold")
	h.Run("revert", "stopped", "before")
	s.wantDiskAndMemory(t, h, "stopped", "stopped-before")
}

func (s *stored) checkTrash(t *testing.T, h *rig.Home) {
	h.Run("recover", "deleted")
	s.wantDiskAndMemory(t, h, "deleted", "deleted")
	h.Run("revert", "deleted", "before")
	s.wantDiskAndMemory(t, h, "deleted", "deleted-before")
}

func (s *stored) checkImageAndExport(t *testing.T, h *rig.Home) {
	rig.Equal(t, "the image", h.Run("run", "prepared", "--", readDisk), s.disk("cold")+"\n")
	h.Run("import", s.export, "imported", "--digest", s.exportDigest)
	h.Run("start", "imported")
	s.wantDisk(t, h, "imported", "stopped")
}

func (s *stored) checkMounts(t *testing.T, h *rig.Home, name string) {
	t.Helper()
	rig.Equal(t, "mounted files", h.Sh(name, "cat /work/input /docs/notes"), "one\ntwo\nread me")
	h.Sh(name, "echo "+t.Name()+" > /work/written")
	rig.Equal(t, "what the guest wrote", readFile(t, s.shared, "written"), t.Name()+"\n")
	rig.Contains(t, h.Try("exec", name, "--", "cat /work/private").Stderr, "No such file")
	rig.Contains(t, h.Try("exec", name, "--", "touch /docs/new").Stderr, "Read-only")
}

func (s *stored) checkOpenFiles(t *testing.T, h *rig.Home) {
	h.Run("exec", "mounted", "--timeout", "1m", "--", "echo > /run/go")
	rig.Eventually(t, "the process has written again", func() bool {
		return strings.Contains(readFile(t, s.shared, "output"), "after")
	})
	rig.Equal(t, "the open file", readFile(t, s.shared, "output"), "before: one\nafter: two\n")
	s.checkMounts(t, h, "mounted")
}

func checkSecret(t *testing.T, h *rig.Home, tokens <-chan string) {
	rig.Contains(t, h.Sh("connected", "echo $TOKEN"), "mirage-secret-")
	h.Sh("connected", "/send-token https://"+siteName)
	rig.Equal(t, "requests at the site", len(tokens), 1)
	rig.Equal(t, "what the site was sent", <-tokens, secretValue)
}

func (s *stored) checkProfile(t *testing.T, h *rig.Home) {
	agent := h.MCP(s.project, "--profile", "ci")
	visible := rig.Call[struct{ VMs []rig.VM }](agent, "vm_list", "{}").VMs
	rig.Equal(t, "VMs that the agent sees", len(visible), 1)
	rig.Equal(t, "the agent's VM", visible[0].Name, "agents")
	rig.Contains(t, agent.Try("vm_delete", `{"name": "agents"}`).Text(), "denied")
}
