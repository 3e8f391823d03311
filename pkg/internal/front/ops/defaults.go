package ops

import (
	"slices"
	"strings"
	"unicode"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/image/oci"
	"github.com/mirage/mirage/pkg/internal/vm"
)

const (
	// maxWord is the longest argument or variable with which Linux starts a program.
	maxWord       = 131000
	maxServices   = 64
	maxLabelBytes = 4096
	maxLabels     = 1024
)

// defaultsChange is a call's api.DefaultsArgs and api.UnsetArgs, once they are checked.
type defaultsChange struct {
	args     api.DefaultsArgs
	unset    api.UnsetArgs
	labels   map[string]string
	services []vm.Service
}

func resolveDefaults(args api.DefaultsArgs, unset api.UnsetArgs) (defaultsChange, error) {
	change := defaultsChange{args: args, unset: unset}
	if err := checkVariables(args.Env, unset.UnsetEnv); err != nil {
		return change, err
	}
	if err := checkUserAndFolder(args); err != nil {
		return change, err
	}
	var err error
	change.labels, err = parseLabels(args.Labels)
	if err != nil {
		return change, err
	}
	change.services, err = parseServices(args.Services)
	return change, err
}

// checkVariables refuses a variable with which no later command could start. Its errors never
// have a value, since the audit trail keeps them.
func checkVariables(set, unset []string) error {
	for _, variable := range set {
		key, _, _ := strings.Cut(variable, "=")
		if strings.Contains(variable, "\x00") {
			return errdefs.New(api.CodeInvalidArgument, "the variable %.80q holds a NUL byte", key).
				WithHint("Encode the value, as with base64.")
		}
		if len(variable) > maxWord {
			return errdefs.New(api.CodeLimitExceeded, "the variable %.80q is longer than %d bytes", key, maxWord).
				WithHint("Copy large values in as files, with `mirage cp` (file_copy).")
		}
	}
	for _, variable := range unset {
		if key, _, hasValue := strings.Cut(variable, "="); hasValue {
			return errdefs.New(api.CodeInvalidArgument, "the variable to remove, %.80q, has a value", key).
				WithHint("Give only its name.")
		}
	}
	return nil
}

func checkUserAndFolder(args api.DefaultsArgs) error {
	isForbidden := func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }
	switch {
	case strings.ContainsFunc(args.User, isForbidden), strings.Count(args.User, ":") > 1:
		return errdefs.New(api.CodeInvalidArgument, "%.80q is not a user", args.User).
			WithHint("Write USER, UID or USER:GROUP.")
	case strings.HasPrefix(args.Cwd, "~"):
		return errdefs.New(api.CodeInvalidArgument, "a VM's working folder cannot begin with ~").
			WithHint("Give its whole path, such as /home/app.")
	case strings.ContainsFunc(args.Cwd, unicode.IsControl):
		return errdefs.New(api.CodeInvalidArgument, "the working folder %.80q has a control character", args.Cwd).
			WithHint("Give a plain path, such as /srv/app.")
	}
	return nil
}

// parseLabels reads each KEY=VALUE. As with Docker, a KEY alone has an empty value.
func parseLabels(specs []string) (map[string]string, error) {
	labels := map[string]string{}
	for _, spec := range specs {
		key, value, _ := strings.Cut(spec, "=")
		if key == "" || strings.ContainsFunc(key, unicode.IsSpace) || strings.ContainsFunc(key, unicode.IsControl) {
			return nil, errdefs.New(api.CodeInvalidArgument, "%.80q is not the key of a label", key).
				WithHint("Write KEY=VALUE with no space in the key, such as team=web.")
		}
		if len(spec) > maxLabelBytes {
			return nil, errdefs.New(api.CodeLimitExceeded, "the label %.80q is longer than %d bytes", key, maxLabelBytes).
				WithHint("Shorten it.")
		}
		labels[key] = value
	}
	return labels, nil
}

func parseServices(specs []string) ([]vm.Service, error) {
	var services []vm.Service
	for _, spec := range specs {
		service, err := parseService(spec)
		if err != nil {
			return nil, err
		}
		services = append(services, service)
	}
	return services, checkServiceNames(services)
}

// parseService takes no other word alone than the name of the image's service. It could be a
// program or a name whose command was forgotten, and a wrong guess would fail only in a log.
func parseService(spec string) (vm.Service, error) {
	if spec == vm.ImageService {
		return vm.Service{Name: spec}, nil
	}
	name, command, _ := strings.Cut(spec, "=")
	switch {
	case vm.CheckName(name) != nil:
		return vm.Service{}, errdefs.New(api.CodeInvalidArgument, "a service must begin with its name and =").
			WithHint("Write NAME=COMMAND, such as web='npm start'. A name has letters, digits, dots, " +
				"dashes and underscores.")
	case strings.TrimSpace(command) == "":
		return vm.Service{}, errdefs.New(api.CodeInvalidArgument, "the service %s has no command", name).
			WithHint("Write %s=COMMAND, or only %s for the image's own command.", name, vm.ImageService)
	case strings.Contains(command, "\x00"):
		return vm.Service{}, errdefs.New(api.CodeInvalidArgument, "the command of the service %s holds a NUL byte", name).
			WithHint("Give a line for the shell.")
	case len(command) > maxWord:
		const format = "the command of the service %s is longer than %d bytes"
		return vm.Service{}, errdefs.New(api.CodeLimitExceeded, format, name, maxWord).
			WithHint("Copy it in as a script, and run that.")
	}
	return vm.Service{Name: name, Command: command}, nil
}

