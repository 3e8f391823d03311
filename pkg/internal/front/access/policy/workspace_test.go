package policy

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/access/approval"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// anyTool stands for the operations on workspaces, since the gate goes by their needs alone.
const anyTool = "vm_exec"

// newGivenSite is a site whose server got a folder beside Mirage's home with --dir.
func newGivenSite(t *testing.T, profile string) site {
	s := newSite(t, profile)
	s.client.Dir = filepath.Join(s.client.Dir, "app")
	s.client.DirGiven = true
	check(t, os.Mkdir(s.client.Dir, 0o700))
	return s
}

func copyingIn(folder string) op.Needs { return op.Needs{WorkspaceReads: []string{folder}} }

func applyingTo(folder string) op.Needs { return op.Needs{WorkspaceWrites: []string{folder}} }

func TestWhichProfilesAllowAWorkspace(t *testing.T) {
	const asks, denied = api.CodeApprovalRequired, api.CodeDenied
	for profile, want := range map[string]struct{ read, apply api.Code }{
		"extends = 'sandbox'":                               {allowed, asks},
		"extends = 'sandbox'\nwithout_approval = ['*']":     {allowed, asks},
		"extends = 'sandbox'\nwithout_approval = ['apply']": {allowed, allowed},
		"extends = 'sandbox'\nread = ['.']":                 {allowed, asks},
		"extends = 'sandbox'\nwrite = ['.']":                {allowed, allowed},
		"extends = 'sandbox'\nworkspaces = []":              {denied, denied},
		"allow = ['@sandbox']":                              {denied, denied},
		"allow = ['@sandbox']\nread = ['.']":                {allowed, denied},
		"allow = ['@sandbox']\nworkspaces = ['.']":          {allowed, asks},
		"extends = 'default'":                               {allowed, allowed},
		"extends = 'full'":                                  {allowed, allowed},
	} {
		t.Run(profile, func(t *testing.T) {
			s := newGivenSite(t, profile)
			s.expect(want.read, anyTool, copyingIn(s.client.Dir))
			s.expect(want.apply, anyTool, applyingTo(s.client.Dir))
		})
	}
}

func TestTheSandboxHasOnlyAGivenFolderAndOnlyAsAWorkspace(t *testing.T) {
	s := newGivenSite(t, "")
	s.client.Profile = config.SandboxProfile
	app, outside := s.client.Dir, t.TempDir()
	check(t, os.Symlink(outside, app+"/link"))

	s.expect(allowed, anyTool, copyingIn(app+"/part"))
	for _, path := range []string{outside, app + "/link", app + "-other", filepath.Dir(app)} {
		s.expect(api.CodeDenied, anyTool, copyingIn(path))
		s.expect(api.CodeDenied, anyTool, applyingTo(path))
	}
	s.expect(api.CodeDenied, anyTool, op.Needs{Reads: []string{app}, WorkspaceReads: []string{app}})
	s.expect(api.CodeDenied, anyTool, op.Needs{Writes: []string{app}, WorkspaceWrites: []string{app}})
	_, err := s.authorize("vm_create", making("web", vm.Config{Mounts: []vm.Mount{{Host: app, ReadOnly: true}}}))
	if !errdefs.Is(err, api.CodeDenied) || !strings.Contains(errdefs.From(err).Hint, app+" only as a workspace") {
		t.Errorf("a mount: got %v, want a refusal that names the workspace", err)
	}

	tool, err := s.gate.Catalog.Find(anyTool)
	check(t, err)
	scope, err := s.gate.Admit(s.client, tool)
	check(t, err)
	if !scope.SeesPath(app) || !scope.HidesCredentials || scope.Project != app {
		t.Error("the folder cannot be screened for credentials")
	}
	if scope.ReadsPath(app) || scope.SeesPath(outside) {
		t.Error("the scope shows more than a workspace")
	}

	s.client.DirGiven = false
	s.expect(api.CodeDenied, anyTool, copyingIn(app))
	s.client.DirGiven = true
	t.Setenv("HOME", app+"/ann")
	s.expect(api.CodeDenied, anyTool, copyingIn(app))
}

func TestAWorkspaceGetsTheChecksOfOtherHostPaths(t *testing.T) {
	s := newGivenSite(t, "allow = ['*']\nworkspaces = ['/']\nwithout_approval = ['apply']")
	app := s.client.Dir
	s.expect(allowed, anyTool, applyingTo(app))

	for _, private := range []string{s.gate.Home.Dir, filepath.Dir(s.gate.Home.Dir)} {
		s.expect(api.CodeDenied, anyTool, copyingIn(private))
		s.expect(api.CodeDenied, anyTool, applyingTo(private))
	}

	self, err := os.Executable()
	check(t, err)
	programs, err := filepath.EvalSymlinks(filepath.Dir(self))
	check(t, err)
	s.expect(allowed, anyTool, copyingIn(programs))
	s.expect(api.CodeDenied, anyTool, applyingTo(programs))

	check(t, os.Symlink(t.TempDir(), app+"/became-a-link"))
	s.expect(api.CodeDenied, anyTool, copyingIn(app+"/became-a-link"))
	s.expect(api.CodeDenied, anyTool, applyingTo(app+"/became-a-link"))

	check(t, os.WriteFile(app+"/.env", []byte("KEY=1"), 0o600))
	s.expect(api.CodeApprovalRequired, anyTool, copyingIn(app+"/.env"))

	check(t, os.Mkdir(app+"/vault", 0o700))
	s.addVM("dev", "", vm.Config{Mounts: []vm.Mount{{Host: app, Guest: "/m", Hide: []string{"vault"}}}})
	s.expect(allowed, anyTool, copyingIn(app))
	s.expect(api.CodeApprovalRequired, anyTool, copyingIn(app+"/vault"))
	s.expect(api.CodeApprovalRequired, anyTool, applyingTo(app+"/vault"))
}

