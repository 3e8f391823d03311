package plan

import (
	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/vm"
)

// notices returns what a user should know about how the hardware will work.
func notices(hardware vm.Hardware) []string {
	if hardware.OS == api.MacOS && hardware.Extras.Clipboard {
		return []string{"macOS has no SPICE agent, so the clipboard is shared only if the guest runs one, " +
			"such as tart-guest-agent."}
	}
	return nil
}
