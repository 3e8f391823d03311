package cli

import (
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
)

func (a *app) forwardCommand() *cobra.Command {
	var remove bool
	cmd := &cobra.Command{
		Use:   "forward NAME [[[ADDRESS:]HOSTPORT:]GUESTPORT[/udp]…]",
		Short: "Make a port of a guest reachable on the host",
		Long: `Make a TCP or UDP port of a guest reachable on the host, or list a VM's forwards.

Without HOSTPORT a free port is chosen, and without ADDRESS only this host can
connect. A forward reaches servers on the guest's 127.0.0.1, works with
--net none, and lasts until it is removed. A port may be a range.`,
		Example: `  mirage forward web 80
  mirage forward web 8080:80
  mirage forward web 5353:53/udp 9000-9010:8000-8010
  mirage forward web
  mirage forward web --rm 8080`,
		Args:              takes(1, -1),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in := api.ForwardArgs{Name: args[0], Ports: args[1:]}
			if remove {
				in.Action = api.RemoveForward
			}
			a.outlivesCall = true // in a fleet, this machine does the listening
			return invokeAndPrint(cmd, a, api.VMForward, in, func(r api.ForwardResult) {
				a.notify(r.Notices...)
				switch {
				case remove:
					fmt.Printf("Removed it; %s has %s left\n", r.Name, plural(len(r.Forwards), "forward"))
				case len(r.Added) > 0:
					printRoutes(r.Name, r.Added)
				default:
					t := newTable("HOST", "GUEST PORT")
					for _, f := range r.Forwards {
						t.row(f.Address(), strconv.Itoa(f.GuestPort)+f.Protocol.Suffix())
					}
					t.flush()
				}
			})
		},
	}
	cmd.Flags().BoolVar(&remove, "rm", false, "remove a forward; a port alone is then the host's")
	return cmd
}

func printRoutes(name string, forwards []api.Forward) {
	for _, f := range forwards {
		fmt.Println(f.Route(), "of", name)
	}
}

func portsFlag(cmd *cobra.Command, arg *api.PortsArg) {
	cmd.Flags().StringArrayVarP(&arg.Ports, "publish", "p", nil,
		"forward `[[ADDRESS:]HOSTPORT:]GUESTPORT[/udp]` from the host; a port may be a range (repeatable)")
}
