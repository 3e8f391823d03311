package op

import "github.com/mirage/mirage/pkg/api"

// Facts is all that an operation declares about itself. The gate, the quotas, the audit
// trail, a fleet's router and the faces go by these, and never by its name.
type Facts struct {
	Name  string
	Title string
	// Description tells a model what the tool does and returns, and when another tool is
	// better. It has 150 to 1,000 characters.
	Description string

	// Every operation declares these. A test fails for one that leaves any out.

	Toolset Toolset
	Effect  Effect
	// AmountsTo names the operations whose work it does in every call, so that a rule which
	// denies one of those denies this too. Work that depends on the arguments goes in Needs.
	AmountsTo []string
	Reach     Reach
	Sandbox   Sandbox
	Cost      Cost
	Route     Route

	// The rest is for the few operations that it concerns.

	// Making is set for an operation that makes VMs.
	Making *Making
	// JudgedAs is the tool whose permissions an operation of PeopleOnly shares. Without
	// one, no profile allows it.
	JudgedAs string
	// Overwrites says that an operation of the effect Change can replace or end
	// something, and not only add. MCP clients are told that it is destructive.
	Overwrites bool
	// MayActInGuest says that some calls of an operation of the effect Read set Needs.ActsInGuest.
	// MCP clients judge a tool as a whole, so they are told of it what they are told of vm_exec.
	MayActInGuest bool
	// Idempotent says that repeating a call changes nothing more.
	Idempotent bool
	// OpenWorld says that a call may reach beyond this host and its VMs.
	OpenWorld bool
	// Unlisted are arguments that the tool accepts but does not advertise, since
	// every one costs a model context. They are there for the command line.
	Unlisted []string
	// NeverEmpty are optional arguments without which a call destroys more. For these, ""
	// is refused and not taken for absent, since it may come from a script's unset variable.
	NeverEmpty []string
	// EmptyClears says that [], 0 and false take away settings that exist. A call that has
	// those beside a placeholder is refused, since they may be placeholders too.
	EmptyClears bool
	// ReportsGarbage says that the garbage must not be swept before a call, as it is
	// before all others.
	ReportsGarbage bool
}

// Names returns the names of operations, for Facts and Needs.
func Names(operations ...api.Named) []string {
	names := make([]string, len(operations))
	for i, operation := range operations {
		names[i] = operation.Name()
	}
	return names
}

// OnlyItself is the AmountsTo of an operation that does no other's work in every call.
func OnlyItself() []string { return []string{} }

// Toolset is a group of tools that an MCP server offers together.
type Toolset string

// The first four are offered by default, so each tool in them costs every agent context.
const (
	// VM runs commands, and makes, starts, snapshots and deletes VMs.
	VM Toolset = "vm"
	// Jobs follows work that goes on in the background.
	Jobs Toolset = "jobs"
	// Files reads, writes, searches and copies a guest's files.
	Files Toolset = "files"
	// Desktop takes screenshots and sends input.
	Desktop Toolset = "desktop"
	// Manage has the rarer work on VMs, the trash and the host. Its tools are NotInSandbox.
	Manage Toolset = "manage"
	// Images pulls, imports, commits, pushes and deletes images.
	Images Toolset = "images"
	// PeopleOnly has the operations that are never tools.
	PeopleOnly Toolset = "none"
)

// IsTool reports whether an agent can be offered the operation.
func (f Facts) IsTool() bool { return f.Toolset != PeopleOnly && f.Toolset != "" }

// Effect is the most that an operation can do to its target.
type Effect string

// The effects.
const (
	Read    Effect = "read"
	Change  Effect = "change"
	Destroy Effect = "destroy"
)

// Reach says what a call gets from the mounts, network, secrets and devices of the VMs that
// it names. The gate refuses a call that would get more from them than its profile allows.
type Reach int

const (
	// UsesGuest gets all that the guest has. That includes a device which was turned off,
	// until the next boot removes it.
	UsesGuest Reach = iota + 1
	// UsesSettings gets what the VM's settings give, since it only changes them or leads
	// to a new boot.
	UsesSettings
	// StaysOutside gets nothing from them.
	StaysOutside
)

// Sandbox says whether the built-in profile sandbox allows an operation.
type Sandbox int

// The rule @sandbox matches the operations that are InSandbox.
const (
	InSandbox Sandbox = iota + 1
	NotInSandbox
)

// Cost says what a call takes from its caller's disk quota. The quota of CPUs and memory
// needs no declaration, since it goes by Needs.Config.
type Cost int

const (
	// Free leaves nothing new on the host's disk.
	Free Cost = iota + 1
	// KeepsDisks keeps new VMs or an image, whose size is not known beforehand.
	KeepsDisks
	// KeepsMemory keeps about as much as the memory of the VM that it names.
	KeepsMemory
	// KeepsFile keeps about as much as the host file that it reads.
	KeepsFile
	// KeepsReplacedState takes room only in a call that sets Needs.TrashesState.
	KeepsReplacedState
)

// Making says whose work it is to make VMs, so that no rule can be passed by making a copy.
type Making struct {
	// SourceRequires must be allowed on each VM that is copied, and SourceImplies must not
	// be denied on it.
	SourceRequires, SourceImplies []string
	// NewImplies must not be denied on each new VM.
	NewImplies []string
}
