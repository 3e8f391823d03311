package mcp

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

type commandResult struct {
	ExitCode       *int `json:"exit_code"`
	Stdout, Stderr string
	TimedOut       bool `json:"timed_out"`
	Truncated      bool
	Running, More  bool
	Job, Next      string
	State          string
	NextOffset     int64 `json:"next_offset"`
}

type vmPage struct {
	VMs        []rig.VM
	NextCursor string `json:"next_cursor"`
}

var errorText = regexp.MustCompile(`(?s)^(\w+): .+\nretryable: (true|false)\nnext: \S.+$`)

// refused checks that a call failed in the documented form, and returns the text.
func refused(t *testing.T, code string, result rig.ToolResult) string {
	t.Helper()
	parts := errorText.FindStringSubmatch(result.Text())
	if !result.IsError || parts == nil || parts[1] != code || result.StructuredContent != nil {
		t.Fatalf("want the error %s, got %.500s", code, result.Text())
	}
	return result.Text()
}

func contains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%.1000q lacks %q", text, want)
		}
	}
}

// finish waits out a call that the host was too busy to end in time.
func finish(server *rig.Server, result commandResult) commandResult {
	for result.Running {
		result = rig.Call[commandResult](server, "job_get", `{"job":%q,"wait_s":45}`, result.Job)
	}
	return result
}

// do is rig.Call for a call that may become a job.
func do(server *rig.Server, tool, arguments string, values ...any) commandResult {
	return finish(server, rig.Call[commandResult](server, tool, arguments, values...))
}

func TestListsOfAnEmptyHome(t *testing.T) {
	server := rig.New(t).MCP(t.TempDir())
	for tool, want := range map[string]string{
		"vm_list":    `{"vms":[]}`,
		"job_list":   `{"jobs":[]}`,
		"image_list": `"images":[`,
	} {
		result := server.Try(tool, "{}")
		contains(t, result.Text(), want)
		if strings.Contains(result.Text(), "null") || string(result.StructuredContent) != result.Text() {
			t.Errorf("%s: %s beside %s", tool, result.Text(), result.StructuredContent)
		}
	}
}

func TestBadArgumentsSayWhatToSend(t *testing.T) {
	server := rig.New(t).MCP(t.TempDir())
	for arguments, want := range map[string]string{
		`{"cmd":"true"}`:                              "Did you mean command?",
		`{"timeout":1}`:                               "Did you mean timeout_s?",
		`{"comand":"true"}`:                           "Did you mean command?",
		`{"command":"true","cpus":-1}`:                "cpus must be at least 1",
		`{"cwd":"` + strings.Repeat("x", 4097) + `"}`: "cwd must be at most 4096 characters",
		`{"command":"true","cpus":"two"}`:             "cpus must be a number",
		`{"command":"true","arch":"mips"}`:            "amd64",
		`{"command":"true","argv":["true"]}`:          "both command and argv",
	} {
		contains(t, refused(t, "invalid_argument", server.Try("vm_run", "%s", arguments)), want)
	}
}

// zeroArguments returns what a model that leaves nothing out sends for each argument.
func zeroArguments(input *schema) map[string]json.RawMessage {
	zeros := map[string]string{"string": `""`, "integer": "0", "number": "0", "boolean": "false", "array": "[]"}
	arguments := map[string]json.RawMessage{"wait_for_previous": json.RawMessage("true")}
	for name, property := range input.Properties {
		arguments[name] = json.RawMessage(zeros[property.Type])
	}
	return arguments
}

func TestAModelThatFillsInEveryArgument(t *testing.T) {
	server := rig.New(t).MCP(t.TempDir(), "--toolsets", "all")
	tools := listTools(t, server)
	try := func(name, given string) rig.ToolResult {
		arguments := zeroArguments(parseSchema(t, tools[slices.Index(namesOf(tools), name)].InputSchema))
		rig.Must(t, json.Unmarshal([]byte(given), &arguments))
		encoded, err := json.Marshal(arguments)
		rig.Must(t, err)
		return server.Try(name, "%s", encoded)
	}
	contains(t, try("vm_list", `{}`).Text(), `{"vms":[]}`)
	// These get as far as looking for the VM.
	refused(t, "not_found", try("vm_exec", `{"name":"absent","command":"true"}`))
	refused(t, "not_found", try("file_read", `{"name":"absent","path":"/a"}`))
	refused(t, "not_found", try("vm_clone", `{"source":"absent","name":"copy"}`))
	// Without a name this would empty the whole trash.
	contains(t, refused(t, "invalid_argument", try("vm_purge", `{"confirm":true}`)), "name is empty")
	// This would drop the VM's mounts, secrets and rules along the way.
	contains(t, refused(t, "invalid_argument", try("vm_configure", `{"name":"absent","cpus":2}`)), "secrets, mounts")
	refused(t, "not_found", server.Try("vm_configure", `{"name":"absent","cpus":2,"net":"","memory_mb":0}`))
	refused(t, "not_found", server.Try("vm_configure", `{"name":"absent","net":null,"mounts":[],"ttl_s":0}`))
}

