package fleet_test

import (
	"bufio"
	"fmt"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func (c *cluster) on(host string, args ...string) string {
	return c.user.Run("env", append([]string{"MIRAGE_HOME=" + c.homes[host], c.user.Dir + "/bin/mirage"}, args...)...)
}

// finish returns the text of a tool's result, which may have become a job.
func finish(t *testing.T, agent *rig.Server, reply rig.ToolResult) string {
	t.Helper()
	for strings.Contains(reply.Text(), `"running":true`) {
		reply = agent.Try("job_get", `{"job":%q}`, rig.Decode[result](t, reply.StructuredContent).Job)
	}
	return reply.Text()
}

func testAsOnOneHost(t *testing.T, _ *cluster, h *rig.Home) {
	startBox(h)
	dir := t.TempDir()
	agent := h.MCP(dir)
	h.Run("create", "off", "--on", "one")
	h.Refused("wrong_state", "exec", "off", "-d", "--", "true")
	h.Refused("invalid_argument", "run", "-d", "--on", "one", "--allow", "not a host", "--", "true")
	rig.Contains(t, agent.Try("vm_exec", `{"name":"off","command":"true","background":true}`).Text(), "wrong_state")
	h.Run("rm", "--purge", "off")

	terminal := rig.Call[result](agent, "vm_exec",
		`{"name":"box","command":"echo $PAGER $TERM","tty":true,"env":["TERM=mine"]}`)
	rig.Contains(t, terminal.Stdout, "cat mine")

	fed := rig.Call[result](agent, "vm_exec", `{"name":"box","command":"cat","stdin":"first ","background":true}`)
	h.Run("job", "input", fed.Job, "second", "--eof")
	rig.Equal(t, "the job's output", h.Run("job", "get", "--follow", fed.Job), "first second\n")

	// The hosts' user cannot read these files, so only the front can have copied them.
	rig.Must(t, os.Mkdir(dir+"/src", 0o700))
	rig.Must(t, os.WriteFile(dir+"/src/a", []byte("sent\n"), 0o600))
	rig.Must(t, os.WriteFile(dir+"/src/.env", []byte("KEY=1\n"), 0o600))
	h.Run("run", "--copy-in", dir+"/src:/src", "--copy-out", "/out:"+dir+"/out", "--", "cat /src/a /src/.env > /out")
	out, err := os.ReadFile(dir + "/out")
	rig.Must(t, err)
	rig.Equal(t, "a file there and back", string(out), "sent\nKEY=1\n")
	listed := finish(t, agent, agent.Try("vm_run", `{"command":"ls -A /src","copy_in":["src:/src"]}`))
	rig.Contains(t, listed, `a\n"`, "leaves credentials out")
	rig.Contains(t, agent.Try("vm_run", `{"command":"true","copy_in":["/etc:/src"]}`).Text(), "denied")
	h.Refused("not_found", "run", "--copy-in", dir+"/absent:/src", "--", "true")
	rig.Contains(t, h.Try("run", "--copy-out", "/absent:"+dir+"/none", "--", "true").Stderr,
		"/absent was not copied out", "in the trash")
	awaitAllocations(t, h, 1, 0)
}

func testCheckpoints(t *testing.T, _ *cluster, h *rig.Home) {
	h.Run("create", "box", "--on", "one", "--start", "--checkpoints", "2")
	rig.Contains(t, h.Try("exec", "box", "--", "echo old > /f").Stderr, "revert box checkpoint-1")
	copied := h.Pipe(strings.NewReader("new"), "cp", "/dev/stdin", "box:/f")
	rig.Contains(t, copied.Stderr, "revert box checkpoint-2")
	h.Run("revert", "box")
	rig.Equal(t, "the file", h.Sh("box", "cat /f"), "old")
}

func testApprovals(t *testing.T, c *cluster, h *rig.Home) {
	startBox(h)
	const profile = "[profiles.careful]\nextends = 'default'\nask = ['vm_exec']\n"
	h.Configure(profile)
	defer h.Configure("")
	for host := range c.homes {
		c.on(host, "config", "set", "profiles.careful.extends", "default")
		c.on(host, "config", "set", "profiles.careful.ask", "vm_exec")
	}
	agent := h.MCP(t.TempDir(), "--profile", "careful")
	approve := func(refusal string) {
		h.Run("approve", regexp.MustCompile(`mirage approve (\w+)`).FindStringSubmatch(refusal)[1])
	}
	const call = `{"name":"box","command":"sh","stdin":%q,"background":%t}`
	asked := agent.Try("vm_exec", call, "echo shown", false).Text()
	rig.Contains(t, asked, "approval_required")
	rig.Contains(t, c.on("one", "approve"), "echo shown")
	approve(asked)

	rig.Contains(t, agent.Try("vm_exec", call, "echo swapped", false).Text(), "approval_required")
	rig.Contains(t, agent.Try("vm_exec", call, "echo shown", true).Text(), "approval_required")
	rig.Equal(t, "output", rig.Call[result](agent, "vm_exec", call, "echo shown", false).Stdout, "shown\n")

	// A person whose identity has the profile can also pipe input in.
	person := front(t, c.frontToken)
	identity := h.Run("fleet", "grant", "person", "--profile", "careful")
	rig.Must(t, os.WriteFile(person.Path("granted.pem"), []byte(identity), 0o600))
	person.Run("fleet", "join", person.Path("granted.pem"))
	approve(person.Try("exec", "box", "--", "sh").Stderr)
	rig.Contains(t, person.Pipe(strings.NewReader("echo piped"), "exec", "-i", "box", "--", "sh").Stderr,
		"approval_required")
	rig.Contains(t, c.on("one", "approve"), `"open_stdin":true`)
	person.Run("exec", "box", "--", "sh")
}

func testOneName(t *testing.T, _ *cluster, h *rig.Home) {
	h.Run("create", "old", "--on", "mac")
	var calls sync.WaitGroup
	for _, args := range []string{
		"create same --on one", "create SAME --on two", "create same", "set old --name same --on mac",
	} {
		calls.Go(func() {
			if outcome := h.Try(strings.Fields(args)...); outcome.Code != 0 {
				rig.Contains(t, outcome.Stderr, "already_exists")
			}
		})
	}
	calls.Wait()
	rig.Equal(t, "VMs with the name in "+states(h), strings.Count(strings.ToLower(states(h)), "same"), 1)
	h.Run("rm", "--purge", "same")
	h.Try("rm", "--purge", "old")
	h.Run("create", "same")
	h.Run("rm", "--purge", "same")
}

func testFrozen(t *testing.T, c *cluster, h *rig.Home) {
	startBox(h)
	h.Run("create", "elsewhere", "--on", "two")
	log, err := os.ReadFile(c.homes["one"] + "/logs/front.log")
	rig.Must(t, err)
	starts := regexp.MustCompile(`"started","role":"mirage fleet serve","pid":(\d+)`).FindAllSubmatch(log, -1)
	var endpoint int
	_, err = fmt.Sscan(string(starts[len(starts)-1][1]), &endpoint)
	rig.Must(t, err)

	var stderr strings.Builder
	stream := h.Command("exec", "box", "--", "echo; sleep 600")
	stream.Stderr = &stderr
	stdout, err := stream.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, stream.Start())
	_, err = bufio.NewReader(stdout).ReadByte()
	rig.Must(t, err)

	thaw := rig.Freeze(t, endpoint)
	rig.Equal(t, "states", states(h), "box unreachable, elsewhere stopped")
	rig.Contains(t, h.Refused("unavailable", "info", "box"), "Nothing was done")
	_ = stream.Wait()
	rig.Contains(t, stderr.String(), "[unavailable]")
	thaw()

	rig.Freeze(t, c.agents["server"].Pid)
	rig.Contains(t, h.Refused("unavailable", "ls"), "Nomad did not answer")
}
