package guest

import (
	"os"

	"github.com/mirage/mirage/pkg/internal/guest/agent"
	"github.com/mirage/mirage/pkg/internal/guest/desktop"
)

// run is the daemon that launchd keeps running. With arguments it does one task on the
// desktop of the logged-in user instead.
func run(args []string) error {
	if len(args) > 1 {
		os.Exit(desktop.Run(args[1:]))
	}
	return agent.New(&agent.MacOS{}).ListenAndServe()
}