func TestVMsThatNeverStart(t *testing.T) {
	home := rig.New(t)
	server := home.MCP(t.TempDir())
	do(server, "vm_create", `{"name":"base"}`)
	do(server, "vm_clone", `{"source":"base","name":"web","count":52}`)

	t.Run("a list has the advertised page size, and its pages make the whole", func(t *testing.T) {
		first := rig.Call[vmPage](server, "vm_list", "{}")
		rest := rig.Call[vmPage](server, "vm_list", `{"cursor":%q}`, first.NextCursor)
		all := slices.Concat(first.VMs, rest.VMs)
		sorted := slices.IsSortedFunc(all, func(a, b rig.VM) int { return strings.Compare(a.Name, b.Name) })
		if len(first.VMs) != 50 || len(all) != 53 || rest.NextCursor != "" || !sorted {
			t.Errorf("pages of %d and %d: %v", len(first.VMs), len(rest.VMs), all)
		}
	})
	t.Run("a typo gets its near match", func(t *testing.T) {
		contains(t, refused(t, "not_found", server.Try("vm_info", `{"name":"bsae"}`)),
			"Did you mean base?", "retryable: false", "vm_list")
	})
	t.Run("a repeated create makes no second VM", func(t *testing.T) {
		refused(t, "already_exists", server.Try("vm_create", `{"name":"BASE"}`))
	})
	t.Run("a delete needs confirming and can be tried dry", func(t *testing.T) {
		do(server, "vm_create", `{"name":"doomed"}`)
		before := stateOf(t, home)
		contains(t, refused(t, "invalid_argument", server.Try("vm_delete", `{"name":"doomed"}`)), "confirm")
		dryRun := server.Try("vm_delete", `{"name":"doomed","dry_run":true}`)
		contains(t, dryRun.Text(), `"name":"doomed"`, `"dry_run":true`)
		unchanged(t, home, before)
		contains(t, server.Try("vm_delete", `{"name":"doomed","confirm":true}`).Text(), "recoverable_until")
		refused(t, "not_found", server.Try("vm_delete", `{"name":"doomed","confirm":true}`))
	})
	t.Run("names complete", func(t *testing.T) {
		reply := server.Request("completion/complete", `{
			"ref":{"type":"ref/resource","uri":"mirage://vms/{name}/logs/{source}"},
			"argument":{"name":"name","value":"WEB-9"}}`)
		contains(t, string(reply), `"values":["web-9"]`)
	})
}

