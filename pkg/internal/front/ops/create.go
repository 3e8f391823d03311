package ops

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/panics"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// Create is vm_create.
var Create = &def[CreateArgs, Changed]{
	Info: op.Info{
		Name: "vm_create", Title: "Create a VM", Toolset: op.VM, Effect: op.Change, OpenWorld: true,
		Unlisted: []string{"audio", "microphone", "clipboard"},
		Description: "Create a named VM whose disk lasts until vm_delete, for work that takes several steps. For one command, vm_run is simpler; " +
			"to copy an existing VM, use vm_clone. With start, it returns when vm_exec can be called. A name that is taken is refused, so a " +
			"repeated call never makes a second VM. If only the start fails, the VM stays. A slow download or install returns a job.",
	},
	Resolve: func(_ context.Context, c *call, in *CreateArgs) (op.Needs, error) {
		if err := checkInit(c, *in); err != nil {
			return op.Needs{}, err
		}
		if in.MediumArgs != (MediumArgs{}) {
			needs, err := resolveMedium(c, in)
			return in.creating(c, needs, in.Start, in.Name), err
		}
		needs, err := needSource(c, &in.Image, in.Arch, &in.MachineArgs)
		return in.creating(c, needs, in.Start, in.Name), err
	},
	Run: create,
}

// CreateArgs are the arguments of vm_create.
type CreateArgs struct {
	Name  string `json:"name" desc:"Name for the new VM." pattern:"name"`
	Image string `json:"image,omitempty" desc:"An OCI reference such as debian:13, or a name from image_list. Default: default, a small busybox system." max:"512"`
	Start bool   `json:"start,omitempty" desc:"Start it too."`
	Init  string `json:"init,omitempty" desc:"Program of the image to boot as PID 1, such as /sbin/init for systemd." max:"200"`
	MediumArgs
	MachineArgs
	ArchArg
	LifetimeArgs
}

// LifetimeArgs say when a VM ends by itself.
type LifetimeArgs struct {
	TTLS  *int `json:"ttl_s,omitempty" desc:"Delete it this long after it is first ready; 0 for never. Default: the profile's." min:"0" max:"315360000"`
	IdleS *int `json:"idle_s,omitempty" desc:"Suspend it after this long without a call; 0 for never, the usual default." min:"0" max:"315360000"`
}

// lifetime returns the lifetime of a new VM.
func (a LifetimeArgs) lifetime(c *call) (store.Lifetime, error) {
	lifetime := store.Lifetime{TTLSeconds: int(c.Grant.TTL.Seconds()), IdleSeconds: int(c.Host.Settings.IdleTimeout.Seconds())}
	return lifetime, a.apply(c, &lifetime)
}

func (a LifetimeArgs) apply(c *call, lifetime *store.Lifetime) error {
	if longest := int(c.Grant.TTL.Seconds()); a.TTLS != nil && longest > 0 && (*a.TTLS == 0 || *a.TTLS > longest) {
		return errdefs.New(api.CodeDenied, "your profile lets a VM live for at most %d s", longest).WithHint("Ask for a shorter ttl_s, or leave it out.")
	}
	lifetime.TTLSeconds = *cmp.Or(a.TTLS, &lifetime.TTLSeconds)
	lifetime.IdleSeconds = *cmp.Or(a.IdleS, &lifetime.IdleSeconds)
	return nil
}

// later names what these settings will have Mirage do to a VM by itself. deletion is
// what it takes to delete that VM.
func (a LifetimeArgs) later(deletion []string) (operations []string) {
	if a.TTLS != nil && *a.TTLS > 0 {
		operations = append(operations, deletion...)
	}
	if a.IdleS != nil && *a.IdleS > 0 {
		operations = append(operations, "vm_suspend")
	}
	return operations
}

// creating adds to needs what it takes to make VMs with this lifetime.
func (a LifetimeArgs) creating(c *call, needs op.Needs, start bool, names ...string) op.Needs {
	needs.Creates = names
	if start {
		needs.Implies = append(needs.Implies, "vm_start")
	}
	deletion := []string{"vm_delete"}
	if skipsTrash(c, false) {
		deletion = append(deletion, "vm_purge")
	}
	needs.Implies = append(needs.Implies, a.later(deletion)...)
	return needs
}

func create(ctx context.Context, c *call, in CreateArgs) (Changed, error) {
	if err := in.beginMounts(c); err != nil {
		return Changed{}, err
	}
	if in.MediumArgs != (MediumArgs{}) {
		return createFromMedium(ctx, c, in)
	}
	b, err := blueprint(c, in.Image, in.Arch, in.MachineArgs)
	if err != nil {
		return Changed{}, err
	}
	made, notices, err := createAll(ctx, c, withInit(b, in.Init), in.LifetimeArgs, in.Start, in.Name)
	if err != nil {
		return Changed{}, err
	}
	return changed(made[0], append(notices, in.hiddenCredentials(made[0].Config)...)...), nil
}

