package ops_test

import (
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/tests/rig"
)

func TestALeaseIsItsOwnersAndEndsWithTheTimeToLive(t *testing.T) {
	person := newDesk(t, "true")
	agent := person.asAgent("default")
	doAt(person, api.VMCreate, api.CreateArgs{Name: "theirs"})
	renew := func(name string, seconds int) api.AdjustArgs {
		return api.AdjustArgs{Name: name, LeaseArgs: api.LeaseArgs{LeaseS: seconds}}
	}
	refusedAt(agent, api.CodeDenied, api.VMAdjust, renew("theirs", 1))

	args := api.CreateArgs{Name: "own", Start: true, LeaseArgs: api.LeaseArgs{LeaseS: 600}}
	args.TTLS = new(3600)
	minutesLeft := func(vm api.VMSummary) float64 { return time.Until(vm.Expires).Round(10 * time.Minute).Minutes() }
	rig.Equal(t, "minutes of the lease", minutesLeft(doAt(agent, api.VMCreate, args).VMSummary), 10)
	rig.Equal(t, "after a renewal", minutesLeft(doAt(agent, api.VMAdjust, renew("own", 1200)).VMSummary), 20)
	suspended := doAt(agent, api.VMAdjust, api.AdjustArgs{Name: "own", Suspend: true})
	rig.Equal(t, "while suspended", minutesLeft(suspended.VMSummary), 60)
	rig.Equal(t, "after a start", minutesLeft(doAt(agent, api.VMStart, api.StartArgs{Name: "own"}).VMSummary), 20)
	rig.Equal(t, "with a longer lease", minutesLeft(doAt(agent, api.VMAdjust, renew("own", 7200)).VMSummary), 60)

	refusedAt(agent, api.CodeApprovalRequired, api.VMAdjust, api.AdjustArgs{Name: "own", Net: "open"})
}
