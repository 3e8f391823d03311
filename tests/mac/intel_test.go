//go:build mac && amd64

package mac

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestWhatAnIntelMacLacks(t *testing.T) {
	const reason = "Apple Silicon"
	runAll(t, newHome(t),
		step{"macOS", func(t *testing.T, h *rig.Home) {
			expect(t, h.Refused("unsupported", "create", "mac", "--ipsw", "latest"), reason)
		}},
		step{"Rosetta", func(t *testing.T, h *rig.Home) {
			expect(t, h.Refused("unsupported", "run", "--rosetta", "--", "true"), reason)
		}},
		step{"warm run", func(t *testing.T, h *rig.Home) {
			result := rig.JSON[struct {
				Start   string
				Notices []string
			}](h, "run", "--", "true")
			expect(t, result.Start, "cold")
			expect(t, strings.Join(result.Notices, " "), reason)
		}},
		step{"suspend", func(t *testing.T, h *rig.Home) {
			h.Run("create", "box", "--start")
			expect(t, h.Refused("unsupported", "suspend", "box"), reason)
			expect(t, h.Sh("box", "echo unharmed"), "unharmed")
		}},
	)
}
