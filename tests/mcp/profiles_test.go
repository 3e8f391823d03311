package mcp

import (
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

// stateOf describes every file of a home, but for those that change by themselves:
// the records of what happened, and the disks of running guests.
func stateOf(t *testing.T, home *rig.Home) map[string]string {
	t.Helper()
	state := map[string]string{}
	err := filepath.WalkDir(home.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		name, _ := filepath.Rel(home.Dir, path)
		top, _, _ := strings.Cut(name, "/")
		switch {
		case slices.Contains([]string{"audit", "logs", "swept"}, top):
		case strings.HasSuffix(name, ".json"), strings.HasSuffix(name, ".toml"):
			content, err := os.ReadFile(path)
			state[name] = string(content)
			return err
		default:
			state[name] = "present"
		}
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return state
}

func unchanged(t *testing.T, home *rig.Home, before map[string]string) {
	t.Helper()
	after := stateOf(t, home)
	for _, name := range slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after))) {
		if before[name] != after[name] {
			t.Errorf("%s went from %.300q to %.300q", name, before[name], after[name])
		}
	}
}

type auditEntry struct{ Caller, Profile, Program, Op, Result string }

func auditOf(home *rig.Home, flags ...string) []auditEntry {
	return rig.JSON[struct{ Entries []auditEntry }](home, append([]string{"audit", "-n", "0"}, flags...)...).Entries
}

func TestDenyAllChangesNothing(t *testing.T) {
	home, dir := rig.New(t), t.TempDir()
	home.Configure("[profiles.nothing]\nextends = 'full'\ndeny = ['*']")
	home.Run("create", "web")
	tools, before := listTools(t, home.MCP(dir, "--toolsets", "all")), stateOf(t, home)

	server := home.MCP(dir, "--toolsets", "all", "--profile", "nothing")
	if offered := listTools(t, server); len(offered) > 0 {
		t.Errorf("offered: %v", namesOf(offered))
	}
	for _, tool := range tools {
		refused(t, "denied", server.Try(tool.Name, "%s", plausibleArguments(t, tool, "web")))
	}
	if recorded := auditOf(home, "--result", "denied"); len(recorded) != len(tools) {
		t.Errorf("%d of %d refusals are in the audit trail", len(recorded), len(tools))
	}
	space := server.Request("resources/read", `{"uri":"mirage://workspace"}`)
	if strings.Contains(string(space), "web") {
		t.Errorf("the workspace shows a VM: %s", space)
	}
	unchanged(t, home, before)
	if files, _ := os.ReadDir(dir); len(files) > 0 {
		t.Errorf("the server's folder has %v", files)
	}
}

func TestWhatProfilesOffer(t *testing.T) {
	home := rig.New(t)
	home.Configure("[profiles.no-exec]\nextends = 'default'\ndeny = ['vm_exec']")
	offered := func(flags ...string) []tool { return listTools(t, home.MCP(t.TempDir(), flags...)) }

	reading := slices.DeleteFunc(offered("--toolsets", "all"), func(tool tool) bool {
		// vm_info acts in the guest only with a condition, which the profile refuses.
		return !*tool.Annotations.ReadOnlyHint && tool.Name != "vm_view" && tool.Name != "vm_info"
	})
	if got := namesOf(offered("--toolsets", "all", "--profile", "readonly")); !slices.Equal(got, namesOf(reading)) {
		t.Errorf("readonly offers %v", got)
	}
	got := namesOf(offered("--profile", "no-exec"))
	if slices.Contains(got, "vm_run") || slices.Contains(got, "vm_exec") || !slices.Contains(got, "vm_create") {
		t.Errorf("without vm_exec: %v", got)
	}
	got = namesOf(offered("--toolsets", "images"))
	if slices.ContainsFunc(got, func(name string) bool { return strings.HasPrefix(name, "vm_") }) {
		t.Errorf("the toolset images has %v", got)
	}
	for _, profile := range []string{"", "absent"} {
		home.Refused("not_found", "mcp", "--profile", profile)
	}
	for rule, meant := range map[string]string{"vm_delte:prod-*": "vm_delete", "@destro": "@destroy"} {
		home.Configure(fmt.Sprintf("profiles.ci.deny = [%q]", rule))
		contains(t, home.Refused("invalid_argument", "mcp"), rule, "Did you mean "+meant)
	}
}