// apply removes first, so a call that both removes and sets something leaves it set.
func (d defaultsChange) apply(config *vm.Config) error {
	if d.unset.UnsetUser {
		config.ResetUser()
	}
	if d.unset.UnsetCwd {
		config.ResetDir()
	}
	if d.args.User != "" {
		config.SetUser(d.args.User)
	}
	d.applyFolder(config)
	if len(d.args.Env) > 0 || len(d.unset.UnsetEnv) > 0 {
		config.ChangeEnv(d.args.Env, d.unset.UnsetEnv)
	}
	config.ChangeLabels(d.labels, d.unset.UnsetLabels)
	config.ChangeServices(d.services, d.unset.UnsetServices)
	if err := checkServiceNames(config.Services); err != nil {
		return err
	}
	return d.checkTotals(*config)
}

func (d defaultsChange) applyFolder(config *vm.Config) {
	if d.args.Cwd != "" {
		config.SetDir(d.args.Cwd)
	}
}

// checkTotals bounds what the call has added to. What an image brought is no fault of the call.
// The sizes are those that an import accepts, so that every VM can be exported and brought back.
// They also leave room for a command's own words, in the 2 MiB that Linux allows with its variables.
func (d defaultsChange) checkTotals(config vm.Config) error {
	switch {
	case len(d.args.Env) > 0 && !oci.FitsInConfig(config.Process):
		return errdefs.New(api.CodeLimitExceeded, "a VM's variables may take 1 MiB in all").
			WithHint("Copy large values in as files, with `mirage cp` (file_copy).")
	case len(d.labels) > 0 && (len(config.Labels) > maxLabels || !oci.FitsInConfig(config.Labels)):
		return errdefs.New(api.CodeLimitExceeded, "a VM may have %d labels, of 1 MiB in all", maxLabels).
			WithHint("Remove some with `mirage set NAME --unset-label KEY` (vm_configure with unset_labels).")
	case len(d.services) > 0 && (len(config.Services) > maxServices || !oci.FitsInConfig(config.Services)):
		return errdefs.New(api.CodeLimitExceeded, "a VM may have %d services, with 1 MiB of commands", maxServices).
			WithHint("Remove some with `mirage set NAME --unset-service NAME` (vm_configure with unset_services).")
	}
	return nil
}

// checkServiceNames refuses two names that differ only in case, whose logs are one file on a Mac.
func checkServiceNames(services []vm.Service) error {
	seen := map[string]string{}
	for _, service := range services {
		key := strings.ToLower(service.Name)
		if other, isTaken := seen[key]; isTaken {
			return errdefs.New(api.CodeInvalidArgument, "two services would be called %s", other).
				WithHint("Give each its own name, which differs in more than case.")
		}
		seen[key] = service.Name
	}
	return nil
}

// checkImageService refuses to run the command of an image that has none. It needs the image's
// own configuration, which a reference has only once it is pulled.
func (d defaultsChange) checkImageService(config vm.Config) error {
	isAsked := slices.Contains(d.services, vm.Service{Name: vm.ImageService})
	if isAsked && len(config.Process.Entrypoint) == 0 && len(config.Process.Cmd) == 0 {
		const format = "the service %s runs the image's own command, and this image has none"
		return errdefs.New(api.CodeInvalidArgument, format, vm.ImageService).
			WithHint("Name the command, as in %s=COMMAND.", vm.ImageService)
	}
	return nil
}

// changesCommands reports whether the change decides what runs in the guest. A variable such as
// LD_PRELOAD, a user or a folder does that for every later command, whoever starts it.
func (d defaultsChange) changesCommands() bool {
	sets := len(d.args.Env) > 0 || d.args.User != "" || d.args.Cwd != "" || len(d.services) > 0
	unsets := len(d.unset.UnsetEnv) > 0 || d.unset.UnsetUser || d.unset.UnsetCwd || len(d.unset.UnsetServices) > 0
	return sets || unsets
}

// need adds to needs the calls of vm_exec that the change amounts to. It follows needs.Config.
func (d defaultsChange) need(needs *op.Needs) {
	if !d.changesCommands() {
		return
	}
	needs.Require(api.VMExec)
	process := needs.Config.Process
	setting := api.CommandArgs{Env: d.args.Env, User: d.args.User, Cwd: d.args.Cwd}
	if d.unset.UnsetUser {
		setting.User = process.User
	}
	if len(d.services) == 0 {
		op.AddCall(needs, api.VMExec, api.ExecArgs{CommandArgs: setting})
	}
	for _, service := range d.services {
		command := setting
		command.Background = true
		command.Command = service.Command
		if service.Command == "" {
			command.Argv = slices.Concat(process.Entrypoint, process.Cmd)
		}
		op.AddCall(needs, api.VMExec, api.ExecArgs{CommandArgs: command})
	}
}

// needForNewVM is need for a VM that the call makes. The services of an image or a file count as
// given by the call, since its caller may have written them. Those of another VM are that VM's.
func (d defaultsChange) needForNewVM(needs *op.Needs) {
	if len(needs.VMs) == 0 {
		d.services = needs.Config.Services
	}
	d.need(needs)
}
