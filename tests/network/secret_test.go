package network

import (
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func TestAgentsOnlyNameTheSecretsOfTheirProfile(t *testing.T) {
	h := rig.New(t)
	h.Configure("[profiles.ci]\nallow = [\"*\"]\nsecrets = [\"CI_*\"]\n")
	rig.Contains(t, h.Run("--json", "secret", "ls"), `"secrets": []`)
	stored := h.Pipe(strings.NewReader("value"), "secret", "set", "MY_TOKEN", "--host", "api.test")
	rig.Contains(t, stored.Stdout, "Stored")
	h.Refused("invalid_argument", "secret", "set", "EMPTY", "--host", "api.test")
	h.Refused("invalid_argument", "secret", "set", "NO_HOST")

	server := h.MCP(t.TempDir(), "--profile", "ci", "--toolsets", "all")
	if tools := string(server.Request("tools/list", "{}")); strings.Contains(tools, `"secret_`) {
		t.Error("a tool handles secrets")
	}
	for name, code := range map[string]string{"MY_TOKEN": "denied", "MY_OTHER": "denied", "CI_TOKEN": "not_found"} {
		text := server.Try("vm_create", `{"name":"a","secrets":[%q]}`, name).Text()
		rig.Contains(t, text, code)
		if strings.Contains(text, "Did you mean") {
			t.Errorf("the refusal names another secret: %s", text)
		}
	}
}
