package guest

import (
	"os"

	"github.com/mirage/mirage/pkg/internal/guest/agent"
	"github.com/mirage/mirage/pkg/internal/guest/desktop"
)

// run is the daemon that launchd keeps, or with arguments one of its errands in
// a user's session.
func run(args []string) error {
	if len(args) > 1 {
		os.Exit(desktop.Run(args[1:]))
	}
	return agent.New(&agent.MacOS{}).ListenAndServe()
}