func TestSandbox(t *testing.T) {
	home, dir := rig.New(t), t.TempDir()
	home.Configure("[profiles.sandbox]\nmax_vms = 2")
	home.Run("create", "private", "--start")
	theirJob := rig.JSON[commandResult](home, "exec", "private", "-d", "--", "echo canary; cat").Job
	server, neighbour := home.MCP(dir, "--profile", "sandbox"), home.MCP(t.TempDir(), "--profile", "sandbox")
	do(server, "vm_create", `{"name":"mine"}`)
	do(neighbour, "vm_create", `{"name":"neighbours"}`)

	if listed := rig.Call[vmPage](server, "vm_list", "{}").VMs; len(listed) != 1 || listed[0].Name != "mine" {
		t.Errorf("it sees %v", listed)
	}
	contains(t, server.Try("vm_info", `{"name":"mine"}`).Text(), `"ttl_s":3600`)
	for _, call := range [][2]string{
		{"vm_info", `{"name":"neighbours"}`},
		{"vm_info", fmt.Sprintf(`{"name":%q}`, home.Info("private").ID)},
		{"vm_exec", `{"name":"private","command":"true"}`},
		{"vm_logs", `{"name":"private"}`},
		{"vm_run", `{"image":"private","command":"true"}`},
		{"vm_clone", `{"source":"private","name":"copy"}`},
		{"job_get", fmt.Sprintf(`{"job":%q}`, theirJob)},
		{"job_input", fmt.Sprintf(`{"job":%q,"stdin":"x"}`, theirJob)},
		{"job_cancel", fmt.Sprintf(`{"job":%q}`, theirJob)},
	} {
		refused(t, "not_found", server.Try(call[0], "%s", call[1]))
	}
	said := server.Try("vm_info", `{"name":"privat"}`).Text() +
		server.Try("job_list", "{}").Text() +
		server.Try("image_list", "{}").Text()
	if strings.Contains(said, "private") {
		t.Errorf("another's VM shows in %s", said)
	}
	refused(t, "denied", server.Try("vm_create", `{"name":"forever","ttl_s":0}`))
	refused(t, "denied", server.Try("vm_create", `{"name":"wide","net":"open"}`))
	refused(t, "denied", server.Try("vm_create",
		`{"name":"wide","net":"allowlist","allow":["host.mirage.internal:22"]}`))
	refused(t, "limit_exceeded", server.Try("vm_clone", `{"source":"mine","name":"more","count":2}`))
	contains(t, refused(t, "limit_exceeded", server.Try("vm_create", `{"name":"vast","disk_mb":260000}`)), "of disk")
	contains(t, refused(t, "already_exists", server.Try("vm_create", `{"name":"private"}`)), "not yours")

	// A restarted server is the same caller.
	do(home.MCP(dir, "--profile", "sandbox"), "vm_delete", `{"name":"mine","confirm":true}`)
}

func TestTheDiskQuotaCountsSnapshotsAndTheTrash(t *testing.T) {
	home := rig.New(t)
	home.Configure("sizes.default.disk = '256M'\nprofiles.sandbox.max_disk = '256M'")
	server, neighbour := home.MCP(t.TempDir(), "--profile", "sandbox"), home.MCP(t.TempDir(), "--profile", "sandbox")
	do(server, "vm_create", `{"name":"hoard","start":true}`)
	do(server, "vm_snapshot", `{"name":"hoard"}`)
	for range 5 { // each keeps another 50 MiB of memory
		do(server, "vm_exec", `{"name":"hoard","command":"head -c 52428800 /dev/urandom >/dev/shm/noise"}`)
		server.Try("vm_snapshot", `{"name":"hoard"}`)
	}
	refused(t, "limit_exceeded", server.Try("vm_snapshot", `{"name":"hoard"}`))

	do(server, "vm_delete", `{"name":"hoard","confirm":true,"force":true}`)
	do(neighbour, "vm_create", `{"name":"unaffected"}`)
	contains(t, home.Run("ls", "--deleted"), "hoard")
	do(server, "vm_create", `{"name":"next"}`)
	rig.Equal(t, "the trash gave way", strings.Contains(home.Run("ls", "--deleted"), "hoard"), false)
}

