package cli

import (
	"maps"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/envfile"
)

// envFlags are --env and --env-file.
type envFlags struct {
	fromFlags, fromFiles []string
}

func (f *envFlags) register(cmd *cobra.Command) {
	cmd.Flags().VarP(parsedFlag{"KEY=VALUE", f.addVariable}, "env", "e",
		"set a variable; KEY alone passes yours on (repeatable)")
	cmd.Flags().Var(parsedFlag{"FILE", f.addFile}, "env-file",
		"read variables from a file of KEY=VALUE lines (repeatable)")
}

func (f *envFlags) addVariable(entry string) error {
	if strings.Contains(entry, "=") {
		f.fromFlags = append(f.fromFlags, entry)
	} else if value, ok := os.LookupEnv(entry); ok {
		f.fromFlags = append(f.fromFlags, entry+"="+value)
	}
	return nil
}

func (f *envFlags) addFile(path string) error {
	variables, err := envfile.Read(path, os.LookupEnv)
	f.fromFiles = append(f.fromFiles, variables...)
	return err
}

// variables returns those of --env last, so that they win in any order of the flags.
func (f *envFlags) variables() []string { return slices.Concat(f.fromFiles, f.fromFlags) }

// defaultsFlags adds the flags for a VM's defaults. args is complete when the command runs.
func defaultsFlags(cmd *cobra.Command, args *api.DefaultsArgs) {
	var env envFlags
	env.register(cmd)
	flags := cmd.Flags()
	flags.StringVarP(&args.User, "user", "u", "", "run commands and write files as this `USER[:GROUP]`")
	flags.StringVarP(&args.Cwd, "workdir", "w", "", "start commands in this `folder` of the guest")
	flags.StringArrayVarP(&args.Labels, "label", "l", nil, "add the label `KEY=VALUE` (repeatable)")
	flags.StringArrayVar(&args.Services, "service", nil,
		"keep `NAME=COMMAND` running from each boot; main alone is the image's own command (repeatable)")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		args.Env = env.variables()
		return checkStorable(*args)
	}
}

// checkStorable refuses bytes that a VM's record would silently replace.
func checkStorable(args api.DefaultsArgs) error {
	for _, text := range slices.Concat(args.Env, args.Labels, args.Services, []string{args.User, args.Cwd}) {
		if !utf8.ValidString(text) {
			key, _, _ := strings.Cut(text, "=")
			return errdefs.New(api.CodeInvalidArgument, "%.80q is not UTF-8 text, which a VM's defaults must be", key).
				WithHint("Convert it, or give it to each command of `mirage exec`.")
		}
	}
	return nil
}

func unsetFlags(cmd *cobra.Command, args *api.UnsetArgs) {
	flags := cmd.Flags()
	flags.StringArrayVar(&args.UnsetEnv, "unset-env", nil, "remove the variable `KEY` (repeatable)")
	flags.StringArrayVar(&args.UnsetLabels, "unset-label", nil, "remove the label `KEY` (repeatable)")
	flags.StringArrayVar(&args.UnsetServices, "unset-service", nil,
		"stop and remove the service `NAME` (repeatable)")
	flags.BoolVar(&args.UnsetUser, "unset-user", false, "go back to the image's user")
	flags.BoolVar(&args.UnsetCwd, "unset-workdir", false,
		"go back to the workspace, or to the image's working folder")
}

func addDefaultsFields(t table, r api.InfoResult) {
	t.field("User", r.User)
	t.field("Working folder", r.Cwd)
	for _, variable := range r.Env {
		t.field("Variable", variable)
	}
	t.field("Entrypoint", strings.Join(r.Entrypoint, " "))
	t.field("Command", strings.Join(r.Cmd, " "))
	for _, key := range slices.Sorted(maps.Keys(r.Labels)) {
		t.field("Label", key+"="+r.Labels[key])
	}
}