func createAll(ctx context.Context, c *call, b machine.Blueprint, args LifetimeArgs, start bool, names ...string) ([]*store.VM, []string, error) {
	lifetime, err := args.lifetime(c)
	if err != nil {
		return nil, nil, err
	}
	made, notices, err := c.Host.Create(ctx, b, lifetime, names...)
	if err == nil && (b.Source.VM != nil || len(made) > 1) {
		notices = append(notices, sharedFolders(made[0].Config)...)
	}
	if err != nil || !start {
		return made, notices, err
	}
	more, err := startNew(ctx, c, made...)
	return made, append(notices, more...), err
}

// startNew starts VMs that were just made, a few at a time.
func startNew(ctx context.Context, c *call, made ...*store.VM) (notices []string, err error) {
	var starts errgroup.Group
	starts.SetLimit(8)
	for _, v := range made {
		starts.Go(func() (err error) {
			defer panics.Recover(&err)
			if err := c.Host.Start(ctx, v, machine.StartOptions{}); err != nil {
				return fmt.Errorf("%s was created, but: %w", v.Name, err)
			}
			return nil
		})
	}
	err = starts.Wait()
	for _, v := range made {
		for _, notice := range v.Status.Notices {
			if !slices.Contains(notices, notice) {
				notices = append(notices, notice)
			}
		}
	}
	return notices, err
}

// Clone is vm_clone.
var Clone = &def[CloneArgs, CloneResult]{
	Info: op.Info{
		Name: "vm_clone", Title: "Clone or fork a VM", Toolset: op.VM, Effect: op.Change, OpenWorld: true,
		Unlisted: []string{"disk_mb", "display", "nested", "rosetta", "audio", "microphone", "clipboard", "vnc"},
		Description: "Copy a VM or a snapshot into one or more new, independent VMs, in a moment whatever its size. A running source is forked: " +
			"it pauses briefly, and each copy carries on with the same processes in memory, under its own host name. Use it to try several " +
			"things from one state; to go back within one VM, use vm_snapshot. Copies inherit network rules and mounts. Either all are made " +
			"or none; a name that is taken is refused. Returns the new VMs.",
	},
	Resolve: func(_ context.Context, c *call, in *CloneArgs) (op.Needs, error) {
		needs, err := needSource(c, &in.Source, "", &in.MachineArgs)
		if len(needs.VMs) == 0 {
			needs.Implies = append(needs.Implies, "vm_create")
		}
		return in.creating(c, needs, in.Start, in.Names()...), err
	},
	Run: func(ctx context.Context, c *call, in CloneArgs) (result CloneResult, err error) {
		b, err := blueprint(c, in.Source, "", in.MachineArgs)
		if err != nil {
			return result, err
		}
		if err := in.beginMounts(c); err != nil {
			return result, err
		}
		made, notices, err := createAll(ctx, c, b, in.LifetimeArgs, in.Start, in.Names()...)
		if err != nil {
			return result, err
		}
		for _, v := range made {
			result.VMs = append(result.VMs, summarize(v))
		}
		result.Notices = append(notices, in.hiddenCredentials(made[0].Config)...)
		return result, nil
	},
}

// CloneArgs are the arguments of vm_clone.
type CloneArgs struct {
	Source string `json:"source" desc:"The VM to copy, VM@SNAPSHOT, or an image." min:"1" max:"512"`
	Name   string `json:"name" desc:"Name for the copy." pattern:"name"`
	Count  int    `json:"count,omitempty" desc:"Make this many copies, called NAME-1 to NAME-count." min:"1" max:"1000"`
	Start  bool   `json:"start,omitempty" desc:"Start the copies. Otherwise they are stopped, or suspended if the source ran."`
	MachineArgs
	LifetimeArgs
}

// Names returns the names of the copies.
func (a CloneArgs) Names() []string {
	if a.Count == 0 {
		return []string{a.Name}
	}
	names := make([]string, a.Count)
	for i := range names {
		names[i] = fmt.Sprintf("%s-%d", a.Name, i+1)
	}
	return names
}

// CloneResult is the result of vm_clone.
type CloneResult struct {
	VMs     []Summary `json:"vms" desc:"The new VMs."`
	Notices []string  `json:"notices,omitempty" desc:"What differs from what was asked, or is worth knowing."`
}