func TestAnAgentsVMExpiresUnstarted(t *testing.T) {
	home := rig.New(t)
	server := home.MCP(t.TempDir(), "--profile", "sandbox")
	do(server, "vm_create", `{"name":"forgotten"}`)
	do(server, "vm_create", `{"name":"rescued"}`)
	do(server, "vm_create", `{"name":"fresh","ttl_s":1}`)
	home.Run("create", "persons", "--ttl", "1s")
	home.Run("set", "rescued", "--ttl", "0")
	home.Run("set", "rescued", "--ttl", "1h")
	for _, name := range []string{"rescued", "persons", "forgotten"} {
		path := home.Info(name).Dir + "/vm.json"
		record, err := os.ReadFile(path)
		rig.Must(t, err)
		backdated := strings.Replace(string(record), `"unstarted": "2`, `"unstarted": "1`, 1)
		rig.Must(t, os.WriteFile(path, []byte(backdated), 0o600))
	}
	home.Refused("not_found", "info", "forgotten")
	rig.Equal(t, "VMs that stay", len(home.VMs()), 3)
	home.Run("recover", "forgotten")
	rig.Equal(t, "VMs after the recovery", len(home.VMs()), 4)
}

func TestANewTTLOfAnUnstartedVMCountsFromNow(t *testing.T) {
	home := rig.New(t)
	home.Configure("[profiles.default]\nttl = '8h'")
	server := home.MCP(t.TempDir(), "--toolsets", "all")
	earlier := fmt.Sprintf(`"unstarted": %q`, time.Now().Add(-3*time.Hour).Format(time.RFC3339))
	for _, name := range []string{"shortened", "capped", "renewed"} {
		do(server, "vm_create", `{"name":%q}`, name)
		path := home.Info(name).Dir + "/vm.json"
		record, err := os.ReadFile(path)
		rig.Must(t, err)
		backdated := regexp.MustCompile(`"unstarted": ".*"`).ReplaceAll(record, []byte(earlier))
		rig.Must(t, os.WriteFile(path, backdated, 0o600))
	}
	do(server, "vm_configure", `{"name":"shortened","ttl_s":7200}`)
	do(server, "vm_configure", `{"name":"capped","ttl_s":28800}`)
	home.Run("set", "renewed", "--ttl", "8h")
	for name, hours := range map[string]time.Duration{"shortened": 2, "capped": 5, "renewed": 8} {
		left := time.Until(rig.JSON[struct{ Expires time.Time }](home, "info", name).Expires)
		rig.Equal(t, "the time left to "+name, left.Round(time.Hour), hours*time.Hour)
	}
}

func TestNoWayRoundADenial(t *testing.T) {
	home := rig.New(t)
	home.Configure(`[profiles.careful]
extends = "default"
network = "public"
deny = ["vm_delete:keep", "vm_exec:keep", "vm_purge"]`)
	home.Run("create", "keep")
	home.Run("create", "wide", "--net", "open") // never started
	server, before := home.MCP(t.TempDir(), "--profile", "careful", "--toolsets", "all"), stateOf(t, home)
	for _, call := range [][2]string{
		{"vm_delete", fmt.Sprintf(`{"name":%q,"confirm":true}`, home.Info("keep").ID)},
		{"vm_delete", `{"name":"wide","confirm":true,"purge":true}`},
		{"vm_configure", `{"name":"KEEP","new_name":"free"}`},
		{"vm_configure", `{"name":"keep","ttl_s":1}`},
		{"vm_run", `{"image":"keep","command":"true"}`},
		{"vm_clone", `{"source":"wide","name":"copy"}`},
		{"config_set", `{"key":"profiles.careful.deny","value":""}`},
		{"config_set", `{"key":"trash_retention","value":"0"}`},
		{"config_set", `{"key":"network","value":"Open"}`},
		{"config_set", `{"key":"mirror_keyring","value":"/etc/passwd"}`},
		{"config_get", `{"key":"http"}`},
	} {
		refused(t, "denied", server.Try(call[0], "%s", call[1]))
	}
	unchanged(t, home, before)
	if all := server.Try("config_get", "{}").Text(); strings.Contains(all, "profiles.") {
		t.Errorf("config_get shows profiles: %s", all)
	}
	do(server, "vm_clone", `{"source":"wide","name":"narrow","net":"none"}`)
}

