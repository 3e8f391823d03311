package cli

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func (a *app) imageInspectCommand() *cobra.Command {
	var in api.ImageInspectArgs
	cmd := &cobra.Command{
		Use:               "inspect NAME",
		Short:             "Describe an image: its settings, origin and history",
		Args:              takes(1, 1),
		ValidArgsFunction: a.completeImages(1),
		Example:           "  mirage image inspect app:1 --json | jq .env",
		RunE: func(cmd *cobra.Command, args []string) error {
			in.Image = args[0]
			return invokeAndPrint(cmd, a, api.ImageInspect, in, printImageDetails)
		},
	}
	archFlag(cmd, &in.ArchArg)
	return cmd
}

func printImageDetails(r api.ImageInspectResult) {
	t := newTable()
	defer t.flush()
	t.field("Name", r.Name)
	t.field("Other names", strings.Join(r.OtherNames, ", "))
	t.field("ID", r.ID)
	t.field("Broken", r.Broken)
	if r.Broken == "" {
		t.field("Platform", string(r.OS)+"/"+string(r.Arch))
	}
	t.field("From", r.Origin)
	t.field("Digest", r.Digest)
	t.field("Base", strings.TrimSpace(r.Base+" "+r.BaseDigest))
	t.field("Created", relative(r.Created))
	t.field("On disk", vm.FormatBytes(r.Bytes))
	t.field("Used by", strings.Join(r.UsedBy, ", "))
	t.field("Author", r.Author)
	t.field("Init", r.Init)
	t.field("User", r.User)
	t.field("Working folder", r.Cwd)
	t.list("Variables", r.Env)
	t.field("Entrypoint", asJSONArray(r.Entrypoint))
	t.field("Command", asJSONArray(r.Cmd))
	t.list("Services", r.Services)
	t.field("Ports", strings.Join(r.ExposedPorts, ", "))
	t.list("Volumes", r.Volumes)
	t.field("Stop signal", r.StopSignal)
	if r.Healthcheck != nil {
		t.field("Health check", asJSONArray(r.Healthcheck.Test))
	}
	t.field("Shell", asJSONArray(r.Shell))
	t.list("On build", r.OnBuild)

	var labels, steps []string
	for _, key := range slices.Sorted(maps.Keys(r.Labels)) {
		labels = append(labels, key+"="+r.Labels[key])
	}
	t.list("Labels", labels)
	for _, step := range r.History {
		const maxStepWidth = 200 // --json has the whole of it
		steps = append(steps, shorten(strings.Join(strings.Fields(step.Instruction), " "), maxStepWidth))
	}
	t.list("History", steps)
}

// list adds a row for each value, with the label on the first.
func (t table) list(label string, values []string) {
	for _, value := range values {
		t.row(label, value)
		label = ""
	}
}

// asJSONArray writes a command as a Dockerfile does, which shows where each word ends.
func asJSONArray(words []string) string {
	if len(words) == 0 {
		return ""
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(words) // strings always encode
	return strings.TrimSpace(text.String())
}
