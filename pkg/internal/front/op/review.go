package op

import "context"

// Reviewer fixes the content that a call will write, and describes it. The gate calls it at
// most once, and only when a person must be asked about a call that is otherwise allowed,
// since it reads from the guest. The call then writes exactly that content.
type Reviewer func(context.Context) (Review, error)

// Review is what a person is shown of a call's content before approving it.
type Review struct {
	// Digest stands for the content. An approval serves no other.
	Digest string
	// Summary has a few lines that are safe to print, such as the changed files.
	Summary string
	// ChangesID is the name by which `mirage diff` prints the whole patch. It may be empty.
	ChangesID string
}