func TestHostFiles(t *testing.T) {
	project, outside := t.TempDir(), t.TempDir()
	home := rig.At(t, filepath.Join(project, "state"))
	if err := os.Symlink(outside, filepath.Join(project, "link")); err != nil {
		t.Fatal(err)
	}
	home.Configure("spares.max = 0")
	home.Run("create", "web")
	home.Run("create", "mounted", "--mount", outside+":/mnt:ro")
	server := home.MCP(project, "--toolsets", "all")
	for _, path := range []string{outside + "/file", "link/file", "../file", "state/file"} {
		refused(t, "denied", server.Try("vm_export", `{"name":"web","path":%q}`, path))
	}
	refused(t, "denied", server.Try("image_import", `{"image":"x","path":"state/config.toml"}`))
	refused(t, "denied", server.Try("vm_clone", `{"source":"mounted","name":"copy"}`))
	refused(t, "denied", server.Try("vm_start", `{"name":"mounted"}`))
	inRoot := home.MCP("/", "--toolsets", "all")
	refused(t, "denied", inRoot.Try("vm_export", `{"name":"web","path":%q}`, outside+"/file"))

	// The command plants a link where the copy, allowed before it ran, is to land.
	if err := os.Mkdir(filepath.Join(project, "src"), 0o700); err != nil {
		t.Fatal(err)
	}
	planted := server.Try("vm_run",
		`{"mounts":["src:/src"],"copy_out":["/etc/passwd:src/out/file"],"command":"ln -s %s /src/out"}`, outside)
	contains(t, planted.Text(), `"exit_code":0`, "failed_copies")
	if files, _ := os.ReadDir(outside); len(files) > 0 {
		t.Errorf("written outside: %v", files)
	}
	do(server, "vm_export", `{"name":"web","path":"web.mirage"}`)
	if _, err := os.Stat(filepath.Join(project, "web.mirage")); err != nil {
		t.Error(err)
	}
}

func TestApprovalAtTheHost(t *testing.T) {
	home := rig.New(t)
	home.Run("config", "set", "profiles.default.ask", "vm_create")
	server := home.MCP(t.TempDir())
	ask := func(name string) string {
		t.Helper()
		text := refused(t, "approval_required", server.Try("vm_create", `{"name":%q}`, name))
		return regexp.MustCompile(`mirage approve (\w+)`).FindStringSubmatch(text)[1]
	}

	id := ask("web")
	contains(t, home.Run("approve"), id, `vm_create {"name":"web"}`)
	home.Run("approve", id)
	home.Run("approve", ask("other"), "--deny")
	refused(t, "denied", server.Try("vm_create", `{"name":"other"}`))
	do(server, "vm_create", `{"name":"web"}`)
	if ask("web") == id {
		t.Error("the approval was not spent")
	}
	home.Refused("not_found", "approve", id)

	var story []string
	for _, entry := range auditOf(home) {
		story = append(story, entry.Op+" "+entry.Result)
	}
	contains(t, strings.Join(story, ", "),
		"config_set ok, vm_create approval_required, approval_answer ok, ", "vm_create denied, vm_create ok, ")
}

func TestAuditKeepsNoSecret(t *testing.T) {
	home := rig.New(t)
	home.Run("create", "web")
	token := strings.TrimSpace(home.Run("mcp", "token", "ci"))
	refused(t, "wrong_state", home.MCP(t.TempDir()).Try("vm_exec",
		`{"name":"web","command":"login --password canary","env":["KEY=canary"],"stdin":"canary"}`))
	for _, file := range []string{"audit/audit.jsonl", "config.toml"} {
		text, err := os.ReadFile(home.Path(file))
		if err != nil || strings.Contains(string(text), "canary") || strings.Contains(string(text), token) {
			t.Errorf("%s (%v): %s", file, err, text)
		}
	}
	got := auditOf(home, "--op", "vm_exec")
	if len(got) != 1 || got[0].Profile != "default" || got[0].Program != "rig" ||
		!strings.HasPrefix(got[0].Caller, "stdio:") {
		t.Errorf("got %+v", got)
	}
	contains(t, home.Run("audit", "--vm", "web"), "vm_exec", "wrong_state", "login --password [redacted]")
}

