package op

import (
	"encoding/json"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// Needs is the part of a plan that the gate judges: everything that the call will touch,
// in canonical form. A profile's policy command reads it as JSON.
type Needs struct {
	// VMs are the existing VMs that it acts on or copies from.
	VMs []string `json:"vms,omitempty"`
	// FormerVMs are the names of VMs whose changes it acts on. Those VMs may be gone.
	FormerVMs []string `json:"former_vms,omitempty"`
	// AllVMs says that the work in Implies can reach any VM, as that of a setting does.
	AllVMs bool `json:"all_vms,omitempty"`
	// Targets has the ids of what the call names. An approval serves only those.
	Targets []Target `json:"targets,omitempty"`
	// Creates are the names that it gives to VMs.
	Creates []string `json:"creates,omitempty"`
	// Renames says that the one name in Creates replaces the one in VMs.
	Renames bool `json:"renames,omitempty"`
	// NewVolume is a volume that it makes, other than those in Config.
	NewVolume *NewVolume `json:"new_volume,omitempty"`
	// Reads and Writes are host paths.
	Reads  []string `json:"reads,omitempty"`
	Writes []string `json:"writes,omitempty"`
	// WorkspaceReads and WorkspaceWrites are host folders too. They are read only as a
	// workspace, or written only by an apply, which a profile can allow by itself.
	WorkspaceReads  []string `json:"workspace_reads,omitempty"`
	WorkspaceWrites []string `json:"workspace_writes,omitempty"`
	// Implies are the operations whose work this call does too. No rule may deny them.
	Implies []string `json:"implies,omitempty"`
	// ImpliesOn is Implies for work that is done on only one of the VMs.
	ImpliesOn []Work `json:"implies_on,omitempty"`
	// Requires are like Implies, but must be allowed in their own right.
	Requires []string `json:"requires,omitempty"`
	// Calls are those that it amounts to, such as the command of a service. The policy command is
	// asked about each, since it may judge by their arguments.
	Calls []ImpliedCall `json:"-"`
	// Config is what the VM that it makes, starts or changes will have,
	// inherited network rules and mounts included.
	Config *vm.Config `json:"config,omitempty"`
	// Before is what that VM would have without the call's arguments: what a person
	// gave it, or set as the default. It is nil if the call cannot change that.
	Before *vm.Config `json:"before,omitempty"`
	// Risks are those that the gate cannot tell from the other fields.
	Risks []Risk `json:"risks,omitempty"`
	// Exposes says that it listens where other machines can connect.
	Exposes bool `json:"exposes,omitempty"`
	// ActsInGuest says that this call of an operation which otherwise only reads runs a command in
	// its VM, or talks to a server there. It then has the Effect Change and the Reach UsesGuest.
	ActsInGuest bool `json:"acts_in_guest,omitempty"`
	// Checkpoint is the one of VMs that takes a checkpoint first, which needs room.
	Checkpoint string `json:"checkpoint,omitempty"`

	// Unresolved are those of its host paths that lead out of the caller's folders. They are as
	// the caller wrote them, and the gate refuses them.
	Unresolved []string `json:"-"`
	// TrashesState says that the VM's present state, or its changes, go to the trash, where they take room.
	TrashesState bool `json:"-"`
	// Review is set if the arguments do not say what the call will write.
	Review Reviewer `json:"-"`
	// Marks are shown and recorded as if they were arguments.
	Marks Marks `json:"-"`
}

// NewVolume is a named volume that does not exist yet.
type NewVolume struct {
	Name   string `json:"name"`
	SizeMB int    `json:"size_mb"`
}

// Marks are what is known of a call besides its arguments.
type Marks struct {
	// OpenStdin says that the caller can send input while the call runs. An approval of
	// a call without input must not serve one with input that nobody has seen.
	OpenStdin bool `json:"open_stdin,omitempty"`
	// FrontFiles is Request.FrontFiles.
	FrontFiles bool `json:"front_files,omitempty"`
}

// Plan is what an operation makes of its arguments before anything is changed. A struct
// becomes one by embedding Needs.
type Plan interface {
	Judged() Needs
}

// Judged returns the part of a plan that the gate judges.
func (n Needs) Judged() Needs { return n }

// Imply adds operations whose work the call does too.
func (n *Needs) Imply(operations ...api.Named) {
	n.Implies = append(n.Implies, Names(operations...)...)
}

// Work is that of one operation on one VM.
type Work struct {
	Op string `json:"op"`
	VM string `json:"vm"`
}

// ImplyOn adds an operation whose work the call does on one of its VMs.
func (n *Needs) ImplyOn(vmName string, operation api.Named) {
	n.ImpliesOn = append(n.ImpliesOn, Work{Op: operation.Name(), VM: vmName})
}

// Require adds operations that must be allowed for the call to be.
func (n *Needs) Require(operations ...api.Named) {
	n.Requires = append(n.Requires, Names(operations...)...)
}

// ImpliedCall is a call of another operation, whose arguments lack the name of its VM.
type ImpliedCall struct {
	Op   string
	Args json.RawMessage
}

// AddCall adds a call that this one amounts to, on each VM that it makes or else on each that it names.
func AddCall[Args, Out any](n *Needs, operation api.Operation[Args, Out], args Args) {
	n.Calls = append(n.Calls, ImpliedCall{Op: operation.Name(), Args: Encode(args)})
}

// AddRisks adds what a person may have to agree to.
func (n *Needs) AddRisks(risks ...Risk) { n.Risks = append(n.Risks, risks...) }

// AddVM adds an existing VM that the call acts on or copies from.
func (n *Needs) AddVM(v *store.VM) {
	n.VMs = append(n.VMs, v.Name)
	n.AddTarget(VMTarget, v.Name, v.ID)
}

// AddTarget notes what a name stands for. An empty id, which says that nothing has the
// name, is left out.
func (n *Needs) AddTarget(kind TargetKind, name, id string) {
	if id != "" {
		n.Targets = append(n.Targets, Target{Kind: kind, Name: name, ID: id})
	}
}

// ID returns the id of what a name stood for when the call was resolved.
func (n Needs) ID(kind TargetKind, name string) (id string, found bool) {
	for _, target := range n.Targets {
		if target.Kind == kind && strings.EqualFold(target.Name, name) {
			return target.ID, true
		}
	}
	return "", false
}

// FindVM reads the VM that one of the names in VMs stood for.
func (n Needs) FindVM(home store.Home, name string) (*store.VM, error) {
	if id, found := n.ID(VMTarget, name); found {
		return home.ByID(id)
	}
	// A call on a job has only the name, from that job's record.
	return home.Find(name)
}

// NamesNewVMs reports whether the names in Creates are those of new VMs.
func (n Needs) NamesNewVMs() bool { return len(n.Creates) > 0 && !n.Renames }

// Target is something that a call acts on. Its name can pass to another thing at any
// moment, and its id cannot.
type Target struct {
	Kind TargetKind `json:"kind"`
	Name string     `json:"name,omitempty"`
	ID   string     `json:"id"`
}

// TargetKind says what a Target is.
type TargetKind string

// The kinds.
const (
	VMTarget       TargetKind = "vm"
	SnapshotTarget TargetKind = "snapshot"
	ImageTarget    TargetKind = "image"
	VolumeTarget   TargetKind = "volume"
	TrashTarget    TargetKind = "trash"
	// PageTarget is the viewer's page from which a call comes.
	PageTarget TargetKind = "page"
)
