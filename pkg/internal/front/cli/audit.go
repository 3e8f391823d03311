package cli

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/access/approval"
	"github.com/mirage/mirage/pkg/internal/front/access/audit"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func (a *app) auditCommand() *cobra.Command {
	var query audit.Query
	cmd := &cobra.Command{
		Use: "audit", Short: "Show who did what, with which result", Args: takes(0, 0),
		Example: `  mirage audit --vm web --since 2h
  mirage audit --result denied --json`,
		RunE: func(*cobra.Command, []string) error {
			home, err := store.Locate()
			if err != nil {
				return err
			}
			// The limits matter only for writing, and broken settings must not hide the trail.
			trail := audit.In(home, config.Audit{})
			if a.json {
				return printAuditJSON(trail, query)
			}
			return printAudit(trail, query)
		},
	}
	flags := cmd.Flags()
	flags.IntVarP(&query.Limit, "limit", "n", 50, "show this many of the latest calls; 0 for all")
	flags.StringVar(&query.VM, "vm", "", "only calls on VMs that match this `glob`")
	flags.StringVar(&query.Op, "op", "", "only operations that match this `glob`, such as 'file_*'")
	flags.StringVar(&query.Caller, "caller", "", "only callers that match this `glob`, such as 'token:*'")
	flags.StringVar(&query.Result, "result", "", "only this `result`: ok, started or an error code")
	flags.Var(durationFlag(func(d time.Duration) { query.Since = time.Now().Add(-d) }), "since", "only calls in this last span, such as 2h")
	return cmd
}

// auditBlock is how many rows are lined up and printed together, which bounds the memory.
const auditBlock = 1000

func printAudit(trail audit.Trail, query audit.Query) error {
	t := newTable("TIME", "CALLER", "PROFILE", "OPERATION", "VM", "RESULT", "ARGUMENTS")
	rows := 0
	err := trail.Each(query, func(entry audit.Entry) error {
		if entry.ExitCode != nil {
			entry.Result = fmt.Sprintf("exit %d", *entry.ExitCode)
		}
		t.row(entry.Time.Local().Format(time.DateTime), entry.Caller, entry.Profile, entry.Op,
			strings.Join(entry.VMs, ","), entry.Result, shorten(string(entry.Args), 100))
		rows++
		if rows%auditBlock == 0 {
			t.flush()
		}
		return nil
	})
	t.flush()
	return err
}

// printAuditJSON prints {"entries": […]} as printJSON would, but an entry at a time.
func printAuditJSON(trail audit.Trail, query audit.Query) error {
	out := bufio.NewWriter(os.Stdout)
	const opening = "{\n  \"entries\": ["
	before, closing := opening, opening+"]\n}\n"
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
		before, closing = ",", "\n  ]\n}\n"
		return err
	})
	if err != nil {
		return err
	}
	_, _ = out.WriteString(closing) // Flush reports the error
	return out.Flush()
}

func (a *app) approveCommand() *cobra.Command {
	var deny bool
	cmd := &cobra.Command{
		Use: "approve [ID]", Short: "List the calls that wait for a person, or allow one", Args: takes(0, 1), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return a.listApprovals()
			}
			return show(cmd, a, api.ApprovalAnswer, api.ApproveArgs{ID: args[0], Granted: !deny}, func(r api.Approval) {
				fmt.Println(pick(deny, "Refused:", "Allowed:"), approval.Request(r).Question())
			})
		},
	}
	cmd.Flags().BoolVar(&deny, "deny", false, "refuse the call")
	return cmd
}

func (a *app) listApprovals() error {
	home, err := store.Locate()
	if err != nil {
		return err
	}
	requests, err := approval.In(home).Waiting()
	switch {
	case err != nil:
		return err
	case a.json:
		return printJSON(struct {
			Requests []approval.Request `json:"requests"`
		}{requests})
	case len(requests) == 0:
		fmt.Println("Nothing waits for approval")
	}
	for _, r := range requests {
		fmt.Printf("%s  from %s, expires %s\n    %s\n    %s\n", r.ID, escape.Line(r.Caller), relative(r.Expires), r.Question(), r.Call())
	}
	return nil
}
