package ops

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/vmlog"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func init() {
	register(api.VMLogs, &definition[api.LogsArgs, logsPlan, api.LogsResult]{
		facts: op.Facts{
			Title: "Read a VM's logs",
			Description: "Read one of a VM's logs: services for their output, supervisor for its starts, " +
				"stops and faults, console for the guest's boot messages, network for the connections " +
				"that were allowed and refused. It works for stopped and crashed VMs, and for an hour " +
				"after a vm_run. Without a cursor it returns the last lines. To follow a log, pass " +
				"next_cursor back with wait_s. A command's output is not here: see job_get.",
			Toolset:    op.VM,
			Effect:     op.Read,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.InSandbox,
			Cost:       op.Free,
			Route:      op.ToOwnerOrAny,
			Idempotent: true,
		},
		resolve: resolveLogs,
		run:     runLogs,
	})
}

type logsPlan struct {
	// The VM has no id if it is that of a run which has ended.
	vmPlan[api.LogsArgs]
	dir    string
	source vmlog.Source
}

func resolveLogs(_ context.Context, c *Call, args *api.LogsArgs) (logsPlan, error) {
	onVM, v, err := planOnVM(c, args, &args.Name)
	if err == nil {
		plan := logsPlan{vmPlan: onVM, dir: v.LogDir()}
		err := plan.chooseLog(v.Config.Services)
		// A service's output is the guest's data, and may come from its mounts or its volumes.
		if plan.args.Source == servicesLog {
			plan.Config = &v.Config
		}
		return plan, err
	}
	dir, owner, wasRun := c.Home.RunLogs(args.Name)
	if !wasRun || !errdefs.Is(err, api.CodeNotFound) || !c.Scope.Sees(args.Name, owner) {
		return logsPlan{}, err
	}
	plan := logsPlan{dir: dir}
	plan.args = *args
	plan.VMs = []string{args.Name}
	err = plan.chooseLog(nil)
	return plan, err
}

const servicesLog = api.LogSource(vmlog.Services)

// chooseLog finds the log that the arguments mean, for a VM that has these services now.
func (p *logsPlan) chooseLog(services []vm.Service) error {
	args := &p.args
	if args.Source == "" && (args.Service != "" || len(services) > 0) {
		args.Source = servicesLog
	}
	args.Source = cmp.Or(args.Source, api.LogSource(vmlog.Supervisor))
	p.source = vmlog.Source(args.Source)
	if args.Service == "" {
		return nil
	}
	if args.Source != servicesLog {
		return errdefs.New(api.CodeInvalidArgument, "the log %s has no service's output", args.Source).
			WithHint("Leave out --source (source), or --service (service).")
	}
	p.source = vmlog.Service(args.Service)
	names := serviceNames(services)
	// The log of a service that has been removed can still be read.
	if slices.Contains(names, args.Service) || vmlog.End(p.dir, p.source) > 0 {
		return nil
	}
	return errdefs.New(api.CodeNotFound, "%s has no service %q", args.Name, args.Service).
		WithHint("%sSee its services with `mirage info %s` (vm_info).", suggest.Name(args.Service, names), args.Name)
}

func runLogs(ctx context.Context, c *Call, plan logsPlan) (api.LogsResult, error) {
	args := plan.args
	read := vmlog.Read
	if args.Cursor == "" {
		read = vmlog.Tail
	}
	cursor, _ := strconv.ParseInt(args.Cursor, 10, 64) // the schema has checked it

	var page vmlog.Page
	var gone bool
	err := poll(ctx, time.Duration(args.WaitS)*time.Second, func() (bool, error) {
		// This is asked first, so that the last lines of a VM that ends meanwhile are read.
		_, err := plan.vm.load(c)
		gone = err != nil
		page, err = read(plan.dir, plan.source, cursor, args.Limit)
		return page.Next > cursor || gone, err
	})
	if err != nil {
		return api.LogsResult{}, err
	}
	return api.LogsResult{
		Name:       args.Name,
		Source:     args.Source,
		Text:       page.Text,
		NextCursor: strconv.FormatInt(page.Next, 10),
		More:       page.More,
		LostBytes:  page.Lost,
		Gone:       gone,
	}, nil
}
