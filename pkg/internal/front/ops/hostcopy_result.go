package ops

import (
	"fmt"
	"path"
	"slices"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/protect"
	"github.com/mirage/mirage/pkg/internal/front/copyout"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// newCopyResult describes a copy, with a notice for each file that was skipped or that
// changed meanwhile.
func newCopyResult(source, target string, report archive.Report) api.CopyResult {
	result := api.CopyResult{
		Source: source,
		Target: target,
		CopyReport: api.CopyReport{
			Files:        report.Files,
			Folders:      report.Folders,
			Links:        report.Links,
			Bytes:        report.Bytes,
			SkippedCount: report.SkippedCount,
		},
	}
	for _, skipped := range report.Skipped {
		result.Skipped = append(result.Skipped, api.SkippedFile(skipped))
		result.Notices = append(result.Notices,
			fmt.Sprintf("Skipped %q in %s: %s.", skipped.Path, source, wire.Printable(skipped.Reason)))
	}
	if more := report.SkippedCount - len(report.Skipped); more > 0 {
		result.Notices = append(result.Notices, fmt.Sprintf("Skipped %d more in %s.", more, source))
	}
	for _, name := range report.Changed {
		result.Notices = append(result.Notices, fmt.Sprintf(
			"%q changed while it was being copied, so its copy may mix old and new content.",
			path.Join(source, name)))
	}
	return result
}

// describeLanding adds what a copy out has replaced, and what it has held back.
func (h *hostCopy) describeLanding(landed copyout.Outcome) api.CopyResult {
	result := newCopyResult(h.guest, landed.Landing, landed.Report)
	result.DryRun = h.dryRun
	if !h.dryRun {
		result.Written = landed.Written
	}
	result.Replaced = landed.Replaced[:min(len(landed.Replaced), archive.MaxSkipped)]
	result.ReplacedCount = len(landed.Replaced)
	result.TrashID = landed.Trash.ID
	if result.TrashID != "" {
		result.Notices = append(result.Notices, fmt.Sprintf(
			"Replaced %s. `mirage recover %s` (vm_recover) brings back what was there.",
			quoteBelow(landed.Trash.Name, landed.Replaced), result.TrashID))
	}
	if globs := globsFor(landed.Protected); len(globs) > 0 {
		result.Notices = append(result.Notices,
			"To copy what is protected too, add "+protect.WritableFlags(globs...)+".")
	}
	for _, name := range landed.Diverged[:min(len(landed.Diverged), maxQuotedRules)] {
		result.Notices = append(result.Notices, fmt.Sprintf(
			"The guest's %q has other commits. To get them, copy it out to the new folder %[2]s, "+
				"run `git fetch %[2]s BRANCH`, and delete that folder.",
			path.Join(h.guest, name), "./guest-"+vm.NewID()[:4]+".git"))
	}
	return result
}

// globsFor returns the globs that lift the first few refusals.
func globsFor(refusals []protect.Refusal) (globs []string) {
	for _, refusal := range refusals {
		globs = addHintedGlob(globs, refusal.Glob)
	}
	return globs
}

// addHintedGlob adds a glob to those of a hint, which names only a few, and each once.
func addHintedGlob(globs []string, glob string) []string {
	if len(globs) >= maxQuotedRules || slices.Contains(globs, glob) {
		return globs
	}
	return append(globs, glob)
}
