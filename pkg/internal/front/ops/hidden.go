package ops

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/hideglob"
	"github.com/mirage/mirage/pkg/internal/filetree/pathfilter"
	"github.com/mirage/mirage/pkg/internal/front/access/hiding"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/supervisor/fileserver"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// What a person has hidden in a host folder stays hidden in an agent's mounts and copies.

// hiddenFrom returns what is hidden from the caller. For a person that is nothing.
func hiddenFrom(c *Call) (*hiding.Hidden, error) {
	if !c.Scope.KeepsHidden {
		return &hiding.Hidden{}, nil
	}
	return hiding.Load(c.Home)
}

// hiddenIn returns the globs that the caller's mount or copy of a host folder has to hide.
func hiddenIn(c *Call, folder string) ([]string, error) {
	if !c.Scope.SeesPath(folder) {
		return nil, nil // the gate refuses the call
	}
	hidden, err := hiddenFrom(c)
	if err != nil {
		return nil, err
	}
	return hidden.Globs(folder)
}

// globAuthor is the caller who sets a mount's globs.
type globAuthor struct {
	isAgent bool
	// keepsHidden says that the mount has to hide what a person hid.
	keepsHidden bool
	hidden      *hiding.Hidden
}

func newGlobAuthor(c *Call) (globAuthor, error) {
	hidden, err := hiddenFrom(c)
	if err != nil {
		return globAuthor{}, err
	}
	return globAuthor{isAgent: !c.Client.IsPerson(), keepsHidden: c.Scope.KeepsHidden, hidden: hidden}, nil
}

// completeGlobs adds to an agent's mount what it has to hide, and notes which of its globs
// are the agent's own. byPerson are the globs that a person had given the mount.
func (a globAuthor) completeGlobs(mount *vm.Mount, byPerson []string) error {
	// The gate asks about a single file that is hidden.
	if !a.isAgent || mount.IsFile {
		return nil
	}
	if a.keepsHidden {
		required, err := a.hidden.Globs(mount.Host)
		if err != nil {
			return err
		}
		given := append(without(mount.Hide, byPerson), byPerson...)
		mount.Hide = hideglob.Join(given, required)
	}
	mount.AgentHide = without(mount.Hide, byPerson)
	return nil
}

// keepHidden remembers what a person hid in the mounts that an agent drops. A person's own
// change forgets that. Call it before the mounts change, under the lock of the VM's record.
func (m mountChange) keepHidden(v *store.VM, before, after []vm.Mount) error {
	if m.author.isAgent {
		return hiding.RecordDropped(v, before, after)
	}
	var hosts []string
	for _, mount := range m.added {
		hosts = append(hosts, mount.Host)
	}
	for _, old := range before {
		if !slices.ContainsFunc(after, func(mount vm.Mount) bool { return mount.Host == old.Host }) {
			hosts = append(hosts, old.Host)
		}
	}
	if len(hosts) == 0 {
		return nil
	}
	return hiding.ForgetDropped(v, hosts)
}

// hiddenByPerson names the globs that a call's mounts have beyond those that it asked for.
func (m mountChange) hiddenByPerson(config vm.Config) (notices []string) {
	for _, mount := range config.Mounts {
		isNew := slices.ContainsFunc(m.added, func(added newMount) bool { return added.Guest == mount.Guest })
		if !isNew || mount.IsFile || !m.author.keepsHidden || config.System().MountsAreDevices {
			continue
		}
		globs, _ := m.author.hidden.Globs(mount.Host) // An error would have failed the call already.
		if len(globs) > 0 {
			const format = "The mount %s hides what a person has hidden in that folder: %s. %s"
			notices = append(notices, fmt.Sprintf(format, mount.Guest, op.Enumerate(globs), askByName))
		}
	}
	return notices
}

// lossOfHiding is the risk of deleting for good the last VMs that record what a person hid.
// It concerns only the caller's own VMs, since deleting any other asks a person anyway.
func lossOfHiding(c *Call, vms ...*store.VM) ([]op.Risk, error) {
	var ids []string
	for _, v := range vms {
		ids = append(ids, v.ID)
	}
	if !slices.ContainsFunc(vms, func(v *store.VM) bool { return c.owns(v.Owner) }) {
		return nil, nil
	}
	hidden, err := hiddenFrom(c)
	if err != nil {
		return nil, err
	}
	folders := hidden.LastKeptBy(ids...)
	if len(folders) == 0 {
		return nil, nil
	}
	risk := op.NewRisk(config.RiskHidden,
		"Forget what you have hidden in %s, along with the VM that you set it on.", op.Enumerate(folders))
	return []op.Risk{risk}, nil
}

// withholdFromCopy leaves out of the copy of a folder what a person has hidden there.
func withholdFromCopy(c *Call, source *archive.Source) (notices []string, err error) {
	globs, err := hiddenIn(c, source.Path)
	if err != nil || len(globs) == 0 {
		return nil, err
	}
	hides, err := fileserver.Hides(globs)
	if err != nil {
		return nil, err
	}
	// The filter keeps whole folders out. The screen matches as a mount does, in any letter case.
	source.Exclude = hideglob.Join(source.Exclude, globs)
	next := source.Screen
	source.Screen = func(entry pathfilter.Entry) (archive.Screening, error) {
		if hides(entry.Path) {
			return archive.Screening{LeaveOut: true}, nil
		}
		if next == nil {
			return archive.Screening{}, nil
		}
		return next(entry)
	}
	const format = "The copy leaves out what a person has hidden in that folder: %s. %s"
	return []string{fmt.Sprintf(format, op.Enumerate(globs), askByName)}, nil
}

// withholdFromHost deletes from a staged copy what would land on a hidden path. Otherwise
// the result would tell whether a guess matches a hidden file, and replacing a hidden link
// would uncover the file that it leads to.
func withholdFromHost(c *Call, staged string, target archive.Target) (withheld archive.Report, err error) {
	info, err := os.Lstat(staged)
	if err != nil {
		return withheld, err
	}
	landing, err := target.Landing(info.IsDir())
	if err != nil {
		return withheld, err
	}
	hidden, err := hiddenFrom(c)
	if err != nil {
		return withheld, err
	}
	if err := checkNamed(hidden, landing, target); err != nil {
		return withheld, err
	}
	if !info.IsDir() {
		return withheld, nil
	}
	globs, err := hidden.Globs(landing)
	if err != nil || len(globs) == 0 {
		return withheld, err
	}
	hides, err := fileserver.Hides(globs)
	if err != nil {
		return withheld, err
	}
	err = filepath.WalkDir(staged, func(path string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		name, isBelow := strings.CutPrefix(path, staged+"/")
		if !isBelow || !hides(name) {
			return nil
		}
		withheld.Skip(name, "a person has hidden that path on the host; a copy to it by name waits for approval")
		if err := os.RemoveAll(path); err != nil {
			return err
		}
		if entry.IsDir() {
			return fs.SkipDir
		}
		return nil
	})
	return withheld, err
}

// checkNamed refuses a copy that lands on a hidden path which the gate has not seen,
// because the call named only the folder above it.
func checkNamed(hidden *hiding.Hidden, landing string, target archive.Target) error {
	landsHidden, err := hidden.Covers(landing)
	if err != nil || !landsHidden {
		return err
	}
	named, err := hidden.Covers(filepath.Clean(target.Path))
	if err != nil || named {
		return err
	}
	return errdefs.New(api.CodeDenied, "the copy would land on %s, which a person has hidden", landing).
		WithHint("Copy to another path, or name that one as the host path, which a person approves.")
}
