package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/escape"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func (a *app) imageCommand() *cobra.Command {
	cmd := parent("image", "List, fetch, make and publish images",
		a.imageListCommand(), a.imageCatalogCommand(), a.imagePullCommand(), a.imageImportCommand(),
		a.imageCommitCommand(), a.imagePushCommand(), a.imageRemoveCommand(), a.imagePruneCommand(),
	)
	cmd.Aliases = []string{"images"}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if cmd.CalledAs() == "images" {
			return a.imageListCommand().RunE(cmd, args)
		}
		return cmd.Help()
	}
	return cmd
}

// completeImages completes the first n arguments with the names of local images;
// all of them if n is negative.
func (a *app) completeImages(n int) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		if n < 0 || len(args) < n {
			listed, _ := invoke(cmd, a, api.ImageList, api.ImageListArgs{Paging: api.Everything()})
			for _, image := range listed.Images {
				if !slices.Contains(args, image.Name) {
					names = append(names, image.Name)
				}
			}
		}
		return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
	}
}

func (a *app) imageListCommand() *cobra.Command {
	return &cobra.Command{
		Use: "ls", Aliases: []string{"list"}, Short: "List the local images", Args: takes(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		Long: "List the local images. With --quiet, print only their names.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			return show(cmd, a, api.ImageList, api.ImageListArgs{Paging: api.Everything()}, a.printImages)
		},
	}
}

func (a *app) printImages(r api.ImageListResult) {
	if a.quiet {
		for _, image := range r.Images {
			fmt.Println(image.Name)
		}
		return
	}
	t := newTable("NAME", "PLATFORM", "ON DISK", "CREATED", "USED BY", "FROM")
	for _, image := range r.Images {
		users, origin := strings.Join(image.UsedBy, ", "), pick(image.Origin == image.Name, shortDigest(image.Digest), image.Origin)
		t.row(image.Name, pick(image.Broken == "", string(image.OS)+"/"+string(image.Arch), "broken"), vm.FormatBytes(image.Bytes),
			relative(image.Created), pick(len(image.UsedBy) > 3, plural(len(image.UsedBy), "VM"), users), cmp.Or(image.Broken, origin))
	}
	t.flush()
}

func shortDigest(digest string) string { return fmt.Sprintf("%.19s", digest) }

func (a *app) imageCatalogCommand() *cobra.Command {
	return &cobra.Command{
		Use: "catalog", Short: "List the systems that create --system can install", Args: takes(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return show(cmd, a, api.ImageList, api.ImageListArgs{Paging: api.Everything()}, func(r api.ImageListResult) {
				t := newTable("ID", "NAME", "KIND", "ARCHITECTURES", "DOWNLOADED")
				for _, system := range r.Systems {
					t.row(system.ID, system.Name, string(system.Kind), strings.Trim(fmt.Sprint(system.Arches), "[]"), pick(system.Downloaded, "yes", ""))
				}
				t.flush()
			})
		},
	}
}

func (a *app) imagePullCommand() *cobra.Command {
	var in api.ImagePullArgs
	cmd := &cobra.Command{
		Use: "pull REF", Short: "Download an image from a registry, or update its tag", Args: takes(1, 1), ValidArgsFunction: a.completeImages(1),
		Example: "  mirage image pull python:3.13",
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Reference = args[0]
			r, err := invokeAsJob(cmd, a, api.ImagePull, in)
			return present(a, r, err, func(r api.ImagePullResult) {
				fmt.Printf("%s %s (%s, %s)\n", pick(r.Changed, "Pulled", "Already up to date:"), r.Name, shortDigest(r.Digest), vm.FormatBytes(r.Bytes))
			})
		},
	}
	archFlag(cmd, &in.ArchArg)
	return cmd
}

func printNewImage(image api.Image) {
	fmt.Printf("Made the image %s (%s)\n", image.Name, vm.FormatBytes(image.Bytes))
}

func (a *app) imageImportCommand() *cobra.Command {
	var in api.ImageImportArgs
	cmd := &cobra.Command{
		Use: "import FILE NAME", Short: "Make an image of a docker save archive, an OCI layout or a root tar", Args: takes(2, 2),
		Example: `  mirage image import app.tar.gz app
  mirage image import debian.tar server --init /sbin/init`,
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Path, in.Image = args[0], args[1]
			return show(cmd, a, api.ImageImport, in, printNewImage)
		},
	}
	cmd.Flags().StringVar(&in.Tag, "tag", "", "which image to take from an archive that holds several")
	cmd.Flags().StringVar(&in.Init, "init", "", "boot this `program` as PID 1, such as /sbin/init for systemd")
	cmd.Flags().BoolVar(&in.Replace, "replace", false, "replace an image with that name")
	archFlag(cmd, &in.ArchArg)
	return cmd
}

func (a *app) imageCommitCommand() *cobra.Command {
	var in api.ImageCommitArgs
	cmd := &cobra.Command{
		Use: "commit VM[@SNAPSHOT] NAME", Short: "Make an image of a VM's disk", Args: takes(2, 2), ValidArgsFunction: a.completeVMs(1),
		Example: "  mirage image commit build with-gcc && mirage run with-gcc -- gcc --version",
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name, in.Snapshot, _ = strings.Cut(args[0], "@")
			in.Image = args[1]
			return show(cmd, a, api.ImageCommit, in, printNewImage)
		},
	}
	cmd.Flags().BoolVar(&in.Replace, "replace", false, "replace an image with that name")
	return cmd
}

