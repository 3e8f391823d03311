package ops

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/hint"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/redact"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/suggest"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// This file has what results say about a VM's defaults, labels and services.

// describeDefaults hides from an agent what looks like a credential, since reading a VM's
// description takes less permission than running a command in it.
func describeDefaults(c *Call, process vm.Process) api.Defaults {
	defaults := api.Defaults{
		User:       process.User,
		Cwd:        process.Dir,
		Env:        process.Env,
		Entrypoint: process.Entrypoint,
		Cmd:        process.Cmd,
	}
	if c.Client.IsPerson() {
		return defaults
	}
	defaults.Env = nil
	for _, variable := range process.Env {
		defaults.Env = append(defaults.Env, redactVariable(variable))
	}
	// An option at the end of the one can have its value in the other.
	words := redact.Argv(slices.Concat(process.Entrypoint, process.Cmd), maxWord)
	defaults.Entrypoint = words[:len(process.Entrypoint)]
	defaults.Cmd = words[len(process.Entrypoint):]
	return defaults
}

func redactVariable(variable string) string {
	return redact.Argv([]string{"env", variable}, maxWord)[1]
}

// plainTextNotices names the settings that may be private and go into an export or an image, which
// holder names. They are all the variables that the VM was given, and what looks like a credential.
func plainTextNotices(holder string, config vm.Config) []string {
	variables := config.GivenEnv()
	for _, variable := range config.Process.Env {
		if strings.Contains(redactVariable(variable), redact.Mark) {
			variables = append(variables, variable)
		}
	}
	var notices []string
	if names := slices.Compact(slices.Sorted(slices.Values(keysOf(variables)))); len(names) > 0 {
		notices = append(notices, fmt.Sprintf(
			"The %s holds these variables with their values, for anyone who gets it to read: %s. "+
				"To leave one out, first run `mirage set VM --unset-env KEY` (vm_configure with unset_env).",
			holder, hint.Verbatim(op.EnumerateQuoted(names))))
	}
	for _, service := range config.Services {
		if strings.Contains(redact.Line(service.Command, maxWord), redact.Mark) {
			notices = append(notices, fmt.Sprintf(
				"The %s holds the command of the service %s, which seems to have a credential.", holder, service.Name))
		}
	}
	return notices
}

// broughtServiceNotices names the services that a new VM has from its source, and not from the call.
func (d defaultsChange) broughtServiceNotices(v *store.VM, source string) []string {
	names := without(serviceNames(v.Config.Services), serviceNames(d.services))
	if len(names) == 0 {
		return nil
	}
	return []string{fmt.Sprintf(
		"The %[1]s brings services, which start at each boot: %[2]s. See their commands with "+
			"`mirage info %[3]s` (vm_info), and remove one with `mirage set %[3]s --unset-service NAME` "+
			"(vm_configure with unset_services).", source, op.Enumerate(names), v.Name)}
}

// absentNotices names what the change was to remove and the VM did not have. That is no error, so
// that a call can be repeated. But a mistyped name leaves in place what was meant to go.
func (d defaultsChange) absentNotices(before vm.Config) []string {
	var notices []string
	note := func(kind string, removed, present []string) {
		if absent := without(removed, present); len(absent) > 0 {
			text := fmt.Sprintf("It had no %s %s to remove. %s",
				kind, op.EnumerateQuoted(absent), suggest.Name(absent[0], present))
			notices = append(notices, hint.Verbatim(strings.TrimSpace(text)))
		}
	}
	note("variable", d.unset.UnsetEnv, keysOf(before.Process.Env))
	note("label", d.unset.UnsetLabels, slices.Sorted(maps.Keys(before.Labels)))
	note("service", d.unset.UnsetServices, serviceNames(before.Services))
	return notices
}

func keysOf(variables []string) []string {
	var keys []string
	for _, variable := range variables {
		key, _, _ := strings.Cut(variable, "=")
		keys = append(keys, key)
	}
	return keys
}

func serviceNames(services []vm.Service) []string {
	var names []string
	for _, service := range services {
		names = append(names, service.Name)
	}
	return names
}
