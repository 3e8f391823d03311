package guest

import (
	"os"

	"github.com/mirage/mirage/pkg/internal/guest/agent"
	"github.com/mirage/mirage/pkg/internal/guest/desktop"
	"github.com/mirage/mirage/pkg/internal/guest/filesession"
)

// run is the daemon that launchd keeps running. With arguments it serves a file session, or
// does one task on the desktop of the logged-in user.
func run(args []string) error {
	if len(args) == 3 && args[1] == filesession.Flag {
		return filesession.Serve(os.Stdin, os.Stdout, args[2])
	}
	if len(args) > 1 {
		os.Exit(desktop.Run(args[1:]))
	}
	return agent.New(&agent.MacOS{}).ListenAndServe()
}
