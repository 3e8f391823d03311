package fleet

import (
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/tests/rig"
)

func TestStatusWarnsOfANodeThatNomadMeasuredWrongly(t *testing.T) {
	f, _ := frontOf(t, func(w http.ResponseWriter, r *http.Request) {
		// Nomad lists a node's resources only on request.
		if r.URL.Path != "/v1/nodes" || r.URL.Query().Get("resources") != "true" {
			idleNomad(w, r)
			return
		}
		w.Header().Set("X-Nomad-Index", "1")
		w.Header().Set("X-Nomad-LastContact", "0")
		_, _ = io.WriteString(w, `[{"Name":"m4","NodeResources":{"Cpu":{"CpuShares":28}}},
			{"Name":"small","NodeResources":{"Cpu":{"CpuShares":1000}}}]`)
	})
	status, err := f.Status(t.Context(), op.Client{})
	rig.Must(t, err)
	if len(status.Hosts) != 2 {
		t.Fatalf("got %+v", status)
	}
	rig.Contains(t, status.Hosts[0].Warning, "28 MHz", "cpu_total_compute")
	rig.Equal(t, "the warning for a node with room", status.Hosts[1].Warning, "")
}

func TestAMacStatesItsOwnCompute(t *testing.T) {
	line := fmt.Sprintf("cpu_total_compute = %d\n", 3000*runtime.NumCPU())
	rig.Contains(t, ClientConfig("/state", "/bin/mirage", true), line)
	onLinux := ClientConfig("/state", "/bin/mirage", false)
	rig.Equal(t, "Linux states it too", strings.Contains(onLinux, "cpu_total_compute"), false)
}
