//go:build linux

package macos

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/macos/codesign"
	"github.com/mirage/mirage/pkg/internal/macos/codesign/codesigntest"
	"github.com/mirage/mirage/tests/apple/standin/framework"
)

func TestUpdateAgentRenewsTheProgramAndItsGrantWithoutSudo(t *testing.T) {
	m, agent := newMac(t), codesigntest.Program(t)
	m.expect(UpdateAgent(t.Context(), m.disk, agent), api.CodeNotFound, "")

	m.must(InstallAgentOnDisk(t.Context(), m.disk, m.agent("the old agent"), Sudo{}))
	m.Unset("calls")
	before, err := os.Stat(m.inGuest(agentPath))
	m.must(err)
	m.must(UpdateAgent(t.Context(), m.disk, agent))

	program, err := os.ReadFile(agent)
	m.must(err)
	m.hasFile(agentPath, 0o755, string(program))
	after, _ := os.Stat(m.inGuest(agentPath))
	if !os.SameFile(before, after) || strings.Contains(m.Read("calls"), "sudo") {
		t.Errorf("the agent was not written in place, or it took sudo:\n%s", m.Read("calls"))
	}
	signature, err := codesign.Read(agent)
	m.must(err)
	database := m.inGuest(framework.PrivacyDatabase)
	granted := m.output("sqlite3", database, "SELECT hex(csreq) FROM access WHERE service = 'kTCCServiceScreenCapture'")
	if want := fmt.Sprintf("%X", signature.Requirement()); granted != want {
		t.Errorf("the grant names %s, and the agent is %s", granted, want)
	}

	m.must(os.Remove(database))
	m.must(UpdateAgent(t.Context(), m.disk, agent))
}
