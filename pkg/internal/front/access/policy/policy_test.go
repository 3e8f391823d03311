package policy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/ops"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// site is a home with the profile "test", and a project folder that a server of
// that profile was started in.
type site struct {
	*testing.T
	gate   Gate
	client op.Client
}

func newSite(t *testing.T, profile string) site {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	t.Setenv("MIRAGE_HOME", filepath.Join(root, "project", "state"))
	home, err := store.Open()
	check(t, err)
	check(t, os.WriteFile(home.SettingsFile(), []byte("[profiles.test]\n"+profile), 0o600))
	return site{
		T:      t,
		gate:   Gate{Home: home, Catalog: ops.Catalog()},
		client: op.Client{Name: "agent", Profile: "test", Dir: filepath.Dir(home.Dir)},
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (s site) addVM(name, owner string, machine vm.Config) {
	stage, err := s.gate.Home.Stage()
	check(s.T, err)
	record := store.Record{Name: name, Owner: owner, Bundle: vm.Bundle{Config: machine}}
	_, claim, err := s.gate.Home.Create(s.Context(), stage, record)
	check(s.T, err)
	check(s.T, claim.Close())
}

func (s site) authorize(operation string, needs op.Needs) (op.Grant, error) {
	described, err := s.gate.Catalog.Find(operation)
	check(s.T, err)
	return s.gate.Authorize(s.Context(), op.Intent{
		ID:     vm.NewID(),
		Op:     described.Facts(),
		Client: s.client,
		Args:   []byte("{}"),
		Needs:  needs,
	})
}

const allowed api.Code = ""

func (s site) expect(want api.Code, operation string, needs op.Needs) {
	s.Helper()
	grant, err := s.authorize(operation, needs)
	if err == nil {
		grant.Release()
	}
	if (err == nil) != (want == allowed) || err != nil && !errdefs.Is(err, want) {
		s.Errorf("%s %+v: got %v, want %q", operation, needs, err, want)
	}
}

func using(names ...string) op.Needs { return op.Needs{VMs: names} }

func making(name string, machine vm.Config, from ...string) op.Needs {
	return op.Needs{VMs: from, Creates: []string{name}, Config: &machine}
}

func TestRules(t *testing.T) {
	s := newSite(t, `allow = ["vm_*:ci-*", "vm_clone:base", "vm_create", "job_*"]
ask = ["@destroy:ci-*"]
deny = ["vm_delete:ci-keep"]`)
	s.expect(allowed, "vm_exec", using("CI-1"))
	s.expect(api.CodeDenied, "vm_exec", using("base"))
	s.expect(api.CodeDenied, "file_read", using("ci-1"))
	s.expect(api.CodeDenied, "vm_run", op.Needs{})
	s.expect(allowed, "vm_clone", making("ci-2", vm.Config{}, "base"))
	s.expect(api.CodeDenied, "vm_clone", making("mine", vm.Config{}, "base"))
	s.expect(api.CodeDenied, "job_get", op.Needs{VMs: []string{"ci-1"}, Requires: []string{"file_read"}})
	s.expect(allowed, "job_get", op.Needs{VMs: []string{"ci-1"}, Requires: []string{"vm_exec"}})
	s.expect(api.CodeDenied, "vm_create", making("ci-3", vm.Config{}, "private"))
	s.expect(api.CodeApprovalRequired, "vm_delete", using("ci-1"))
	s.expect(api.CodeDenied, "vm_delete", using("ci-keep"))
}

func TestNoOtherOperationGetsRoundADenial(t *testing.T) {
	s := newSite(t, `allow = ["*"]
ask = ["vm_start:slow"]
deny = ["vm_exec:prod", "file_read:vault", "vm_clone:unique", "image_pull", "vm_create:x*"]`)
	s.expect(allowed, "vm_run", op.Needs{})
	s.expect(api.CodeDenied, "vm_run", using("prod"))
	s.expect(api.CodeDenied, "vm_run", using("unique"))
	s.expect(api.CodeDenied, "vm_run", op.Needs{Implies: []string{"image_pull"}})
	s.expect(api.CodeDenied, "job_input", using("prod"))
	s.expect(api.CodeDenied, "vm_clone", making("copy", vm.Config{}, "vault"))
	s.expect(api.CodeDenied, "vm_clone", making("x1", vm.Config{}, "web"))
	s.expect(api.CodeDenied, "vm_create", making("copy", vm.Config{}, "unique"))
	s.expect(api.CodeDenied, "vm_export", using("vault"))
	s.expect(api.CodeApprovalRequired, "vm_restart", using("slow"))
	s.expect(api.CodeDenied, "vm_configure", op.Needs{VMs: []string{"prod"}, Creates: []string{"free"}, Renames: true})
	s.expect(allowed, "vm_configure", op.Needs{VMs: []string{"web"}, Creates: []string{"www"}, Renames: true})
}

func TestAddingADenyRuleNeverAllowsMore(t *testing.T) {
	operations := []string{"vm_run", "vm_exec", "vm_clone", "file_read", "file_edit"}
	rule := rapid.Custom(func(t *rapid.T) string {
		return rapid.SampledFrom(append([]string{"*", "vm_*", "@change"}, operations...)).Draw(t, "operation") +
			rapid.SampledFrom([]string{"", ":a", ":b", ":*"}).Draw(t, "name")
	})
	rapid.Check(t, func(t *rapid.T) {
		rules := rapid.SliceOfN(rule, 0, 4)
		p := Profile{Profile: config.Profile{
			Allow: rules.Draw(t, "allow"),
			Ask:   rules.Draw(t, "ask"),
			Deny:  rules.Draw(t, "deny"),
		}}
		p.catalog = ops.Catalog()
		intent := op.Intent{
			Op:    p.factsOf(rapid.SampledFrom(operations).Draw(t, "call")),
			Needs: rapid.SampledFrom([]op.Needs{{}, using("a"), making("b", vm.Config{}, "a")}).Draw(t, "needs"),
		}
		before, _ := p.checkRules(intent)
		p.Deny = append(p.Deny, rule.Draw(t, "added"))
		if after, _ := p.checkRules(intent); after.verdict < before.verdict {
			t.Fatalf("the verdict went from %d to %d", before.verdict, after.verdict)
		}
	})
}

func TestHostFolders(t *testing.T) {
	s := newSite(t, `extends = "default"`)
	project, outside := s.client.Dir, filepath.Dir(s.client.Dir)
	check(t, os.Symlink(outside, filepath.Join(project, "link")))
	for path, want := range map[string]api.Code{
		project + "/new/file":          allowed,
		project + "/state-notes":       allowed,
		project + "-other":             api.CodeDenied,
		project + "/link/file":         api.CodeDenied,
		project + "/state/config.toml": api.CodeDenied,
		project:                        api.CodeDenied, // it holds the state
	} {
		s.expect(want, "file_copy", op.Needs{Writes: []string{path}})
		s.expect(want, "vm_create", making("web", vm.Config{Mounts: []vm.Mount{{Host: path, ReadOnly: true}}}))
	}

	t.Setenv("HOME", project)
	s.expect(api.CodeDenied, "file_copy", op.Needs{Reads: []string{project + "/file"}})
	linkedHome := filepath.Join(t.TempDir(), "ann")
	check(t, os.Mkdir(project+"/ann", 0o700))
	check(t, os.Symlink(project+"/ann", linkedHome))
	t.Setenv("HOME", linkedHome)
	s.expect(api.CodeDenied, "file_copy", op.Needs{Reads: []string{project + "/ann/file"}})
	s.client.Dir = "/"
	s.expect(api.CodeDenied, "file_copy", op.Needs{Reads: []string{outside + "/file"}})

	s.client.Profile = config.FullProfile
	s.expect(allowed, "file_copy", op.Needs{Writes: []string{outside + "/file"}})
	s.expect(api.CodeDenied, "file_copy", op.Needs{Reads: []string{project + "/state/audit"}})
}

func TestGrantsOfAVM(t *testing.T) {
	s := newSite(t, `allow = ["*"]
read = ["./docs"]
network = "public"
hosts = ["10.1.2.3:5432"]
secrets = ["CI_*"]`)
	docs := filepath.Join(s.client.Dir, "docs")
	allowlist := func(host string) vm.Config {
		return vm.Config{Network: vm.Network{Mode: api.NetAllowlist, Allow: []string{host}}}
	}
	for i, test := range []struct {
		want    api.Code
		machine vm.Config
	}{
		{allowed, allowlist("example.com:443")},
		{allowed, allowlist("10.1.2.3:5432")},
		{api.CodeDenied, allowlist("10.1.2.3")},
		{api.CodeDenied, allowlist("HOST.mirage.internal.:22")},
		{api.CodeDenied, vm.Config{Network: vm.Network{Mode: api.NetOpen}}},
		{allowed, vm.Config{Network: vm.Network{Secrets: []string{"CI_TOKEN"}}}},
		{api.CodeDenied, vm.Config{Network: vm.Network{Secrets: []string{"PROD"}}}},
		{allowed, vm.Config{Mounts: []vm.Mount{{Host: docs, ReadOnly: true}}}},
		{api.CodeDenied, vm.Config{Mounts: []vm.Mount{{Host: docs}}}},
	} {
		theirs := fmt.Sprint("theirs", i)
		s.addVM(theirs, "", test.machine)
		s.expect(test.want, "vm_clone", making("copy", test.machine, theirs))
		s.expect(test.want, "vm_exec", using(theirs))
		s.expect(allowed, "vm_stop", using(theirs))
	}
	s.expect(api.CodeDenied, "vm_forward", op.Needs{Exposes: true})
}

func TestReadOnlyProfile(t *testing.T) {
	s := newSite(t, `extends = "readonly"`)
	s.addVM("online", "", vm.Config{Network: vm.Network{Mode: api.NetOpen}})
	s.addVM("mounted", "", vm.Config{Mounts: []vm.Mount{{Host: t.TempDir(), ReadOnly: true}}})
	s.expect(allowed, "file_read", using("online"))
	s.expect(api.CodeDenied, "file_read", using("mounted"))
	s.expect(api.CodeDenied, "file_read", op.Needs{VMs: []string{"online"}, Implies: []string{"vm_start"}})
	s.expect(api.CodeDenied, "vm_stop", using("online"))
}

func TestQuotaHoldsUnderParallelCalls(t *testing.T) {
	s := newSite(t, "allow = ['*']\nmax_vms = 3\nmax_memory = '2G'")
	sized := func(mb int) vm.Config { return vm.Config{Hardware: vm.Hardware{MemoryMB: mb}} }
	s.addVM("mine", s.client.Owner(), sized(1024))
	s.addVM("theirs", "", sized(8192))
	s.expect(api.CodeLimitExceeded, "vm_create", making("big", sized(1025)))
	s.expect(allowed, "vm_configure", op.Needs{VMs: []string{"mine"}, Config: new(sized(2048))})
	s.expect(allowed, "vm_start", op.Needs{VMs: []string{"theirs"}, Config: new(sized(8192))})
	s.expect(api.CodeLimitExceeded, "vm_configure", op.Needs{VMs: []string{"theirs"}, Config: new(sized(16384))})

	var (
		admitted atomic.Int32
		calls    sync.WaitGroup
		grants   [8]op.Grant
	)
	for i := range grants {
		calls.Go(func() {
			var err error
			if grants[i], err = s.authorize("vm_run", op.Needs{Config: new(sized(128))}); err == nil {
				admitted.Add(1)
			}
		})
	}
	calls.Wait()
	if admitted.Load() != 2 {
		t.Errorf("%d runs fit in room for 2", admitted.Load())
	}
	for _, grant := range grants {
		if grant.Release != nil {
			grant.Release()
		}
	}
	s.expect(allowed, "vm_run", op.Needs{Config: new(sized(128))})
}

func TestACallUnderWayFreesNoQuota(t *testing.T) {
	s := newSite(t, "allow = ['*']\nmax_memory = '2G'")
	s.addVM("mine", s.client.Owner(), vm.Config{Hardware: vm.Hardware{MemoryMB: 2048}})
	doomed, err := s.authorize("vm_create", making("mine", vm.Config{Hardware: vm.Hardware{MemoryMB: 128}}))
	check(t, err)
	defer doomed.Release()
	s.expect(api.CodeLimitExceeded, "vm_create", making("more", vm.Config{Hardware: vm.Hardware{MemoryMB: 1024}}))
}

func TestExternalCommand(t *testing.T) {
	script := filepath.Join(t.TempDir(), "policy.sh")
	check(t, os.WriteFile(script, []byte(`case $(cat) in
*'"vms":["ok"]'*) echo '{"decision":"allow"}' ;;
*'"vms":["unsure"]'*) echo '{"decision":"ask"}' ;;
*'"vms":["crash"]'*) echo '{"decision":"allow"}'; exit 1 ;;
*'"vms":["endless"]'*) yes ;;
*) echo '{"decision":"deny","reason":"not on Fridays"}' ;;
esac`), 0o600))
	s := newSite(t, fmt.Sprintf("extends = 'full'\ndeny = ['vm_delete']\ncommand = ['sh', %q]", script))
	s.expect(allowed, "vm_exec", using("ok"))
	s.expect(api.CodeDenied, "vm_delete", using("ok"))
	s.expect(api.CodeApprovalRequired, "vm_exec", using("unsure"))
	s.expect(api.CodeDenied, "vm_exec", using("crash"))
	s.expect(api.CodeDenied, "vm_exec", using("endless"))
	s.expect(api.CodeDenied, "file_copy", op.Needs{VMs: []string{"ok"}, Writes: []string{script}})
	if _, err := s.authorize("vm_exec", using("other")); !strings.Contains(fmt.Sprint(err), "not on Fridays") {
		t.Errorf("the reason is lost: %v", err)
	}
}

func TestBrokenSettingsAllowNothing(t *testing.T) {
	newSite(t, "allow = ['*']\ndenny = ['vm_exec']").expect(api.CodeInvalidArgument, "vm_exec", using("web"))
}

func TestADeviceCountsUntilTheGuestBootsWithoutIt(t *testing.T) {
	s := newSite(t, `allow = ["*"]`)
	s.addVM("desk", "", vm.Config{})
	v, err := s.gate.Home.Find("desk")
	check(t, err)
	use := op.Needs{VMs: []string{"desk"}, Config: &vm.Config{}}
	s.expect(allowed, "vm_exec", use)

	check(t, v.Update(func(r *store.Record) {
		r.Memory = &vm.Memory{Hardware: vm.Hardware{Extras: vm.Extras{Clipboard: true}}}
	}))
	s.expect(api.CodeDenied, "vm_exec", use)
	s.expect(api.CodeDenied, "vm_start", use)
	s.expect(allowed, "vm_restart", use)
	s.expect(allowed, "vm_stop", using("desk"))
}
