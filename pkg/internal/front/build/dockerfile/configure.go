package dockerfile

import (
	"slices"
	"strconv"
	"strings"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"github.com/mirage/mirage/pkg/internal/vm"
)

// configure applies an instruction that changes no file.
func (s *state) configure(command instructions.Command) error {
	process, container := &s.config.Process, &s.config.Container
	switch command := command.(type) {
	case *instructions.ArgCommand:
		return s.scope.declare(command, s.visible)
	case *instructions.EnvCommand:
		return s.setEnv(command.Env)
	case *instructions.LabelCommand:
		return s.setLabels(command.Labels)
	case *instructions.ExposeCommand:
		return s.expose(command.Ports)
	case *instructions.UserCommand:
		process.User = command.User
	case *instructions.CmdCommand:
		process.Cmd = s.argv(command.ShellDependantCmdLine)
		s.hasCmd = true
	case *instructions.EntrypointCommand:
		process.Entrypoint = s.argv(command.ShellDependantCmdLine)
		if !s.hasCmd {
			process.Cmd = nil
		}
	case *instructions.VolumeCommand:
		if slices.Contains(command.Volumes, "") {
			return invalid("VOLUME has an empty path")
		}
		container.Volumes = sortedUnion(container.Volumes, command.Volumes)
	case *instructions.StopSignalCommand:
		if !isSignal(command.Signal) {
			return invalid("%.100q is not a signal", command.Signal).
				WithHint("Give a name such as SIGTERM, or a number from 1 to %d.", lastSignal)
		}
		container.StopSignal = command.Signal
	case *instructions.HealthCheckCommand:
		container.Healthcheck = &vm.Healthcheck{
			Test:          command.Health.Test,
			Interval:      command.Health.Interval,
			Timeout:       command.Health.Timeout,
			StartPeriod:   command.Health.StartPeriod,
			StartInterval: command.Health.StartInterval,
			Retries:       command.Health.Retries,
		}
	case *instructions.ShellCommand:
		container.Shell = command.Shell
	case *instructions.OnbuildCommand:
		container.OnBuild = append(container.OnBuild, command.Expression)
	case *instructions.MaintainerCommand:
		container.Author = command.Maintainer
	default:
		return unsupported("%s", strings.ToUpper(command.Name())).WithHint("Remove the instruction.")
	}
	return nil
}

func (s *state) setEnv(pairs instructions.KeyValuePairs) error {
	for _, pair := range pairs {
		if err := s.env.set(pair.Key, pair.Value); err != nil {
			return err
		}
		s.visible.put(pair.String())
	}
	return nil
}

func (s *state) setLabels(pairs instructions.KeyValuePairs) error {
	if s.config.Labels == nil {
		s.config.Labels = map[string]string{}
	}
	for _, pair := range pairs {
		if pair.Key == "" {
			return invalid("a label has an empty name")
		}
		s.config.Labels[pair.Key] = pair.Value
	}
	return nil
}

func (s *state) expose(words []string) error {
	var ports []string
	for _, word := range words {
		fields, err := s.scope.expander(s.visible).fields(word)
		if err != nil {
			return err
		}
		for _, field := range fields {
			more, err := parsePorts(field)
			if err != nil {
				return err
			}
			// A port is formatted and sorted, which costs more than to copy it.
			if err := s.scope.budget.spend(8 * entryCost * len(more)); err != nil {
				return err
			}
			ports = append(ports, more...)
		}
	}
	s.config.Container.ExposedPorts = sortedUnion(s.config.Container.ExposedPorts, ports)
	return nil
}

// parsePorts reads PORT[-PORT][/PROTOCOL]. As Docker does, it ignores a host's side before a colon.
func parsePorts(text string) ([]string, error) {
	numbers, protocol, _ := strings.Cut(text[strings.LastIndex(text, ":")+1:], "/")
	protocol = strings.ToLower(protocol)
	if protocol == "" {
		protocol = "tcp"
	}
	firstText, lastText, isRange := strings.Cut(numbers, "-")
	if !isRange {
		lastText = firstText
	}
	first, firstErr := strconv.ParseUint(firstText, 10, 16)
	last, lastErr := strconv.ParseUint(lastText, 10, 16)
	knownProtocol := protocol == "tcp" || protocol == "udp" || protocol == "sctp"
	if firstErr != nil || lastErr != nil || last < first || !knownProtocol {
		return nil, invalid("%.100q is not a port", text).
			WithHint("Write it as in 80, 53/udp or 8000-8010. A comment needs a line of its own.")
	}
	var ports []string
	for port := first; port <= last; port++ {
		ports = append(ports, strconv.FormatUint(port, 10)+"/"+protocol)
	}
	return ports, nil
}

func sortedUnion(old, added []string) []string {
	all := slices.Concat(old, added)
	slices.Sort(all)
	return slices.Compact(all)
}

// The signals are those of Linux, whatever the host is.
const (
	lastSignal  = 64
	signalNames = "ABRT ALRM BUS CHLD CLD CONT FPE HUP ILL INT IO IOT KILL PIPE POLL PROF PWR QUIT RTMAX RTMIN " +
		"SEGV STKFLT STOP SYS TERM TRAP TSTP TTIN TTOU URG USR1 USR2 VTALRM WINCH XCPU XFSZ"
)

func isSignal(text string) bool {
	name := strings.TrimPrefix(strings.ToUpper(text), "SIG")
	if offset, found := strings.CutPrefix(name, "RTMIN+"); found {
		return isNumberUpTo(offset, 15)
	}
	if offset, found := strings.CutPrefix(name, "RTMAX-"); found {
		return isNumberUpTo(offset, 14)
	}
	return isNumberUpTo(text, lastSignal) || slices.Contains(strings.Fields(signalNames), name)
}

func isNumberUpTo(text string, most uint64) bool {
	number, err := strconv.ParseUint(text, 10, 8)
	return err == nil && number >= 1 && number <= most
}
