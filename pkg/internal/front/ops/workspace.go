package ops

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/workspace"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// This file gives a new VM its workspace, and has what the operations on one share.

// workspaceRequest is the part of a plan that gives a new VM a workspace.
type workspaceRequest struct {
	host string
	// guest is empty for the usual folder of the guest's system.
	guest   string
	exclude []string
}

// resolveWorkspace returns nil for a call without a workspace. spec becomes canonical.
func resolveWorkspace(c *Call, needs *op.Needs, spec *string, exclude []string) (*workspaceRequest, error) {
	if *spec == "" {
		return nil, nil
	}
	request := &workspaceRequest{host: *spec, exclude: exclude}
	if strings.Contains(*spec, ":") {
		request.host, request.guest = vm.CutLastColon(*spec)
		if err := checkWorkspaceDir(request.guest); err != nil {
			return nil, err
		}
		request.guest = path.Clean(request.guest)
	}
	if _, err := pathfilter.Compile(exclude...); err != nil {
		return nil, err
	}
	if request.host == "" {
		return nil, errdefs.New(api.CodeInvalidArgument, "%.200q names no folder of the host", *spec).
			WithHint("Write HOST or HOST:GUEST, such as .:/src.")
	}
	if err := c.resolvePath(&request.host); err != nil {
		return nil, err
	}
	*spec = strings.TrimSuffix(request.host+":"+request.guest, ":")
	needs.WorkspaceReads = []string{request.host}
	needs.Imply(api.FileCopy, api.FileWrite)
	return request, nil
}

// systemFolders are those that a workspace must not take the place of.
var systemFolders = []string{
	"/", "/bin", "/boot", "/etc", "/home", "/lib", "/lib64", "/root", "/sbin", "/tmp", "/usr", "/usr/bin",
	"/usr/lib", "/usr/local", "/var", "/var/cache", "/Users",
}

func checkWorkspaceDir(dir string) error {
	if !path.IsAbs(dir) || strings.ContainsRune(dir, 0) {
		return errdefs.New(api.CodeInvalidArgument, "%.200q is not an absolute path in the guest", dir).
			WithHint("Write HOST or HOST:GUEST, such as .:/src. A host path with a colon needs the :GUEST.")
	}
	dir = path.Clean(dir)
	isOffDisk := slices.ContainsFunc(offDiskFolders, func(top string) bool {
		return strings.HasPrefix(dir+"/", top+"/")
	})
	if isOffDisk || slices.Contains(systemFolders, dir) {
		return errdefs.New(api.CodeInvalidArgument, "a workspace cannot take the place of %s", dir).
			WithHint("Give it a folder of its own, such as /workspace.")
	}
	return nil
}

// checkFolder looks at the host's side, before a VM is made for it.
func (r *workspaceRequest) checkFolder(c *Call) error {
	if err := fileserver.CheckOutside(r.host, c.Home.PrivateDirs()); err != nil {
		return err
	}
	info, err := os.Stat(r.host)
	if err != nil {
		return errdefs.New(errdefs.From(err).Code, "cannot use %s as a workspace: %w", r.host, errors.Unwrap(err))
	}
	if !info.IsDir() {
		return errdefs.New(api.CodeInvalidArgument, "%s is not a folder", r.host).
			WithHint("Name the folder that holds it.")
	}
	if gitrepo.IsGitDir(r.host) || slices.ContainsFunc(strings.Split(r.host, "/"), protect.IsGitName) {
		return errdefs.New(api.CodeInvalidArgument, "%s is a Git folder, or lies in one", r.host).
			WithHint("Name a folder with working files, such as the top of a checkout.")
	}
	return checkSteady(c, r.host)
}

// record returns the workspace that a VM with a configuration gets.
func (r *workspaceRequest) record(c *Call, config vm.Config) (vm.Workspace, error) {
	hidden, err := hiddenIn(c, r.host)
	return vm.Workspace{
		Host:    r.host,
		Guest:   cmp.Or(r.guest, config.System().WorkspaceDir),
		Exclude: r.exclude,
		Hidden:  hidden,
	}, err
}

// surveyed is a workspace with the host's files that its guest is to get.
type surveyed struct {
	*workspace.Workspace
	survey *workspace.Survey
}

