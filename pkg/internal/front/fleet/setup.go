package fleet

import (
	"context"
	"fmt"
	"runtime"
	"time"

	nomad "github.com/hashicorp/nomad/api"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/programs"
)

// What a Nomad client's meta block says of a Mirage host.
const (
	metaHome    = "mirage.home"
	metaProgram = "mirage.program"
	metaMacOS   = "mirage.macos"
)

const (
	// variablePath is readable by the job of that name, and by no other.
	variablePath = "nomad/jobs/" + serviceName
	identityItem = "identity"
	// suspendTimeout is how long a task that is told to end has for suspending VMs.
	suspendTimeout = 5 * time.Minute
	// mhzPerMacCore is about what Nomad measures on the Macs that it gets right.
	mhzPerMacCore = 3000
)

// meta returns the expression with which a job reads a key of its client's meta block.
func meta(key string) string { return "${meta." + key + "}" }

// ClientConfig returns what a host adds to its Nomad client's configuration.
func ClientConfig(home, program string, macOS bool) string {
	var compute string
	if macOS {
		compute = "\n  # Nomad measures some Macs at a few MHz, and then places nothing on them.\n" +
			fmt.Sprintf("  cpu_total_compute = %d\n\n", runtime.NumCPU()*mhzPerMacCore)
	}
	return fmt.Sprintf(`client {
  enabled          = true
  max_kill_timeout = %q
%s  meta {
    %q    = %q
    %q = %q
    %q   = "%t"
  }
}

plugin "raw_exec" {
  config {
    enabled = true
  }
}
`, suspendTimeout, compute, metaHome, home, metaProgram, program, metaMacOS, macOS)
}

// hostGroup returns a group of one task that runs mirage on a Mirage host. When
// its host is cut off it is neither replaced nor, on the host's return, ended.
func hostGroup(cpuMHz, memoryMB int, args ...string) *nomad.TaskGroup {
	task := &nomad.Task{
		Name:        "mirage",
		Driver:      "raw_exec",
		KillSignal:  "SIGTERM",
		KillTimeout: new(suspendTimeout),
		Config:      map[string]any{"command": meta(metaProgram), "args": args},
		Env:         map[string]string{"MIRAGE_HOME": meta(metaHome)},
		Resources:   &nomad.Resources{CPU: &cpuMHz, MemoryMB: &memoryMB},
		LogConfig:   &nomad.LogConfig{MaxFiles: new(2), MaxFileSizeMB: new(1)},
	}
	isMirageHost := &nomad.Constraint{LTarget: meta(metaHome), Operand: nomad.ConstraintAttributeIsSet}
	return &nomad.TaskGroup{
		Name:        new("mirage"),
		Constraints: []*nomad.Constraint{isMirageHost},
		Disconnect: &nomad.DisconnectStrategy{
			LostAfter: new(30 * 24 * time.Hour),
			Replace:   new(false),
			Reconcile: new(nomad.ReconcileOptionKeepOriginal),
		},
		EphemeralDisk: &nomad.EphemeralDisk{SizeMB: new(10)},
		Tasks:         []*nomad.Task{task},
	}
}

// endpointJob returns the system job that runs Serve on every Mirage host.
func endpointJob() *nomad.Job {
	const cpuMHz, memoryMB = 100, 128
	group := hostGroup(cpuMHz, memoryMB,
		"fleet", "serve", "--port", "${NOMAD_PORT_mirage}", "--identity", "${NOMAD_SECRETS_DIR}/host.pem")
	group.Networks = []*nomad.NetworkResource{{DynamicPorts: []nomad.Port{{Label: "mirage"}}}}
	group.RestartPolicy = &nomad.RestartPolicy{Mode: new("delay"), Delay: new(2 * time.Second)}
	task := group.Tasks[0]
	// It has no memory limit. Its VMs are its children, and their own allocations account for them.
	task.Resources.MemoryMaxMB = new(-1)
	task.Services = []*nomad.Service{{
		Name:      serviceName,
		Provider:  "nomad",
		PortLabel: "mirage",
		Tags:      []string{"${node.unique.name}"},
	}}
	task.Templates = []*nomad.Template{{
		EmbeddedTmpl: new(`{{ with nomadVar "` + variablePath + `" }}{{ .` + identityItem + ` }}{{ end }}`),
		DestPath:     new("secrets/host.pem"),
		Perms:        new("600"),
	}}
	return &nomad.Job{
		ID:          new(serviceName),
		Type:        new(nomad.JobTypeSystem),
		Priority:    new(60),
		Datacenters: []string{"*"},
		// A new version changes the job, which makes Nomad restart the endpoints.
		Meta:       map[string]string{"version": programs.Version()},
		TaskGroups: []*nomad.TaskGroup{group},
	}
}

// Init makes the fleet's authority here, hands Nomad the hosts' identity, and has
// it run the endpoint on every Mirage host, present and future. Repeating it after
// an upgrade restarts the endpoints.
func (f *Fleet) Init(ctx context.Context, operator string) error {
	stored, _, err := f.nomad.Variables().Peek(variablePath, queryOptions(ctx))
	if err != nil {
		return nomadError(err)
	}
	if stored != nil && !issuedHere(f.home, stored.Items[identityItem]) {
		return errdefs.New(api.CodeAlreadyExists, "this Nomad has a fleet already, set up from another machine").
			WithHint("Run `mirage fleet grant` there and `mirage fleet join` here. "+
				"If its authority is lost, run `nomad var purge %s` first.", variablePath)
	}
	authority, err := ensureAuthority(f.home)
	if err != nil {
		return err
	}
	if stored == nil {
		if err := f.storeHostIdentity(ctx, authority); err != nil {
			return err
		}
	}
	if _, _, err := f.nomad.Jobs().Register(endpointJob(), writeOptions(ctx)); err != nil {
		return nomadError(err)
	}
	// This comes last, since with an identity every command goes to the fleet.
	own, err := authority.issueClient(operator, "", authorityLife)
	if err != nil {
		return err
	}
	return hostfs.WriteFile(identityPath(f.home), own)
}

// storeHostIdentity issues the identity that all hosts share, and puts it in Nomad for them.
func (f *Fleet) storeHostIdentity(ctx context.Context, authority identity) error {
	file, err := authority.issueHost()
	if err != nil {
		return err
	}
	variable := &nomad.Variable{Path: variablePath, Items: nomad.VariableItems{identityItem: string(file)}}
	_, _, err = f.nomad.Variables().CheckedCreate(variable, writeOptions(ctx))
	return nomadError(err)
}
