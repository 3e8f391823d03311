package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// parsedFlag is a flag that hands its text to set. kind names its value in the help.
type parsedFlag struct {
	kind string
	set  func(string) error
}

func (f parsedFlag) String() string        { return "" }
func (f parsedFlag) Type() string          { return f.kind }
func (f parsedFlag) Set(text string) error { return f.set(text) }

func sizeFlag(mb *int) pflag.Value {
	return parsedFlag{"size", func(text string) (err error) {
		*mb, err = vm.ParseMB(text)
		return err
	}}
}

func textFlag(kind string, value *string) pflag.Value {
	return parsedFlag{kind, func(text string) error {
		*value = text
		return nil
	}}
}

func durationFlag(set func(time.Duration)) pflag.Value {
	return parsedFlag{"duration", func(text string) error {
		duration, err := vm.ParseDuration(text)
		set(duration)
		return err
	}}
}

func secondsFlag(seconds **int) pflag.Value {
	return durationFlag(func(d time.Duration) { *seconds = new(int(math.Ceil(d.Seconds()))) })
}

func terminalSizeFlag(size *api.TerminalSize) pflag.Value {
	return parsedFlag{"COLUMNSxROWS", func(text string) error {
		width, height, _ := strings.Cut(text, "x")
		columns, _ := strconv.Atoi(width)
		rows, _ := strconv.Atoi(height)
		if columns < 1 || rows < 1 {
			return errors.New("write it as COLUMNSxROWS, such as 120x40")
		}
		*size = api.TerminalSize{Rows: rows, Columns: columns}
		return nil
	}}
}

// listFlag collects repeated values. An empty value makes an empty list, which
// is how `set` clears one.
func listFlag(kind string, list *[]string) pflag.Value {
	return parsedFlag{kind, func(text string) error {
		if *list == nil {
			*list = []string{}
		}
		if text != "" {
			*list = append(*list, text)
		}
		return nil
	}}
}

// optionalBool adds a flag that tells "false" from "not given".
func optionalBool(flags *pflag.FlagSet, value **bool, name, usage string) {
	flags.Var(parsedFlag{"bool", func(text string) error {
		parsed, err := strconv.ParseBool(text)
		*value = &parsed
		return err
	}}, name, usage)
	flags.Lookup(name).NoOptDefVal = "true"
}

func machineFlags(cmd *cobra.Command, args *api.MachineArgs) {
	cmd.Flags().SortFlags = false
	taggedFlags(cmd, args)
	taggedFlags(cmd, &args.ExtraArgs)
	taggedFlags(cmd, &args.MountArgs)
	taggedFlags(cmd, &args.WritableArg)
	completeFlag(cmd, "net", "none", "public", "allowlist", "open", "bridged:")
}

// taggedFlags adds a flag for each of a struct's own fields that has the tag flag.
// pkg/api/machine.go describes that tag.
func taggedFlags[Args any](cmd *cobra.Command, args *Args) {
	flags := cmd.Flags()
	fields := reflect.ValueOf(args).Elem()
	for i := range fields.NumField() {
		tag := fields.Type().Field(i).Tag
		name, valueName, _ := strings.Cut(tag.Get("flag"), " ")
		if name == "" {
			continue
		}
		usage := tag.Get("usage")
		switch field := fields.Field(i).Addr().Interface().(type) {
		case *int:
			if valueName == "size" {
				flags.Var(sizeFlag(field), name, usage)
			} else {
				flags.IntVar(field, name, 0, usage)
			}
		case *string:
			flags.Var(textFlag(cmp.Or(valueName, "string"), field), name, usage)
		case *[]string:
			flags.VarP(listFlag(cmp.Or(valueName, "string"), field), name, tag.Get("short"), usage)
		case **bool:
			optionalBool(flags, field, name, usage)
		default:
			// This is a mistake in pkg/api, and any test that runs a command finds it.
			panic(fmt.Sprintf("cli: the flag %s has the type %T, for which there is no parser",
				name, field))
		}
	}
}

func purgeFlag(cmd *cobra.Command, arg *api.PurgeArg, what string) {
	cmd.Flags().BoolVar(&arg.Purge, "purge", false,
		"delete "+what+" for good, with no stay in the trash")
}

func workspaceFlag(cmd *cobra.Command, arg *api.WorkspaceArg) {
	set := func(text string) error {
		if text == "" || arg.Workspace != "" {
			return errors.New("name one folder, once")
		}
		arg.Workspace = text
		return nil
	}
	cmd.Flags().Var(parsedFlag{"string", set}, "workspace",
		"work on a copy of the folder `HOST[:GUEST]`, whose changes diff shows and apply brings home")
}

func archFlag(cmd *cobra.Command, arg *api.ArchArg) {
	cmd.Flags().StringVar((*string)(&arg.Arch), "arch", "",
		"`architecture` of the image: amd64 or arm64")
	completeFlag(cmd, "arch", "amd64", "arm64")
}

func lifetimeFlags(cmd *cobra.Command, args *api.LifetimeArgs) {
	cmd.Flags().Var(secondsFlag(&args.TTLS), "ttl", "delete the VM this long after it is first ready")
	cmd.Flags().Var(secondsFlag(&args.IdleS), "idle",
		"suspend the VM when nothing has used it for this long")
}

func completeFlag(cmd *cobra.Command, name string, values ...string) {
	complete := cobra.FixedCompletions(values, cobra.ShellCompDirectiveNoFileComp)
	_ = cmd.RegisterFlagCompletionFunc(name, complete) // fails only for a flag that does not exist
}

// completeVMs completes the first n arguments with the names of VMs; all of them
// if n is negative.
func (a *app) completeVMs(n int) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) (names []string, _ cobra.ShellCompDirective) {
		if n < 0 || len(args) < n {
			listed, _ := invoke(cmd, a, api.VMList, api.ListArgs{Paging: api.Everything()})
			for _, v := range listed.VMs {
				if !slices.Contains(args, v.Name) {
					names = append(names, cobra.CompletionWithDesc(v.Name, string(v.State)))
				}
			}
		}
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// takes checks the number of arguments, and shows the usage line when it is wrong.
// most is negative for no limit.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) < least {
			return usageError(cmd, "too few arguments")
		}
		if most >= 0 && len(args) > most {
			return usageError(cmd, "too many arguments")
		}
		return nil
	}
}

func usageError(cmd *cobra.Command, problem string) error {
	return errdefs.New(api.CodeInvalidArgument, "%s", problem).WithHint("Usage: %s", cmd.UseLine())
}

// argument returns the i-th argument, or "" if there is none.
func argument(args []string, i int) string {
	if i < len(args) {
		return args[i]
	}
	return ""
}

// parent returns a command that only holds others.
func parent(use, short string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use:   use,
		Short: short,
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(children...)
	return cmd
}

func slotFlag(cmd *cobra.Command, arg *api.SlotArg) {
	cmd.Flags().BoolVar(&arg.WaitForSlot, "wait-for-slot", false,
		"if two macOS guests run already, wait rather than fail")
}
