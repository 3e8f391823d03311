package ops

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/net/egress"
	"github.com/mirage/mirage/pkg/internal/net/egress/egresstest"
	"github.com/mirage/mirage/tests/rig"
)

func TestARefusedNameOfAVMLeadsThroughTheHost(t *testing.T) {
	svc := machinetest.New(t)
	web := machinetest.Create(t, svc, "", "web")
	machinetest.Create(t, svc, "", "My_DB")
	c := &Call{Services: svc}
	explain := func(host string) string {
		refusal := egress.Event{Protocol: egress.DNS, Host: host, Reason: "no rule names this host", Allow: host}
		return describeRefusals(c, web, []egress.Event{refusal})[0]
	}

	for _, host := range []string{"my_db", "my-db", "my-db.local"} {
		notice := explain(host)
		rig.Contains(t, notice, "`mirage forward My_DB GUESTPORT`",
			"`mirage set web --allow host.mirage.internal:HOSTPORT`")
		rig.Equal(t, "it offers a rule for "+host, strings.Contains(notice, "--allow "+host), false)
	}
	rig.Contains(t, explain("example.org"), "`mirage set web --allow example.org`")

	// The mode public refuses no lookup.
	lookUp := func(host string) string {
		world := egresstest.NewWorld()
		_, _ = world.Gate(egresstest.Policy(t, api.NetPublic), egress.Proxy{}).Resolve(t.Context(), host)
		var log bytes.Buffer
		for _, event := range world.Events() {
			egress.LogTo(&log)(event)
		}
		path := filepath.Join(t.TempDir(), "network.log")
		rig.Must(t, os.WriteFile(path, log.Bytes(), 0o600))
		return strings.Join(describeRefusals(c, web, egress.Refusals(path, time.Now().Add(-time.Hour))), " ")
	}
	rig.Contains(t, lookUp("my-db"), "`mirage forward My_DB GUESTPORT`")
	rig.Equal(t, "the notice for a typo", lookUp("typo"), "")

	c.Scope.Hides = func(name, _ string) bool { return name != "web" }
	rig.Equal(t, "it names a hidden VM", strings.Contains(explain("my-db"), "My_DB"), false)
}
