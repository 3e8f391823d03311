package ops

import (
	"cmp"
	"context"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/blueprint"
	"github.com/mirage/mirage/pkg/internal/front/create"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.VMImport, &definition[api.ImportArgs, importPlan, api.VMResult]{
		facts: op.Facts{
			Title: "Import a VM from a file",
			Description: "Make a stopped VM of a file that vm_export wrote, here or on another host, " +
				"or of the folder of a Tart or Lume VM. That brings a disk and its hardware, and can " +
				"never bring mounts, secrets or network rules: those come from this call. For container " +
				"images, use image_import. A name that is taken is refused, and a damaged file keeps " +
				"nothing. Returns the VM, or a job if it takes long.",
			Toolset:   op.Manage,
			Effect:    op.Change,
			AmountsTo: op.Names(api.VMCreate),
			Reach:     op.UsesGuest,
			Sandbox:   op.NotInSandbox,
			Cost:      op.KeepsDisks,
			Route:     op.ToChosen,
			Making:    &making,
		},
		resolve:   resolveImport,
		run:       runImport,
		fleetView: importInFleet,
	})
}

type importPlan struct {
	op.Needs
	path     string
	settings machineSettings
	lifetime api.LifetimeArgs
	// exported has the file's digest, so the file cannot change once the call is allowed.
	exported create.Exported
	record   store.Record
	// failure is what is wrong with the file. An agent learns of it only after the gate has
	// let it read that file.
	failure error
}

func resolveImport(ctx context.Context, c *Call, args *api.ImportArgs) (importPlan, error) {
	if err := c.resolvePath(&args.Path); err != nil {
		return importPlan{}, err
	}
	settings, err := resolveSettings(c, args.MachineArgs)
	if err != nil {
		return importPlan{}, err
	}
	plan := importPlan{path: args.Path, settings: settings, lifetime: args.LifetimeArgs}
	plan.Reads = []string{args.Path}

	plan.failure = plan.inspect(ctx, c, *args)
	if plan.failure != nil && c.Client.IsPerson() {
		return plan, plan.failure
	}
	if plan.failure != nil {
		needNewVMs(c, &plan.Needs, args.LifetimeArgs, false, cmp.Or(args.Name, "imported"))
		return plan, nil //nolint:nilerr // The run reports the failure.
	}
	args.Name = plan.record.Name
	args.Digest = plan.exported.Digest
	plan.Config = new(plan.record.Config)
	plan.Before = emptyConfig(c)
	settings.defaults.needForNewVM(&plan.Needs)
	needNewVMs(c, &plan.Needs, args.LifetimeArgs, false, args.Name)
	return plan, nil
}

// inspect reads the file, and works out the VM that it would become.
func (p *importPlan) inspect(ctx context.Context, c *Call, args api.ImportArgs) (err error) {
	if !c.Scope.ReadsPath(p.path) {
		return errdefs.New(api.CodeDenied, "%s could not be read when the call began", p.path).WithHint("Call again.")
	}
	p.exported, err = create.Inspect(ctx, p.path)
	if err != nil {
		return err
	}
	if args.Digest != "" && args.Digest != p.exported.Digest {
		const format = "%s has the digest %s, not %s"
		return errdefs.New(api.CodeCorrupt, format, p.path, p.exported.Digest, args.Digest).
			WithHint("It is another file, or it has changed. Check where it came from.")
	}
	p.record = store.Record{Name: cmp.Or(args.Name, p.exported.Name), Owner: c.Client.Owner()}
	if p.record.Name == "" {
		return errdefs.New(api.CodeInvalidArgument, "%s holds no valid name for its VM", p.path).
			WithHint("Give one.")
	}
	blueprint := blueprint.Blueprint{Adjust: p.settings.applyToNew, Network: defaultNetwork(c)}
	p.record.Config, err = c.Creator.ImportConfig(blueprint, p.exported)
	return err
}

func runImport(ctx context.Context, c *Call, plan importPlan) (api.VMResult, error) {
	if plan.failure != nil {
		return api.VMResult{}, plan.failure
	}
	lifetime, err := newLifetime(c, plan.lifetime)
	if err != nil {
		return api.VMResult{}, err
	}
	plan.record.Lifetime = lifetime
	if err := plan.settings.mounts.noteWritable(c); err != nil {
		return api.VMResult{}, err
	}
	v, err := c.Creator.Import(ctx, plan.path, plan.exported, plan.record)
	if err != nil {
		return api.VMResult{}, err
	}
	notices := plan.settings.mounts.hiddenNotices(v.Config)
	notices = append(notices, plan.settings.defaults.broughtServiceNotices(v, "file")...)
	return vmResult(v, notices...), nil
}

func importInFleet(args api.ImportArgs) op.FleetView {
	return op.FleetView{NewNames: []string{args.Name}}
}
