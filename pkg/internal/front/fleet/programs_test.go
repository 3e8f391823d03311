package fleet_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/client"
	"github.com/mirage/mirage/tests/rig"
)

// sandboxScript uses each kind of call that E2B's protocol makes of a host.
const sandboxScript = `
import { Sandbox } from "e2b";
const sandbox = await Sandbox.create({ allowInternetAccess: false });
await sandbox.files.write("/note", "written");
const reader = await sandbox.commands.run("cat /note -", { background: true, stdin: true });
await reader.sendStdin(" and sent");
await reader.closeStdin();
console.log((await reader.wait()).stdout);
await sandbox.pause();
await sandbox.connect();
console.log(await sandbox.files.read("/note"), (await Sandbox.list().nextItems()).length, await sandbox.kill());
`

func testPrograms(t *testing.T, _ *cluster, h *rig.Home) {
	startBox(h)
	rig.Equal(t, "a command over SSH", h.Run("ssh", "box", "--", "echo over ssh | tee /note"), "over ssh\n")

	env := h.ServeE2B()
	script := exec.CommandContext(t.Context(), "node", "--input-type=module", "--eval", sandboxScript)
	script.Dir = filepath.Join(rig.Checkout(), "tests", "e2b")
	script.Env = env
	output, _ := script.CombinedOutput() // A failure shows in the output.
	rig.Equal(t, "what E2B's SDK saw", string(output), "written and sent\nwritten 1 true\n")

	token := strings.TrimSpace(h.Run("mcp", "token", "go", "--profile", "default"))
	remote, err := client.Open(t.Context(), client.Options{URL: h.Serve("serve", "--http", "0"), Token: token})
	rig.Must(t, err)
	defer remote.Close()
	note, err := remote.VM("box").FS(t.Context(), "/").ReadFile("note")
	rig.Must(t, err)
	rig.Equal(t, "a file over HTTP", string(note), "over ssh\n")
	temporary, err := remote.TempVM(t.Context(), api.RunArgs{})
	rig.Must(t, err)
	defer temporary.Close()
	rig.Must(t, temporary.Command(t.Context(), "true").Run())
}