func (a *app) imagePushCommand() *cobra.Command {
	var in api.ImagePushArgs
	cmd := &cobra.Command{
		Use: "push NAME REF", Short: "Send an image to a registry", Args: takes(2, 2), ValidArgsFunction: a.completeImages(1),
		Long: `Send a local image to a registry. A Linux image becomes a container image that
other tools can run. macOS and EFI images travel as whole disks, in chunks, and a
push that is repeated carries on where it stopped.

SSH host keys, cloud-init's data, machine ids, random seeds, the login password,
Mirage's certificate authority and free space are left out. The image keeps them.`,
		Example: "  mirage image push with-gcc ghcr.io/me/with-gcc:1",
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Image, in.Reference = args[0], args[1]
			return show(cmd, a, api.ImagePush, in, func(r api.ImagePushResult) {
				fmt.Printf("Pushed %s@%s as a %s (%s)\n", r.Reference, r.Digest, pick(r.Disk, "whole disk", "container image"), vm.FormatBytes(r.Bytes))
				a.printLeftOut(r.LeftOut)
			})
		},
	}
	cmd.Flags().BoolVar(&in.Disk, "disk", false, "push a Linux image as a whole disk too")
	freeSpaceFlag(cmd, &in.FreeSpaceArg)
	archFlag(cmd, &in.ArchArg)
	return cmd
}

func freeSpaceFlag(cmd *cobra.Command, in *api.FreeSpaceArg) {
	cmd.Flags().BoolVar(&in.WithFreeSpace, "with-free-space", false,
		"send a partition whose free space cannot be left out, with any deleted files in it")
}

func (a *app) printLeftOut(r api.LeftOut) {
	for _, file := range r.Removed {
		place := file.Path + pick(file.Volume == "", "", " on "+file.Volume)
		fmt.Printf("Removed %s: %s\n", file.Kind, escape.Line(place))
	}
	a.notify(r.Notices...)
}

func printDeletedImages(r api.ImageDeleteResult) {
	for _, name := range r.Images {
		fmt.Println(pick(r.DryRun, "Would delete", "Deleted"), name)
	}
	fmt.Println(pick(r.DryRun, "Would free", "Freed"), vm.FormatBytes(r.Bytes))
}

func (a *app) imageRemoveCommand() *cobra.Command {
	in := api.ImageDeleteArgs{Confirm: true}
	cmd := &cobra.Command{
		Use: "rm NAME…", Aliases: []string{"delete"}, Short: "Delete images for good", Args: takes(1, -1), ValidArgsFunction: a.completeImages(-1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.each(cmd, args, func(name string) error {
				in.Image = name
				return show(cmd, a, api.ImageDelete, in, printDeletedImages)
			})
		},
	}
	cmd.Flags().BoolVarP(&in.Force, "force", "f", false, "delete it although VMs were made from it; they keep working")
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false, "only say what would be deleted")
	archFlag(cmd, &in.ArchArg)
	return cmd
}

func (a *app) imagePruneCommand() *cobra.Command {
	in := api.ImagePruneArgs{Confirm: true}
	cmd := &cobra.Command{
		Use: "prune", Short: "Delete the pulled images that no VM uses, and the cached layers", Args: takes(0, 0), ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return show(cmd, a, api.ImagePrune, in, printDeletedImages)
		},
	}
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false, "only say what would be deleted")
	return cmd
}

func (a *app) exportCommand() *cobra.Command {
	var in api.ExportArgs
	cmd := &cobra.Command{
		Use: "export NAME[@SNAPSHOT] FILE", Short: "Write a VM to one file", Args: takes(2, 2),
		Long: `Write a VM's disk to one file, without its free space and without Mirage's
certificate authority. The VM is not changed.`,
		Example: "  mirage export web web.mirage",
		ValidArgsFunction: func(cmd *cobra.Command, args []string, word string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return a.completeVMs(1)(cmd, args, word)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Name, in.Snapshot, _ = strings.Cut(args[0], "@")
			in.Path = args[1]
			return show(cmd, a, api.VMExport, in, func(r api.ExportResult) {
				fmt.Printf("Wrote %s (%s, %s)\n", r.Path, vm.FormatBytes(r.Bytes), r.Digest)
				a.printLeftOut(r.LeftOut)
			})
		},
	}
	cmd.Flags().BoolVar(&in.Replace, "replace", false, "overwrite an existing file")
	freeSpaceFlag(cmd, &in.FreeSpaceArg)
	return cmd
}

func (a *app) importCommand() *cobra.Command {
	var in api.ImportArgs
	cmd := &cobra.Command{
		Use: "import FILE [NAME]", Short: "Make a VM of an exported file, or of the folder of a Tart or Lume VM", Args: takes(1, 2),
		Example: "  mirage import web.mirage web2 --net none\n  mirage import ~/.tart/vms/sequoia",
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Path, in.Name = args[0], argument(args, 1)
			return show(cmd, a, api.VMImport, in, a.printChanged)
		},
	}
	cmd.Flags().StringVar(&in.Digest, "digest", "", "refuse the file unless it has the digest that export printed")
	machineFlags(cmd, &in.MachineArgs)
	lifetimeFlags(cmd, &in.LifetimeArgs)
	return cmd
}