func TestSavedSettings(t *testing.T) {
	home := rig.New(t)
	save := func(text string) {
		if err := os.WriteFile(home.Path("config.toml"), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	save("\ufeff# mine  \r\nnetwork = \"none\"  \r\n[sizes.default] \r\nmemory = \"0.25g\" # small\r\n")
	home.Run("config", "set", "sizes.default.cpus", "2")
	contains(t, home.Run("create", "web", "--json"), `"memory_mb": 256`, `"cpus": 2`)

	save("network = \"none\"\n\n[sizes.default]\nmemroy = 256\n")
	contains(t, home.Refused("invalid_argument", "config", "get"),
		"line 4", "sizes.default.memroy", "Did you mean sizes.default.memory?")
}

func TestInstall(t *testing.T) {
	home, user := rig.New(t), t.TempDir()
	home.Env = append(home.Env, "HOME="+user, "XDG_CONFIG_HOME=",
		"CODEX_HOME=", "CLAUDE_CONFIG_DIR=", "GEMINI_CLI_HOME=")
	for client, file := range map[string]string{
		"claude-code":    ".claude.json",
		"claude-desktop": ".config/Claude/claude_desktop_config.json",
		"codex":          ".codex/config.toml",
		"cursor":         ".cursor/mcp.json",
		"gemini-cli":     ".gemini/settings.json",
		"vscode":         ".config/Code/User/mcp.json",
	} {
		printed := home.Run("mcp", "install", client, "--profile", "sandbox", "--print")
		if _, err := os.Stat(filepath.Join(user, file)); err == nil {
			t.Errorf("--print wrote %s", file)
		}
		home.Run("mcp", "install", client, "--profile", "sandbox")
		if written, err := os.ReadFile(filepath.Join(user, file)); err != nil || string(written) != printed {
			t.Errorf("%s: %v\n%s\nbeside\n%s", client, err, written, printed)
		}
		contains(t, printed, rig.Bin(t, "mirage"), `["mcp", "--profile", "sandbox"]`, home.Dir)

		contains(t, home.Run("mcp", "install", client, "--toolsets", "vm"), "Kept: --profile sandbox\n")
		contains(t, home.Run("mcp", "install", client), "already", "Kept: --profile sandbox; --toolsets vm\n")
		contains(t, home.Run("mcp", "install", client, "--print"),
			`["mcp", "--profile", "sandbox", "--toolsets", "vm"]`)
		contains(t, home.Run("mcp", "install", client, "--profile", "readonly", "--json"), `"--toolsets vm"`)
		written, err := os.ReadFile(filepath.Join(user, file))
		rig.Must(t, err)
		contains(t, string(written), `["mcp", "--profile", "readonly", "--toolsets", "vm"]`)
	}
}

func TestTheFolderOfAServer(t *testing.T) {
	user, err := filepath.EvalSymlinks(t.TempDir())
	rig.Must(t, err)
	app := filepath.Join(user, "my app")
	rig.Must(t, os.Mkdir(app, 0o700))
	home := rig.New(t)
	home.Env = append(home.Env, "HOME="+user)

	// The client starts the server elsewhere, so the entry needs an absolute path.
	install := home.Command("mcp", "install", "cursor", "--dir", "my app")
	install.Dir = user
	rig.Must(t, install.Run())
	contains(t, home.Run("mcp", "install", "cursor", "--print"), `["mcp", "--dir", "`+app+`"]`)

	contains(t, home.Try("mcp", "install", "cursor", "--print", "--dir", user).Stderr, "no host files")
	contains(t, home.Refused("invalid_argument", "mcp", "--dir", app+"/absent"), "not a folder")

	contains(t, home.Try("mcp", "install", "codex", "--print", "--profile", "sandbox").Stderr, "add --dir FOLDER")

	// The profile sandbox has the folder as a workspace if it was named, and cannot mount it.
	const readProfile = `{"uri":"mirage://workspace"}`
	named := home.MCP("/", "--profile", "sandbox", "--dir", app)
	contains(t, string(named.Request("resources/read", readProfile)), app, `apply_needs_approval\":true`)
	const mounting = `{"name":"web","mounts":[".:/app"]}`
	contains(t, named.Try("vm_create", mounting).Text(), "denied", app+" only as a workspace")
	started := home.MCP(app, "--profile", "sandbox")
	contains(t, started.Try("vm_create", mounting).Text(), "denied", "It has no folder")

	// It is the same caller as a server that was started there.
	home.MCP("/", "--dir", app).Try("vm_list", "{}")
	contains(t, home.Run("audit", "--json", "--op", "vm_list", "-n", "1"), `"stdio:`+app+`"`)
}
