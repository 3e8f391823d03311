package build

import (
	"strings"

	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/redact"
)

// hideCredentials takes what looks like one out of the text of each step. That text goes into
// the log, the job's record and the image's history, which a push publishes.
func hideCredentials(plan *dockerfile.Plan) {
	for _, stage := range plan.Stages {
		for i := range stage.Steps {
			step := &stage.Steps[i]
			if step.Copy != nil && len(step.Copy.URLs) > 0 {
				step.Text = withoutQueries(step.Text)
			}
			step.Text = redact.Line(step.Text, len(step.Text))
		}
	}
}

// withoutQueries hides the whole query of each URL, since a signature can have any name.
func withoutQueries(instruction string) string {
	words := strings.Split(instruction, " ")
	for i, word := range words {
		if address, query, found := strings.Cut(word, "?"); found && strings.Contains(address, "://") {
			closing := strings.TrimPrefix(query, strings.TrimRight(query, `"',`))
			words[i] = address + "?" + redact.Mark + closing
		}
	}
	return strings.Join(words, " ")
}