func TestOnARunningVM(t *testing.T) {
	home, dir := rig.New(t), t.TempDir()
	server := home.MCP(dir, "--toolsets", "all")
	do(server, "vm_create", `{"name":"web","start":true}`)

	t.Run("a failing command is an ordinary result", func(t *testing.T) {
		got := do(server, "vm_exec", `{"name":"web","command":"echo '<a&b>'; echo oops >&2; exit 3"}`)
		if *got.ExitCode != 3 || got.Stdout != "<a&b>\n" || got.Stderr != "oops\n" {
			t.Errorf("got %+v", got)
		}
		got = do(server, "vm_exec", `{"name":"web","command":"sleep 100","timeout_s":0.2}`)
		if !got.TimedOut || *got.ExitCode != 124 {
			t.Errorf("got %+v", got)
		}
		contains(t, server.Try("vm_exec", `{"name":"web","argv":["echo","<a&b>"]}`).Text(), "<a&b>")
	})
	t.Run("a guest's cat cannot read the protocol", func(t *testing.T) {
		if got := do(server, "vm_exec", `{"name":"web","command":"cat"}`); *got.ExitCode != 0 || got.Stdout != "" {
			t.Errorf("got %+v", got)
		}
		noChildHoldsTheProtocol(t, home, server)
	})
	t.Run("long output keeps its ends, and the rest can be fetched", func(t *testing.T) {
		got := rig.Call[commandResult](server, "vm_exec", `{"name":"web","command":"seq 1000000"}`)
		isCut := got.Truncated && len(got.Stdout) <= 10_000
		hasBothEnds := strings.HasPrefix(got.Stdout, "1\n2\n") && strings.HasSuffix(got.Stdout, "\n1000000\n")
		pointsToTheRest := regexp.MustCompile(`^\d+ bytes .* job_get`).MatchString(got.Next)
		// On a busy host the call may have become a job.
		if !got.Running && (!isCut || !hasBothEnds || !pointsToTheRest) {
			t.Fatalf("%d bytes, truncated %t, next %q", len(got.Stdout), got.Truncated, got.Next)
		}
		lines := 0
		page := commandResult{More: true}
		for page.More || page.Running {
			const arguments = `{"job":%q,"offset":%d,"max_bytes":1000000,"wait_s":45}`
			page = rig.Call[commandResult](server, "job_get", arguments, got.Job, page.NextOffset)
			lines += strings.Count(page.Stdout, "\n")
		}
		if lines != 1_000_000 {
			t.Errorf("fetched %d lines", lines)
		}
	})
	t.Run("read-only tools change nothing", func(t *testing.T) {
		before := stateOf(t, home)
		for _, tool := range listTools(t, server) {
			if *tool.Annotations.ReadOnlyHint {
				server.Try(tool.Name, "%s", plausibleArguments(t, tool, "web"))
			}
		}
		unchanged(t, home, before)
	})
	t.Run("the resources show the workspace and the logs", func(t *testing.T) {
		read := func(uri string) string {
			reply := server.Request("resources/read", fmt.Sprintf(`{"uri":%q}`, uri))
			return rig.Decode[struct{ Contents []struct{ Text string } }](t, reply).Contents[0].Text
		}
		contains(t, read("mirage://workspace"),
			`"name":"default"`, filepath.Base(dir)+`"]`, `"name":"web"`, `"mounts":[]`, `"net":"none"`)
		contains(t, read("mirage://vms/web/logs/supervisor"), `"source":"supervisor"`)
	})
	t.Run("a job outlives a killed server", func(t *testing.T) {
		first := home.In(t).MCP(dir)
		job := rig.Call[commandResult](first, "vm_exec",
			`{"name":"web","command":"read word; echo got $word","background":true}`)
		if err := first.Process.Kill(); err != nil {
			t.Fatal(err)
		}
		rig.Call[struct{}](server, "job_input", `{"job":%q,"stdin":"it\n"}`, job.Job)
		if got := finish(server, job); got.Stdout != "got it\n" {
			t.Errorf("got %+v", got)
		}
	})
	t.Run("a running VM is not deleted without force", func(t *testing.T) {
		contains(t, refused(t, "wrong_state", server.Try("vm_delete", `{"name":"web","confirm":true}`)), "force")
	})
	t.Run("idempotent tools can be called twice", func(t *testing.T) {
		for _, step := range [][2]string{{"vm_start", "running"}, {"vm_pause", "paused"}, {"vm_resume", "running"}} {
			for range 2 {
				if got := do(server, step[0], `{"name":"web"}`); got.State != step[1] {
					t.Errorf("%s: %+v", step[0], got)
				}
			}
		}
	})
	t.Run("twenty slow calls do not hold up vm_stop", func(t *testing.T) {
		home := home.In(t)
		home.Run("clone", "web", "busy", "--start")
		defer home.Run("rm", "--force", "--purge", "busy")
		var slow sync.WaitGroup
		for i := range 20 {
			slow.Go(func() { server.Try("vm_exec", `{"name":"busy","command":"touch /tmp/slow%d; sleep 1000"}`, i) })
		}
		rig.Eventually(t, "all twenty run", func() bool {
			return home.Sh("busy", "ls /tmp | grep -c slow || true") == "20"
		})
		if got := do(server, "vm_stop", `{"name":"busy","force":true}`); got.State != "stopped" {
			t.Errorf("got %+v", got)
		}
		slow.Wait()
		// Had they waited for their turn, they would have passed 50 s and become jobs.
		if listed := server.Try("job_list", "{}").Text(); strings.Contains(listed, "sleep 1000") {
			t.Errorf("jobs: %.500s", listed)
		}
	})
}

