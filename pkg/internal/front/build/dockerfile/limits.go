package dockerfile

import (
	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// MaxSize is the most bytes that the text of a Dockerfile may have. It also limits a word or a
// here-document once its variables are expanded.
const MaxSize = api.MaxDockerfileSize

const (
	// maxInstructions limits those of a file, and again those that ONBUILD adds.
	maxInstructions = 10_000
	maxStages       = 1_000
	// maxLine is the parser's own limit.
	maxLine = 64 << 10
	// maxVariable is the longest KEY=VALUE that Linux passes to a program.
	maxVariable = 128<<10 - 1
	// maxNestable limits the expressions such as ${A:-$B}, whose cost grows with their depth.
	maxNestable = 1_000
	// maxWork is roughly the number of bytes that one plan may copy or compare.
	maxWork = 128 << 20
	// entryCost is the work of copying one entry of a list.
	entryCost = 16
)

// budget bounds the time and memory of a plan. Limits on single values cannot: a short file can
// use a large value thousands of times.
type budget struct{ spent int }

func (b *budget) spend(work int) error {
	b.spent += work
	if b.spent > maxWork {
		return tooLarge("the variables and settings take more than %d MiB to expand", maxWork>>20).
			WithHint("Look for a variable that is made of copies of itself, or a huge range of ports.")
	}
	return nil
}

func tooLarge(format string, args ...any) *api.Error {
	return errdefs.New(api.CodeLimitExceeded, format, args...)
}
