package ops

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/images"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/hostfs"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func init() {
	register(api.ImagePrune, &definition[api.ImagePruneArgs, plainPlan[api.ImagePruneArgs], api.ImageDeleteResult]{
		facts: op.Facts{
			Title: "Delete unused pulled images",
			Description: "Free host space by deleting every pulled image that no VM uses, and the " +
				"cache of downloaded layers. They are downloaded again when next needed, so they stop " +
				"working offline. Imported and committed images stay; use image_delete for those. " +
				"Requires confirm, except for a dry_run. Returns what was removed, or would be.",
			Toolset:    op.Images,
			Effect:     op.Destroy,
			AmountsTo:  op.OnlyItself(),
			Reach:      op.StaysOutside,
			Sandbox:    op.NotInSandbox,
			Cost:       op.Free,
			Route:      op.ToChosen,
			Idempotent: true,
		},
		resolve: resolveImagePrune,
		run:     runImagePrune,
	})
}

func resolveImagePrune(
	_ context.Context, _ *Call, args *api.ImagePruneArgs,
) (plainPlan[api.ImagePruneArgs], error) {
	plan := plainPlan[api.ImagePruneArgs]{args: *args}
	plan.Imply(api.ImageDelete)
	return plan, checkConfirmed(args.Confirm, args.DryRun)
}

// runImagePrune goes on after a failure, so that it frees what it can.
func runImagePrune(
	ctx context.Context, c *Call, plan plainPlan[api.ImagePruneArgs],
) (api.ImageDeleteResult, error) {
	result := api.ImageDeleteResult{DryRun: plan.args.DryRun}
	var failures []error
	for _, image := range c.Home.Images().List() {
		if images.IsPulled(image) && len(c.Images.Users(image)) == 0 {
			failures = append(failures, removeImage(ctx, c, image, &result))
		}
	}
	for _, folder := range cachedLayers(c.Home) {
		result.Bytes += hostfs.Exclusive(folder)
		if !result.DryRun {
			failures = append(failures, os.RemoveAll(folder))
		}
	}
	return result, errors.Join(failures...)
}

// cachedLayers leaves out the folders that a pull is filling, which it would begin anew.
func cachedLayers(home store.Home) []string {
	folders := oci.CachedLayers(home.Cache)
	if home.PrivateCache() != home.Cache {
		folders = append(folders, oci.CachedLayers(home.PrivateCache())...)
	}
	return slices.DeleteFunc(folders, hostfs.Held)
}
