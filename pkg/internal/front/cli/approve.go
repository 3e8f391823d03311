package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/front/access/approval"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func (a *app) approveCommand() *cobra.Command {
	var deny bool
	cmd := &cobra.Command{
		Use:               "approve [ID]",
		Short:             "List the calls that wait for a person, or allow one",
		Args:              takes(0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				return a.listApprovals()
			}
			in := api.ApproveArgs{ID: args[0], Granted: !deny}
			return invokeAndPrint(cmd, a, api.ApprovalAnswer, in, func(r api.Approval) {
				answer := "Allowed:"
				if deny {
					answer = "Refused:"
				}
				fmt.Println(answer, approval.Request(r).Question())
				printChangesToApprove(approval.Request(r))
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
		fmt.Printf("%s  from %s, expires %s\n    %s\n    %s\n",
			r.ID, escape.Line(r.Caller), relative(r.Expires), r.Question(), r.Call())
		printChangesToApprove(r)
	}
	return nil
}

func printChangesToApprove(request approval.Request) {
	for _, line := range request.Changes() {
		fmt.Println("    " + line)
	}
}
