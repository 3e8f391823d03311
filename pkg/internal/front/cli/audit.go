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

	"github.com/mirage/mirage/pkg/internal/front/access/audit"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func (a *app) auditCommand() *cobra.Command {
	var query audit.Query
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "Show who did what, with which result",
		Args:  takes(0, 0),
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
	flags.Var(durationFlag(func(d time.Duration) { query.Since = time.Now().Add(-d) }),
		"since", "only calls in this last span, such as 2h")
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
