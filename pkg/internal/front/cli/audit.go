package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/internal/front/access/audit"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/job"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/vmjobs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func (a *app) auditCommand() *cobra.Command {
	var query audit.Query
	var changes, reads bool
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Show who did what, with which result",
		Long: `Show who did what: whole commands, exit codes and the host files that were written.
With --vm, the changes come first and then the reads. That finds a VM under each name
that it has had, also after it was deleted.`,
		Args: takes(0, 0),
		Example: `  mirage audit --vm web --since 2h
  mirage audit --changes --caller 'token:*'
  mirage audit --result denied --json`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if changes && reads {
				return usageError(cmd, "--changes and --reads exclude each other")
			}
			if changes {
				query.Kind = audit.Changes
			}
			if reads {
				query.Kind = audit.Reads
			}
			home, err := store.Locate()
			if err != nil {
				return err
			}
			// The limits matter only for writing, and broken settings must not hide the trail.
			jobs := vmjobs.Service{Home: home, Folder: job.Folder(home.JobsDir())}
			catalog := engine.Catalog(home)
			trail := audit.In(home, config.Audit{}).WithCatalog(catalog).WithJobs(jobs.List())
			table := &auditTable{catalog: catalog}
			if query.VM != "" {
				query.Identified, err = trail.IdentifyVMs(query.VM)
				if err != nil {
					return err
				}
				table.namesakes = query.Identified.Namesakes
				a.notify(namesakeNotices(query.Identified)...)
			}
			if a.json {
				return printAuditJSON(trail, query)
			}
			return a.printAudit(table, trail, query)
		},
	}
	flags := cmd.Flags()
	flags.IntVarP(&query.Limit, "limit", "n", 50, "show this many of the latest calls; 0 for all")
	flags.StringVar(&query.VM, "vm", "", "only calls on VMs that match this `glob`, or have this id")
	flags.BoolVar(&changes, "changes", false, "only calls that can change something")
	flags.BoolVar(&reads, "reads", false, "only calls that read")
	flags.StringVar(&query.Op, "op", "", "only operations that match this `glob`, such as 'file_*'")
	flags.StringVar(&query.Caller, "caller", "", "only callers that match this `glob`, such as 'token:*'")
	flags.StringVar(&query.Result, "result", "", "only this `result`: ok, started or an error code")
	flags.Var(durationFlag(func(d time.Duration) { query.Since = time.Now().Add(-d) }),
		"since", "only calls in this last span, such as 2h")
	return cmd
}

// namesakeNotices warns when the calls may be those of more than one VM of a name.
func namesakeNotices(vms *audit.VMSet) (notices []string) {
	for _, name := range slices.Sorted(maps.Keys(vms.Namesakes)) {
		var ids []string
		for _, id := range vms.Namesakes[name] {
			ids = append(ids, shortID(id))
		}
		const format = "%d VMs have been called %s, the latest last: %s. To see only one, give --vm its id."
		notices = append(notices, fmt.Sprintf(format, len(ids), name, strings.Join(ids, ", ")))
	}
	if vms.HasOldCalls {
		notices = append(notices, "An earlier release recorded some of these calls, without ids. "+
			"They may be those of another VM of that name.")
	}
	return notices
}

// printAudit gives the changes and the reads of a VM a table each, and a limit each. An agent
// reads far more often than it changes anything.
func (a *app) printAudit(table *auditTable, trail audit.Trail, query audit.Query) error {
	if query.VM == "" || query.Kind != "" {
		return a.printCalls(table, trail, query)
	}
	fmt.Println("Changes")
	query.Kind = audit.Changes
	if err := a.printCalls(table, trail, query); err != nil {
		return err
	}
	fmt.Println("\nReads")
	query.Kind = audit.Reads
	return a.printCalls(table, trail, query)
}

func (a *app) printCalls(table *auditTable, trail audit.Trail, query audit.Query) error {
	table.addHeadings()
	shown := 0
	err := trail.Each(query, func(entry audit.Entry) error {
		table.add(entry)
		shown++
		return nil
	})
	table.flush()
	if shown > 0 && shown == query.Limit {
		a.remark(fmt.Sprintf("These are the latest %d. -n 0 shows any earlier ones too.", shown))
	}
	return err
}

// printAuditJSON prints {"entries": […]} as printJSON would, but an entry at a time.
func printAuditJSON(trail audit.Trail, query audit.Query) error {
	out := bufio.NewWriter(os.Stdout)
	const opening = "{\n  \"entries\": ["
	// These two change once there is an entry.
	before := opening
	closing := opening + "]\n}\n"
	err := trail.Each(query, func(entry audit.Entry) error {
		encoded, err := op.NewResult(entry)
		if err != nil {
			return err
		}
		var indented bytes.Buffer
		if err := json.Indent(&indented, encoded.Value, "    ", "  "); err != nil {
			return err
		}
		_, err = fmt.Fprintf(out, "%s\n    %s", before, &indented)
		before = ","
		closing = "\n  ]\n}\n"
		return err
	})
	if err != nil {
		return err
	}
	_, _ = out.WriteString(closing) // Flush reports the error
	return out.Flush()
}
