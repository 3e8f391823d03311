package cli

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/net/forward"
)

func (a *app) forwardCommand() *cobra.Command {
	var remove bool
	cmd := &cobra.Command{
		Use:   "forward NAME [[[ADDRESS:]HOSTPORT:]GUESTPORT]",
		Short: "Make a port of a guest reachable on the host",
		Long: `Make a TCP port of a guest reachable on the host, or list a VM's forwards.

Without HOSTPORT a free port is chosen, and without ADDRESS only this host can
connect. A forward reaches servers on the guest's 127.0.0.1, works with
--net none, and lasts until it is removed.`,
		Example: `  mirage forward web 80
  mirage forward web 8080:80
  mirage forward web
  mirage forward web --rm 8080`,
		Args:              takes(1, 2),
		ValidArgsFunction: a.completeVMs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			in, err := forwardArgs(args, remove)
			if err != nil {
				return err
			}
			a.outlivesCall = true // in a fleet, this machine does the listening
			return invokeAndPrint(cmd, a, api.VMForward, in, func(r api.ForwardResult) {
				a.notify(r.Notices...)
				switch {
				case remove:
					fmt.Printf("Removed it; %s has %s left\n", r.Name, plural(len(r.Forwards), "forward"))
				case r.Address != "":
					fmt.Printf("%s leads to port %d of %s\n", r.Address, in.GuestPort, r.Name)
				default:
					t := newTable("HOST", "GUEST PORT")
					for _, f := range r.Forwards {
						t.row(f.Address(), strconv.Itoa(f.GuestPort))
					}
					t.flush()
				}
			})
		},
	}
	cmd.Flags().BoolVar(&remove, "rm", false, "remove a forward; a port alone is then the host's")
	return cmd
}

func forwardArgs(args []string, remove bool) (api.ForwardArgs, error) {
	in := api.ForwardArgs{Name: args[0]}
	if remove {
		in.Action = api.RemoveForward
	}
	if len(args) == 1 {
		return in, nil
	}
	f, err := forward.Parse(args[1])
	if remove && !strings.Contains(args[1], ":") {
		f.HostPort, f.GuestPort = f.GuestPort, 0
	}
	in.Bind = f.Bind
	in.HostPort = f.HostPort
	in.GuestPort = f.GuestPort
	return in, err
}
