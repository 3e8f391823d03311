package cli

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/notice"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func (a *app) volumeCommand() *cobra.Command {
	return parent("volume", "Manage named volumes, which are disks that outlive VMs",
		a.volumeListCommand(), a.volumeCreateCommand(), a.volumeRemoveCommand())
}

func (a *app) volumeListCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "ls",
		Aliases:           []string{"list"},
		Short:             "List the volumes",
		Long:              "List the volumes. With --quiet, print only their names.",
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			in := api.VolumeListArgs{Paging: api.Everything()}
			return invokeAndPrint(cmd, a, api.VolumeList, in, a.printVolumes)
		},
	}
}

func (a *app) printVolumes(r api.VolumeListResult) {
	if a.quiet {
		for _, volume := range r.Volumes {
			fmt.Println(volume.Name)
		}
		return
	}
	t := newTable("NAME", "SIZE", "SPACE", "CREATED", "ATTACHED TO", "USED BY")
	for _, volume := range r.Volumes {
		if volume.Broken != "" {
			a.notify("The volume " + volume.Name + " is damaged: " + volume.Broken + ".")
		}
		t.row(volume.Name, megabytes(volume.SizeMB), vm.FormatBytes(volume.Bytes), relative(volume.Created),
			volume.AttachedTo, strings.Join(volume.UsedBy, ", "))
	}
	t.flush()
}

func (a *app) volumeCreateCommand() *cobra.Command {
	var in api.VolumeCreateArgs
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make an empty volume",
		Long: "Make an empty volume. This is needed only to choose its size, since\n" +
			"-v NAME:GUEST makes a volume at its first use.",
		Example:           "  mirage volume create pgdata --size 100G",
		Args:              takes(1, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Volume = args[0]
			return invokeAndPrint(cmd, a, api.VolumeCreate, in, func(r api.Volume) { fmt.Println(r.Name) })
		},
	}
	cmd.Flags().Var(sizeFlag(&in.SizeMB), "size", "size of the sparse disk; 16G unless given")
	return cmd
}

func (a *app) volumeRemoveCommand() *cobra.Command {
	var in api.VolumeDeleteArgs
	cmd := &cobra.Command{
		Use:               "rm NAME…",
		Short:             "Move volumes that no VM has to the trash",
		Args:              takes(1, -1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, names []string) error {
			return a.each(cmd, names, func(name string) error {
				one := in
				one.Volume = name
				return invokeAndPrint(cmd, a, api.VolumeDelete, one, a.printDeletedVolume)
			})
		},
	}
	cmd.Flags().BoolVar(&in.Purge, "purge", false, "delete them for good")
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false, "only say what would be deleted")
	return cmd
}

func (a *app) printDeletedVolume(r api.VolumeDeleteResult) {
	fmt.Println(verb{"Deleted", "Would delete"}.tense(r.DryRun), "the volume", r.Name)
	if r.TrashID != "" {
		a.notify(notice.Remark("`mirage recover " + r.TrashID + "` brings it back."))
	}
}

func describeVolume(volume api.VolumeSummary) string {
	description := volume.Name + " at " + volume.Guest
	if volume.ReadOnly {
		description += ", read-only"
	}
	if volume.Copy {
		description += ", a copy that ends with the VM"
	}
	return description
}
