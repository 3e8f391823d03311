package policy_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/approval"
	"github.com/mirage/mirage/pkg/internal/front/access/audit"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/services"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

func TestMain(m *testing.M) { machinetest.Main(m) }

// world is a home on the fake driver, in which a person and an agent make real calls.
type world struct {
	t       *testing.T
	host    *services.Services
	local   *engine.Engine
	project string
	// settings are those of the home before any profile.
	settings      string
	person, agent caller
}

// newWorld gives the agent the profile "test", which extends the default one.
func newWorld(t *testing.T) *world {
	t.Helper()
	w := &world{t: t, host: machinetest.New(t)}
	var err error
	w.project, err = filepath.EvalSymlinks(t.TempDir())
	rig.Must(t, err)
	w.local, err = engine.New(engine.Options{})
	rig.Must(t, err)
	t.Cleanup(w.local.Close)
	settings, err := os.ReadFile(w.host.Home.SettingsFile())
	rig.Must(t, err)
	w.settings = string(settings) + "sizes.default.disk = '64M'\n"
	w.person = caller{w, op.Client{Name: "cli", Dir: w.project}}
	w.agent = w.under("test")
	w.profile("")
	return w
}

func (w *world) under(profile string) caller {
	return caller{w, op.Client{Name: "agent", Profile: profile, Dir: w.project}}
}

// profile replaces the keys of the agent's profile.
func (w *world) profile(keys string) {
	w.t.Helper()
	path := w.host.Home.SettingsFile()
	rig.Must(w.t, os.WriteFile(path+".new", []byte(w.settings+"[profiles.test]\nextends = 'default'\n"+keys), 0o600))
	rig.Must(w.t, os.Rename(path+".new", path))
}

// command returns the key for a policy command that runs a shell script in dir.
func (w *world) command(dir, script string) string {
	path := filepath.Join(dir, "policy.sh")
	rig.Must(w.t, os.WriteFile(path, fmt.Appendf(nil, "cd '%s'\n%s", dir, script), 0o600))
	return fmt.Sprintf("command = ['sh', %q]\n", path)
}

func (w *world) write(name, content string) {
	w.t.Helper()
	path := filepath.Join(w.project, name)
	rig.Must(w.t, os.MkdirAll(filepath.Dir(path), 0o755))
	rig.Must(w.t, os.WriteFile(path, []byte(content), 0o644))
}

func (w *world) vm(name string) *store.VM {
	w.t.Helper()
	v, err := w.host.Home.Find(name)
	rig.Must(w.t, err)
	return v
}

func (w *world) imageID(name string) string {
	image, _ := w.host.Home.Images().Get(name)
	return image.ID
}

func (w *world) waiting() []approval.Request {
	w.t.Helper()
	requests, err := approval.In(w.host.Home).Waiting()
	rig.Must(w.t, err)
	return requests
}

// answer decides the request that a call has ended with.
func (w *world) answer(outcome error, granted bool) {
	w.t.Helper()
	expectCode(w.t, "the call that was to ask", outcome, api.CodeApprovalRequired)
	w.person.do("approval_answer", `{"id":%q,"granted":%t}`, errdefs.From(outcome).Approval, granted)
}

// results returns how each recorded call of an operation by the agent has ended.
func (w *world) results(operation string) (results []string) {
	w.t.Helper()
	trail, err := os.ReadFile(filepath.Join(w.host.Home.AuditDir(), "audit.jsonl"))
	rig.Must(w.t, err)
	for line := range bytes.Lines(trail) {
		var entry audit.Entry
		rig.Must(w.t, json.Unmarshal(line, &entry))
		if entry.Op == operation && entry.Caller == "agent" && entry.Result != audit.Started {
			results = append(results, entry.Result)
		}
	}
	return results
}

// meanwhile makes an agent's call, and runs change between the gate's check and the run.
func (w *world) meanwhile(change func(), operation, args string) (string, error) {
	w.t.Helper()
	dir := w.t.TempDir()
	rig.Must(w.t, syscall.Mkfifo(filepath.Join(dir, "go"), 0o600))
	w.profile("without_approval = ['*']\n" + w.command(dir, `touch asked; cat go; echo '{"decision":"allow"}'`))
	defer w.profile("")
	var result string
	outcome := make(chan error, 1)
	go func() {
		var err error
		result, err = w.agent.try(operation, "%s", args)
		outcome <- err
	}()
	rig.Eventually(w.t, "the policy command is asked", func() bool {
		_, err := os.Stat(filepath.Join(dir, "asked"))
		if err != nil && len(outcome) > 0 {
			w.t.Fatalf("%s did not reach the policy command: %v", operation, <-outcome)
		}
		return err == nil
	})
	change()
	rig.Must(w.t, os.WriteFile(filepath.Join(dir, "go"), nil, 0o600))
	err := <-outcome
	return result, err
}

// caller makes calls through the whole pipeline.
type caller struct {
	world  *world
	client op.Client
}

func (c caller) try(operation, format string, values ...any) (string, error) {
	request := op.Request{Op: operation, Args: fmt.Appendf(nil, format, values...), Client: c.client}
	result, err := c.world.local.Call(c.world.t.Context(), request)
	return string(result.Value), err
}

func (c caller) do(operation, format string, values ...any) string {
	c.world.t.Helper()
	result, err := c.try(operation, format, values...)
	if err != nil {
		c.world.t.Fatalf("%s %s: %v", operation, fmt.Sprintf(format, values...), err)
	}
	return result
}

func (c caller) refused(code api.Code, operation, format string, values ...any) {
	c.world.t.Helper()
	_, err := c.try(operation, format, values...)
	expectCode(c.world.t, operation+" "+fmt.Sprintf(format, values...), err, code)
}

// asks makes a call that must wait for approval, and returns the error that names the request.
func (c caller) asks(operation, format string, values ...any) error {
	c.world.t.Helper()
	_, err := c.try(operation, format, values...)
	expectCode(c.world.t, operation+" "+fmt.Sprintf(format, values...), err, api.CodeApprovalRequired)
	return err
}

func expectCode(t *testing.T, what string, err error, code api.Code) {
	t.Helper()
	if !errdefs.Is(err, code) {
		t.Fatalf("%s: got %v, want %s", what, err, code)
	}
}

func expectList(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s: got %q, want %q", what, got, want)
	}
}