// surveyFor reads the host's folder. The caller closes the result.
func surveyFor(ctx context.Context, c *Call, record vm.Workspace, dir string, config vm.Config) (surveyed, error) {
	opened, err := openWorkspace(c, record, dir, config)
	if err != nil {
		return surveyed{}, err
	}
	survey, err := opened.Survey(ctx)
	if err != nil {
		opened.Close()
		return surveyed{}, err
	}
	return surveyed{Workspace: opened, survey: survey}, nil
}

// fillNew gives a guest that nobody uses yet its workspace, in the place of any that its source had.
func (r *workspaceRequest) fillNew(
	ctx context.Context, c *Call, guest *machine.Guest,
) (notices []string, files int, err error) {
	v := guest.VM
	record, err := r.record(c, v.Config)
	if err != nil {
		return nil, 0, err
	}
	s, err := surveyFor(ctx, c, record, v.Dir, v.Config)
	if err != nil {
		return nil, 0, err
	}
	defer s.Close()
	if v.Workspace != nil {
		if err := v.SetWorkspace(nil); err != nil {
			return nil, 0, err
		}
	}
	notices, err = s.Fill(ctx, guest.Client, v, s.survey)
	if err != nil {
		return nil, 0, err
	}
	if len(record.Hidden) > 0 {
		const format = "The workspace leaves out what a person has hidden in that folder: %s. %s"
		notices = append(notices, fmt.Sprintf(format, op.Enumerate(record.Hidden), askByName))
	}
	err = c.VMs.Reconfigure(ctx, v, func(stored *store.Record) { stored.Config.Process.Dir = record.Guest })
	return notices, s.survey.Len(), err
}

// openWorkspace opens a workspace for the caller. dir is the folder of its bundle.
func openWorkspace(c *Call, record vm.Workspace, dir string, config vm.Config) (*workspace.Workspace, error) {
	hidden, err := hiddenIn(c, record.Host)
	if err != nil {
		return nil, err
	}
	return workspace.Open(workspace.Options{
		Home:        c.Home,
		Record:      record,
		Dir:         dir,
		Config:      config,
		Hidden:      without(hidden, record.Hidden),
		Credentials: c.Settings.CredentialFiles,
		Project:     c.Scope.Project,
		MayRead:     c.Scope.SeesPath,
		GuestCache:  workspace.GuestCache,
	})
}

func errNoWorkspace(name string) *api.Error {
	return errdefs.New(api.CodeWrongState, "%s has no workspace", name).
		WithHint("Give a new VM one with `mirage create NAME --workspace .` (vm_create with workspace).")
}

// checkSameWorkspace refuses a VM that has got another workspace since its call was judged.
func checkSameWorkspace(judged vm.Workspace, present *vm.Workspace) error {
	if present == nil || present.Host != judged.Host {
		return errdefs.New(api.CodeWrongState, "the VM's workspace has changed since this call began").
			WithHint("Call again.")
	}
	return nil
}

// refuseInFleet is the error of a call that needs the caller's folder and the VM on one machine.
func refuseInFleet() error {
	return errdefs.New(api.CodeUnsupported, "a workspace needs its folder and its VM on one machine, "+
		"and a fleet has them on two").
		WithHint("Move files with `mirage cp` (file_copy) or a run's --copy-in (copy_in).")
}

func relayUnsupported[Args any](context.Context, Relay, Args) (op.Result, error) {
	return op.Result{}, refuseInFleet()
}

// mostListed is how many files or commits a model is shown of one apply or sync.
const mostListed = 100

// firstListed cuts a list for a caller whose context is small.
func firstListed[T any](c *Call, list []T) []T {
	if c.Client.IsPerson() {
		return list
	}
	return list[:min(len(list), mostListed)]
}

// describeMerge returns the result of an apply or a sync that has written a folder.
func describeMerge(c *Call, folder string, outcome workspace.Outcome, dryRun bool) (api.MergeResult, error) {
	files, summary, err := outcome.Describe()
	return api.MergeResult{
		Folder:    folder,
		Summary:   summary,
		Files:     firstListed(c, files),
		Merged:    firstListed(c, outcome.Merged),
		Overruled: firstListed(c, outcome.Overruled),
		DryRun:    dryRun,
		Notices:   outcome.Notices,
	}, err
}

func describeWorkspace(c *Call, record *vm.Workspace) *api.WorkspaceInfo {
	if record == nil {
		return nil
	}
	info := &api.WorkspaceInfo{Guest: record.Guest, Exclude: record.Exclude}
	if c.Scope.SeesPath(record.Host) {
		info.Host = record.Host
	}
	return info
}
