package cli

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/fleet"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// homeCommand returns a command that works on the state directory itself.
func homeCommand(
	use, short string, args int, run func(cmd *cobra.Command, home store.Home, args []string) error,
) *cobra.Command {
	return &cobra.Command{
		Use:   use,
		Short: short,
		Args:  takes(args, args),
		RunE: func(cmd *cobra.Command, args []string) error {
			home, err := store.Open()
			if err != nil {
				return err
			}
			return run(cmd, home, args)
		},
	}
}

func (a *app) fleetCommand() *cobra.Command {
	return parent("fleet", "Use many hosts as one, on Nomad",
		homeCommand("config", "Print what this host adds to its Nomad client's configuration",
			0, a.fleetConfig),
		homeCommand("init", "Make the fleet's keys, and have Nomad run an endpoint on each host",
			0, a.fleetInit),
		a.fleetGrantCommand(),
		homeCommand("join FILE", "Take an identity from mirage fleet grant as your own",
			1, a.fleetJoin),
		homeCommand("status", "List the fleet's hosts and what waits for them", 0, a.fleetStatus),
		withStartAndEndLogged(fleetServeCommand()),
		withStartAndEndLogged(fleetHoldCommand()),
	)
}

func (a *app) fleetConfig(_ *cobra.Command, home store.Home, _ []string) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	return a.printText(fleet.ClientConfig(home.Dir, program, runtime.GOOS == "darwin"))
}

func (a *app) fleetInit(cmd *cobra.Command, home store.Home, _ []string) error {
	f, err := fleet.Open(home)
	if err != nil {
		return err
	}
	if err := f.Init(cmd.Context(), newRequest().Client.Name); err != nil {
		return err
	}
	return a.printText("The fleet is set up. Back up " + home.FleetDir() +
		", and see the hosts with `mirage fleet status`.\n")
}

func (a *app) fleetJoin(_ *cobra.Command, home store.Home, args []string) error {
	if err := fleet.Join(home, args[0]); err != nil {
		return err
	}
	return a.printText("Commands now go to the fleet whenever NOMAD_ADDR is set.\n")
}

func (a *app) printText(text string) error {
	if a.json {
		return printJSON(struct {
			Text string `json:"text"`
		}{text})
	}
	_, err := fmt.Print(text)
	return err
}

func (a *app) fleetGrantCommand() *cobra.Command {
	var profile string
	life := 365 * 24 * time.Hour
	grant := func(_ *cobra.Command, home store.Home, args []string) error {
		if err := vm.CheckName(args[0]); err != nil {
			return err
		}
		identity, err := fleet.Grant(home, args[0], profile, life)
		if err != nil {
			return err
		}
		return a.printText(string(identity))
	}
	cmd := homeCommand("grant NAME", "Print an identity for another person or machine", 1, grant)
	cmd.Flags().StringVar(&profile, "profile", "",
		"hold it to this `profile` on every host (default: all rights)")
	cmd.Flags().Var(durationFlag(func(d time.Duration) { life = d }),
		"for", "how long it is good (default 365d)")
	return cmd
}

func (a *app) fleetStatus(cmd *cobra.Command, home store.Home, _ []string) error {
	f, err := fleet.Open(home)
	if err != nil {
		return err
	}
	status, err := f.Status(cmd.Context(), newRequest().Client)
	switch {
	case err != nil:
		return err
	case a.json:
		return printJSON(status)
	}
	t := newTable("HOST", "STATE", "SYSTEM", "ACCELERATOR", "VERSION", "VMS", "")
	for _, h := range status.Hosts {
		system := ""
		if h.OS != "" {
			system = h.OS + "/" + string(h.Arch)
		}
		t.row(h.Name, h.State, system, h.Accelerator, h.Version, strconv.Itoa(h.Allocations), h.Reason)
	}
	t.flush()
	for _, h := range status.Hosts {
		if h.Warning != "" {
			a.notify("no VM fits on " + h.Name + ": " + h.Warning)
		}
	}
	if status.Waiting > 0 {
		fmt.Println("Waiting for room:", plural(status.Waiting, "request"))
	}
	return nil
}

// Nomad runs these two.

func fleetServeCommand() *cobra.Command {
	var port int
	var identity string
	cmd := homeCommand("serve", "", 0, func(cmd *cobra.Command, home store.Home, _ []string) error {
		local, err := engine.New(engine.Options{})
		if err != nil {
			return err
		}
		return fleet.Serve(withoutProgressBar(cmd.Context()), home, local, port, identity)
	})
	cmd.Hidden = true
	cmd.Flags().IntVar(&port, "port", 0, "")
	cmd.Flags().StringVar(&identity, "identity", "", "")
	return cmd
}

func fleetHoldCommand() *cobra.Command {
	cmd := homeCommand("hold TICKET", "", 1, func(cmd *cobra.Command, home store.Home, args []string) error {
		local, err := engine.New(engine.Options{})
		if err != nil {
			return err
		}
		return fleet.Hold(cmd.Context(), home, local, args[0])
	})
	cmd.Hidden = true
	return cmd
}
