package oci

import (
	"slices"
	"strings"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// A configuration's history must have one entry without empty_layer for each layer. Docker
// refuses to load an image that has more.

// baseHistory returns a base's own history, or a blank one if that does not fit its layers.
func baseHistory(layering *vm.Layering) []v1.History {
	var history []v1.History
	withLayer := 0
	for _, entry := range layering.History {
		history = append(history, v1.History{
			Created:    v1.Time{Time: entry.Created},
			CreatedBy:  entry.CreatedBy,
			Author:     entry.Author,
			Comment:    entry.Comment,
			EmptyLayer: entry.EmptyLayer,
		})
		if !entry.EmptyLayer {
			withLayer++
		}
	}
	if withLayer != len(layering.Layers) {
		return make([]v1.History, len(layering.Layers))
	}
	return history
}

// historyOf returns the entries for instructions whose changes together fill some layers. The
// layers are put down to the last instructions that write files, and any others to the push.
func historyOf(instructions []string, layers int, created time.Time) []v1.History {
	history := make([]v1.History, len(instructions))
	for i, instruction := range slices.Backward(instructions) {
		hasLayer := layers > 0 && writesFiles(instruction)
		if hasLayer {
			layers--
		}
		history[i] = v1.History{Created: v1.Time{Time: created}, CreatedBy: instruction, EmptyLayer: !hasLayer}
	}
	for range layers {
		history = append(history, v1.History{Created: v1.Time{Time: created}, CreatedBy: "mirage image push"})
	}
	return history
}

func writesFiles(instruction string) bool {
	words := strings.Fields(instruction)
	return len(words) > 0 && slices.Contains([]string{"RUN", "COPY", "ADD", "WORKDIR"}, strings.ToUpper(words[0]))
}
