package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func (a *app) imageCommand() *cobra.Command {
	cmd := parent("image", "List, fetch, make and publish images",
		a.imageListCommand(), a.imageCatalogCommand(), a.imagePullCommand(), a.imageImportCommand(),
		a.imageCommitCommand(), a.imageInspectCommand(), a.imageTagCommand(), a.imagePushCommand(),
		a.imageRemoveCommand(), a.imagePruneCommand(),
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
		Use:               "ls",
		Aliases:           []string{"list"},
		Short:             "List the local images",
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		Long:              "List the local images. With --quiet, print only their names.",
		RunE: func(cmd *cobra.Command, _ []string) error {
			in := api.ImageListArgs{Paging: api.Everything()}
			return invokeAndPrint(cmd, a, api.ImageList, in, a.printImages)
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
		platform := "broken"
		if image.Broken == "" {
			platform = string(image.OS) + "/" + string(image.Arch)
		}
		users := strings.Join(image.UsedBy, ", ")
		if len(image.UsedBy) > 3 {
			users = plural(len(image.UsedBy), "VM")
		}
		origin := image.Origin
		if origin == image.Name {
			origin = shortDigest(image.Digest)
		}
		t.row(image.Name, platform, vm.FormatBytes(image.Bytes), relative(image.Created),
			users, cmp.Or(image.Broken, origin))
	}
	t.flush()
}

func shortDigest(digest string) string { return fmt.Sprintf("%.19s", digest) }

func (a *app) imageCatalogCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "catalog",
		Short:             "List the systems that create --system can install",
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			in := api.ImageListArgs{Paging: api.Everything()}
			return invokeAndPrint(cmd, a, api.ImageList, in, func(r api.ImageListResult) {
				t := newTable("ID", "NAME", "KIND", "ARCHITECTURES", "DOWNLOADED")
				for _, system := range r.Systems {
					arches := strings.Trim(fmt.Sprint(system.Arches), "[]")
					t.row(system.ID, system.Name, system.Kind, arches, yesOrBlank(system.Downloaded))
				}
				t.flush()
			})
		},
	}
}

func (a *app) imagePullCommand() *cobra.Command {
	var in api.ImagePullArgs
	cmd := &cobra.Command{
		Use:               "pull REF",
		Short:             "Download an image from a registry, or update its tag",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeImages(1),
		Example:           "  mirage image pull python:3.13",
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Reference = args[0]
			pulled, err := invokeInWorker(cmd, a, api.ImagePull, in)
			if err != nil {
				return err
			}
			return printResult(a, pulled, func(r api.ImagePullResult) {
				a.notify(r.Notices...)
				outcome := "Already up to date:"
				if r.Changed {
					outcome = "Pulled"
				}
				fmt.Printf("%s %s (%s, %s)\n",
					outcome, r.Name, shortDigest(r.Digest), vm.FormatBytes(r.Bytes))
			})
		},
	}
	archFlag(cmd, &in.ArchArg)
	return cmd
}

func (a *app) printNewImage(image api.Image) {
	a.notify(image.Notices...)
	fmt.Printf("Made the image %s (%s)\n", image.Name, vm.FormatBytes(image.Bytes))
}

func (a *app) imageImportCommand() *cobra.Command {
	var in api.ImageImportArgs
	cmd := &cobra.Command{
		Use:   "import FILE NAME",
		Short: "Make an image of a docker save archive, an OCI layout or a root tar",
		Args:  takes(2, 2),
		Example: `  mirage image import app.tar.gz app
  docker save app | mirage image import - app
  mirage image import debian.tar server --init /sbin/init`,
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Path, in.Image = args[0], args[1]
			if in.Path == "-" || isPipe(in.Path) {
				return a.importImageStream(cmd, in)
			}
			return invokeAndPrint(cmd, a, api.ImageImport, in, a.printNewImage)
		},
	}
	cmd.Flags().StringVar(&in.Tag, "tag", "", "which image to take from an archive that holds several")
	cmd.Flags().StringVar(&in.Init, "init", "",
		"boot this `program` as PID 1, such as /sbin/init for systemd")
	cmd.Flags().BoolVar(&in.Replace, "replace", false, "replace an image with that name")
	archFlag(cmd, &in.ArchArg)
	return cmd
}

