package cli

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) listCommand() *cobra.Command {
	in := api.ListArgs{Paging: api.Everything()}
	cmd := &cobra.Command{
		Use:               "ls",
		Aliases:           []string{"list", "ps"},
		Short:             "List VMs",
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		Long:              "List VMs. With --quiet, print only their names.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return invokeAndPrint(cmd, a, api.VMList, in, func(r api.ListResult) {
				a.printList(r, in.Deleted)
			})
		},
	}
	cmd.Flags().BoolVar(&in.Deleted, "deleted", false,
		"list the trash: VMs, snapshots, volumes and replaced host files")
	cmd.Flags().StringArrayVarP(&in.Labels, "label", "l", nil,
		"list only VMs with the label `KEY[=VALUE]` (repeatable; all must match)")
	cmd.Flags().StringVar((*string)(&in.State), "state", "", "list only VMs in this `state`, such as running")
	completeFlag(cmd, "state", "running", "paused", "suspended", "stopped", "crashed")
	return cmd
}

func (a *app) printList(list api.ListResult, deleted bool) {
	vms := list.VMs
	switch {
	case a.quiet:
		for _, v := range vms {
			fmt.Println(v.Name)
		}
	case deleted:
		t := newTable("NAME", "ID", "KIND", "SOURCE", "DELETED", "PURGED")
		for _, v := range vms {
			t.row(v.Name, v.ID, "vm", v.Source, relative(v.Deleted), relative(v.Expires))
		}
		for _, item := range list.Items {
			t.row(item.Name, item.ID, item.Kind, "", relative(item.Deleted), relative(item.Expires))
		}
		t.flush()
	default:
		t := newTable("NAME", "STATE", "SOURCE", "CPUS", "MEMORY", "NET", "CREATED", "EXPIRES",
			"MADE BY", "FOLDER", hostHeading(len(vms) > 0 && vms[0].Host != ""))
		for _, v := range vms {
			who, folder := describeMaker(v.MadeBy)
			t.row(v.Name, string(v.State), v.Source, strconv.Itoa(v.CPUs), megabytes(v.MemoryMB),
				string(v.Net), relative(v.Created), relative(v.Expires), who, folder, v.Host)
		}
		t.flush()
	}
}

// describeMaker says who made a VM, as in "agent token:ci (claude-code, profile sandbox)".
func describeMaker(maker *api.Maker) (who, folder string) {
	if maker == nil {
		return "", ""
	}
	if maker.Kind == api.MadeByPerson {
		return cmp.Or(maker.Caller, "a person"), maker.Folder
	}
	if maker.Caller == "" {
		return "an agent", maker.Folder
	}
	// A server on stdio is named after its folder, which need not be said twice.
	caller := strings.TrimSuffix(maker.Caller, ":"+maker.Folder)
	details := "profile " + maker.Profile
	if maker.Program != "" {
		details = maker.Program + ", " + details
	}
	return fmt.Sprintf("agent %s (%s)", caller, details), maker.Folder
}
