package core_test

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func readReport(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	rig.Must(t, err)
	return string(text)
}

func lacks(t *testing.T, report string, unwanted ...string) {
	t.Helper()
	for _, word := range unwanted {
		if strings.Contains(report, word) {
			t.Errorf("the report holds %q:\n%s", word, report)
		}
	}
}

// reportHasNoSecrets plants a canary wherever a secret can be, in a home whose VM box runs.
// None of them looks like a credential, so no pattern could have removed it.
func reportHasNoSecrets(t *testing.T, h *rig.Home) {
	const canary = "tweety"
	stored := h.Pipe(strings.NewReader(canary+"-value"), "secret", "set", "KEY", "--host", "api.example.invalid")
	rig.Equal(t, "storing a secret: "+stored.Stderr, stored.Code, 0)
	h.Run("exec", "box", "-e", "WORD="+canary+"-env", "--", "echo $WORD | tee /dev/console /dev/kmsg")
	h.Run("exec", "box", "-d", "--", "sleep 600; echo "+canary+"-job")
	h.Try("exec", "box", "--", canary+"-program", canary+"-argument")
	rig.Contains(t, h.Run("logs", "box", "--source", "console"), canary)

	token := rig.JSON[struct{ Token string }](h, "mcp", "token", canary+"-holder").Token
	viewer, err := url.Parse(rig.JSON[struct{ URL string }](h, "view", "--no-open").URL)
	rig.Must(t, err)
	defer h.Run("view", "--stop")
	for key, value := range map[string]string{
		"proxy.https":           "http://user:" + canary + "@proxy.invalid:3128",
		"mirror":                "https://mirror.invalid/" + canary,
		"registry.mirror":       canary + ".invalid",
		"profiles.mine.command": "/bin/true," + canary,
		"http.origins":          "https://" + canary + ".invalid",
		"sizes.linux.cpus":      "3",
	} {
		h.Run("config", "set", key, value)
	}
	h.Env = append(h.Env, "HTTPS_PROXY=http://user:"+canary+"@proxy.invalid", "OTHER="+canary)

	// An error or a crash can quote anything.
	for _, path := range []string{h.Path("logs/front.log"), h.Info("box").LogPath} {
		log, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
		rig.Must(t, err)
		_, err = fmt.Fprintf(log, `{"msg":"planted","error":"%s","reason":"no %s"}`+"\npanic: %[1]s\n", canary, viewer)
		rig.Must(t, err)
		rig.Must(t, log.Close())
	}

	path := filepath.Join(t.TempDir(), "report")
	h.Run("doctor", "--report", path)
	report := readReport(t, path)
	lacks(t, report, canary, token, fmt.Sprintf("%x", sha256.Sum256([]byte(token))), viewer.Host, "canary-4711")
	rig.Contains(t, report, "QEMU emulator version", "ok: Disk space", "box: running", `"msg":"agent connected"`,
		`"msg":"planted"`, `"op":"vm_exec"`, "sizes.linux.cpus = 3", "proxy.https is set", "$HTTPS_PROXY is set")
}

func TestTheReportIsANewPrivateFile(t *testing.T) {
	t.Parallel()
	h, dir := rig.New(t), t.TempDir()
	doctor := h.Command("doctor", "--report")
	doctor.Dir = dir
	output, err := doctor.Output()
	rig.Must(t, err)
	path := filepath.Join(dir, "mirage-report.txt")
	rig.Contains(t, string(output), "Linux guests", "Wrote mirage-report.txt")
	info, err := os.Stat(path)
	rig.Must(t, err)
	rig.Equal(t, "its mode", info.Mode(), 0o600)

	rig.Must(t, os.WriteFile(path, []byte("mine"), 0o600))
	rig.Must(t, os.Symlink(path, dir+"/link"))
	h.Refused("already_exists", "doctor", "--report", path)
	h.Refused("already_exists", "doctor", "--report="+dir+"/link")
	h.Refused("already_exists", "doctor", "--report", dir)
	rig.Equal(t, "the file that was there", readReport(t, path), "mine")
	rig.Contains(t, h.Refused("not_found", "doctor", "--report", dir+"/no/report"), "a folder that exists")
	h.Refused("invalid_argument", "doctor", dir+"/no-flag")
	h.Refused("invalid_argument", "doctor", "--report=")
}

func TestTheReportSaysWhyARunDidNotStart(t *testing.T) {
	t.Parallel()
	h, dir := rig.New(t), t.TempDir()
	const failing = "#!/bin/sh\necho the moon is in the wrong phase >&2; exit 1\n"
	for _, name := range []string{"qemu-system-x86_64", "qemu-system-aarch64"} {
		rig.Must(t, os.WriteFile(filepath.Join(dir, name), []byte(failing), 0o700))
	}
	h.Env = append(h.Env, "PATH="+dir+":"+os.Getenv("PATH"))
	h.Refused("boot_failed", "run", "--", "true")
	h.AwaitQuiet()
	h.Run("doctor", "--report", dir+"/report")
	rig.Contains(t, readReport(t, dir+"/report"), "End of the log of run-", "the moon is in the wrong phase")
}

func TestAnAgentsReportFollowsItsProfile(t *testing.T) {
	t.Parallel()
	h, dir := rig.New(t), t.TempDir()
	h.Configure(`
[profiles.narrow]
extends = "default"
own_only = true
[profiles.nologs]
extends = "default"
deny = ["vm_logs"]
`)
	h.Run("create", "persons")
	refused := h.MCP(dir, "--profile", "nologs").Try("host_info", `{"report":true}`)
	rig.Equal(t, "it is refused", refused.IsError, true)
	rig.Contains(t, refused.Text(), "does not allow vm_logs")

	agent := h.MCP(dir, "--profile", "narrow")
	rig.Call[struct{}](agent, "vm_create", `{"name":"agents","start":false}`)
	report := rig.Call[struct{ Report string }](agent, "host_info", `{"report":true}`).Report
	rig.Contains(t, report, "agents: stopped", "End of the log of agents", `"op":"vm_create"`)
	lacks(t, report, "persons", "profiles", `"msg":"started"`)
}