func (a *app) imageTagCommand() *cobra.Command {
	var in api.ImageTagArgs
	cmd := &cobra.Command{
		Use:               "tag NAME NEW",
		Short:             "Give an image a further name",
		Args:              takes(2, 2),
		ValidArgsFunction: a.completeImages(2),
		Long: `Give an image a further name, which takes no space. NEW is a NAME, a NAME:TAG or
a reference such as ghcr.io/me/app:1.

If another image has that name, it loses it. An image that was committed or
imported cannot be had again, so it takes --replace to move its only name.`,
		Example: "  mirage image tag app ghcr.io/me/app:1 && mirage image push ghcr.io/me/app:1",
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Image, in.NewImage = args[0], args[1]
			return invokeAndPrint(cmd, a, api.ImageTag, in, func(image api.Image) {
				a.notify(image.Notices...)
				fmt.Println("Tagged", image.Name)
			})
		},
	}
	cmd.Flags().BoolVar(&in.Replace, "replace", false, "take the name even from an image that has no other")
	archFlag(cmd, &in.ArchArg)
	return cmd
}

func (a *app) imagePushCommand() *cobra.Command {
	var in api.ImagePushArgs
	cmd := &cobra.Command{
		Use:               "push NAME [REF]",
		Short:             "Send an image to a registry",
		Args:              takes(1, 2),
		ValidArgsFunction: a.completeImages(1),
		Long: `Send a local image to a registry. Without REF, the image's name says where to.

A Linux image becomes a container image that other tools can run. macOS and EFI
images travel as whole disks, in chunks, and a push that is repeated carries on
where it stopped. A built image keeps the layers of its base.

SSH host keys, cloud-init's data, machine ids, random seeds, the login password,
Mirage's certificate authority and free space are left out. The image keeps them.`,
		Example: `  mirage image push with-gcc ghcr.io/me/with-gcc:1
  mirage image push ghcr.io/me/app:1`,
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Image, in.Reference = args[0], argument(args, 1)
			return invokeAndPrint(cmd, a, api.ImagePush, in, func(r api.ImagePushResult) {
				form := "container image"
				if r.Disk {
					form = "whole disk"
				}
				fmt.Printf("Pushed %s@%s as a %s (%s)\n",
					r.Reference, r.Digest, form, vm.FormatBytes(r.Bytes))
				a.printLeftOut(r.LeftOut)
			})
		},
	}
	cmd.Flags().BoolVar(&in.Disk, "disk", false, "push a Linux image as a whole disk too")
	freeSpaceFlag(cmd, &in.FreeSpaceArg)
	archFlag(cmd, &in.ArchArg)
	return cmd
}

func printDeletedImages(r api.ImageDeleteResult) {
	for _, name := range r.Images {
		fmt.Println(deleteVerb.tense(r.DryRun), name)
	}
	fmt.Println(verb{"Freed", "Would free"}.tense(r.DryRun), vm.FormatBytes(r.Bytes))
}

func (a *app) imageRemoveCommand() *cobra.Command {
	in := api.ImageDeleteArgs{Confirm: true}
	cmd := &cobra.Command{
		Use:               "rm NAME…",
		Aliases:           []string{"delete"},
		Short:             "Delete images for good",
		Args:              takes(1, -1),
		ValidArgsFunction: a.completeImages(-1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.each(cmd, args, func(name string) error {
				in.Image = name
				return invokeAndPrint(cmd, a, api.ImageDelete, in, printDeletedImages)
			})
		},
	}
	cmd.Flags().BoolVarP(&in.Force, "force", "f", false,
		"delete it although VMs were made from it; they keep working")
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false, "only say what would be deleted")
	archFlag(cmd, &in.ArchArg)
	return cmd
}

func (a *app) imagePruneCommand() *cobra.Command {
	in := api.ImagePruneArgs{Confirm: true}
	cmd := &cobra.Command{
		Use:               "prune",
		Short:             "Delete the pulled images that no VM uses, and the cached layers",
		Args:              takes(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return invokeAndPrint(cmd, a, api.ImagePrune, in, printDeletedImages)
		},
	}
	cmd.Flags().BoolVar(&in.DryRun, "dry-run", false, "only say what would be deleted")
	return cmd
}