// noChildHoldsTheProtocol looks for the server's two pipes in every other process.
func noChildHoldsTheProtocol(t *testing.T, home *rig.Home, server *rig.Server) {
	t.Helper()
	pipesOf := func(pid int) (pipes []string) {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid))
		for _, descriptor := range descriptors {
			if target, _ := os.Readlink(descriptor); strings.HasPrefix(target, "pipe:") {
				pipes = append(pipes, target)
			}
		}
		return pipes
	}
	// The protocol's pipes are those that the server shares with this test, apart from the ones
	// that both have inherited from go test.
	ours, inherited := pipesOf(os.Getpid()), pipesOf(os.Getppid())
	protocol := slices.DeleteFunc(pipesOf(server.Process.Pid), func(pipe string) bool {
		return !slices.Contains(ours, pipe) || slices.Contains(inherited, pipe)
	})
	isProtocol := func(pipe string) bool { return slices.Contains(protocol, pipe) }
	if len(protocol) != 2 {
		t.Fatalf("the server shares %v with its client", protocol)
	}
	for _, process := range home.Processes() {
		if process.PID != server.Process.Pid && slices.ContainsFunc(pipesOf(process.PID), isProtocol) {
			t.Errorf("%s has inherited the protocol's stream", process.Program)
		}
	}
}

// The rig fails a test on any line of stdout that is not JSON-RPC.
func TestFailuresStayOffStdout(t *testing.T) {
	home, programs := rig.New(t), t.TempDir()
	home.Run("create", "web")
	for _, name := range []string{"qemu-system-x86_64", "qemu-system-aarch64"} {
		const noisy = "#!/bin/sh\necho noise; echo more noise >&2; exit 1\n"
		rig.Must(t, os.WriteFile(filepath.Join(programs, name), []byte(noisy), 0o700))
	}
	home.Env = append(home.Env, "PATH="+programs+":"+os.Getenv("PATH"))
	server := home.MCP(t.TempDir())
	if result := server.Try("vm_start", `{"name":"web"}`); !result.IsError || !errorText.MatchString(result.Text()) {
		t.Errorf("a failing hypervisor gave %s", result.Text())
	}
	refused(t, "not_found", server.Try("vm_run", `{"image":"absent:1","command":"true"}`))
}

func TestRunLeavesNoVM(t *testing.T) {
	home := rig.New(t)
	home.Configure("spares.max = 0")
	server := home.MCP(t.TempDir())
	gone := func(t *testing.T) {
		t.Helper()
		rig.Eventually(t, "the VM is gone", func() bool {
			isNotAFront := func(p rig.Process) bool { return p.Program != "mirage" }
			return len(home.VMs()) == 0 && !slices.ContainsFunc(home.Processes(), isNotAFront)
		})
	}
	for _, arguments := range []string{
		`{"command":"true"}`,
		`{"argv":["/absent"]}`,
		`{"command":"sleep 100","timeout_s":0.1}`,
	} {
		do(server, "vm_run", "%s", arguments)
		gone(t)
	}

	job := rig.Call[commandResult](server, "vm_run", `{"command":"sleep 1000","background":true}`)
	if got := rig.Call[commandResult](server, "job_cancel", `{"job":%q}`, job.Job); got.State != "cancelled" {
		t.Errorf("got %+v", got)
	}
	gone(t)

	var call sync.WaitGroup
	call.Go(func() { server.Try("vm_run", `{"command":"sleep 1000"}`) })
	rig.Eventually(t, "the VM runs", func() bool { return len(home.VMs()) == 1 })
	if err := server.Process.Kill(); err != nil {
		t.Fatal(err)
	}
	call.Wait()
	gone(t)
}

// plausibleArguments fills in what a tool requires, aimed at the given VM.
func plausibleArguments(t *testing.T, tool tool, name string) json.RawMessage {
	t.Helper()
	input, arguments := parseSchema(t, tool.InputSchema), map[string]any{}
	samples := map[string]any{
		"name":    name,
		"source":  name,
		"confirm": true,
		"force":   true,
		"command": "touch /changed",
		"path":    "/etc/hostname",
		"actions": []map[string]string{{"type": "type", "text": "x"}},
	}
	for key, property := range input.Properties {
		if sample, ok := samples[key]; ok && property.Enum == nil {
			arguments[key] = sample
		} else if slices.Contains(input.Required, key) {
			arguments[key] = "x"
		}
	}
	text, err := json.Marshal(arguments)
	if err != nil {
		t.Fatal(err)
	}
	return text
}
