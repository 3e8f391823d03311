package cli

import (
	"fmt"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestActionsOnStdinAreReadAsAToolReadsThem(t *testing.T) {
	actions, err := decodeActions(`[{"type": "click", "x": 100.0, "y": 2e1, "button": "", "text": null}]`)
	rig.Must(t, err)
	rig.Equal(t, "the point", [2]int{*actions[0].X, *actions[0].Y}, [2]int{100, 20})

	for text, want := range map[string]string{
		`[{"type": "click", "x": 1.5}]`: "actions[0].x must be a whole number",
		`[{"type": "click", "x": "1"}]`: "actions[0].x must be a number",
		`[{"type": "click", "z": 1}]`:   `unknown argument "actions[0].z"`,
		`{"type": "click"}`:             "actions must be a list",
		`[] []`:                         "stdin is not a JSON list of actions",
		``:                              "stdin is not a JSON list of actions",
	} {
		_, err := decodeActions(text)
		rig.Contains(t, fmt.Sprint(err), want)
	}
}