func TestWorkspacesAllowNoOtherUseOfAFolder(t *testing.T) {
	root, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	folder := rapid.SampledFrom([]string{root + "/a", root + "/a/b", root + "/c"})
	folders := rapid.SliceOfN(folder, 0, 2)
	rapid.Check(t, func(t *rapid.T) {
		without := Profile{Profile: config.Profile{Read: folders.Draw(t, "read"), Write: folders.Draw(t, "write")}}
		with := without
		with.Workspaces = folders.Draw(t, "workspaces")
		path := folder.Draw(t, "path")
		allows := func(p Profile, use pathUse) bool { return withinAny(path, p.foldersFor(use)) }
		if allows(with, reading) != allows(without, reading) || allows(with, writing) != allows(without, writing) {
			t.Fatal("workspaces changed what may be mounted or copied")
		}
		appliesUnasked := allows(with, applying) && len(with.applyRisks(applyingTo(path))) == 0
		if appliesUnasked != allows(without, writing) {
			t.Fatalf("an apply runs unasked: %t", appliesUnasked)
		}
	})
}

func TestTheSummaryNamesTheWorkspace(t *testing.T) {
	s := newGivenSite(t, "extends = 'sandbox'")
	summary := func() Summary {
		profile, err := Load(s.gate.Home, s.gate.Catalog, s.client)
		check(t, err)
		return profile.Summary()
	}
	got := summary()
	if !slices.Equal(got.Workspaces.Folders, []string{s.client.Dir}) || !got.Workspaces.ApplyAsks {
		t.Errorf("got %+v", got)
	}
	s.client.Profile = config.FullProfile
	if got := summary(); len(got.Workspaces.Folders) > 0 || len(got.AskAbout) > 0 {
		t.Errorf("got %+v", got)
	}
}

// reviewed gives needs a review, and counts its calls.
func reviewed(needs op.Needs, calls *int) op.Needs {
	needs.Review = func(context.Context) (op.Review, error) {
		*calls++
		return op.Review{Digest: "one", Summary: "M main.go"}, nil
	}
	return needs
}

func TestAReviewRunsOnlyWhenAPersonIsAsked(t *testing.T) {
	const answering = "extends = 'default'\ncommand = ['echo', '{\"decision\":\"%s\"}']"
	for profile, want := range map[string]api.Code{
		"extends = 'sandbox'":                     api.CodeApprovalRequired,
		"extends = 'default'\nask = ['vm_exec']":  api.CodeApprovalRequired,
		fmt.Sprintf(answering, "ask"):             api.CodeApprovalRequired,
		"extends = 'default'":                     allowed,
		"extends = 'sandbox'\ndeny = ['vm_exec']": api.CodeDenied,
		fmt.Sprintf(answering, "deny"):            api.CodeDenied,
		"extends = 'sandbox'\nmax_cpus = 1":       api.CodeLimitExceeded,
	} {
		t.Run(profile, func(t *testing.T) {
			s := newGivenSite(t, profile)
			calls, wantCalls := 0, 0
			if want == api.CodeApprovalRequired {
				wantCalls = 1
			}
			needs := reviewed(applyingTo(s.client.Dir), &calls)
			needs.VMs = []string{"task"}
			needs.Config = &vm.Config{Hardware: vm.Hardware{CPUs: 2}}
			s.expect(want, anyTool, needs)
			if calls != wantCalls {
				t.Errorf("the review ran %d times, want %d", calls, wantCalls)
			}
		})
	}
}

func TestAReviewThatFailsEndsTheCallAndFreesItsQuota(t *testing.T) {
	s := newGivenSite(t, "extends = 'sandbox'\nmax_vms = 1")
	failure := errors.New("the guest is silent")
	needs := making("task", vm.Config{})
	needs.WorkspaceWrites = []string{s.client.Dir}
	needs.Review = func(context.Context) (op.Review, error) { return op.Review{}, failure }
	if _, err := s.authorize("vm_create", needs); !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
	waiting, err := approval.In(s.gate.Home).Waiting()
	check(t, err)
	if len(waiting) > 0 {
		t.Errorf("filed %+v", waiting)
	}
	s.expect(allowed, "vm_create", making("other", vm.Config{}))
}
