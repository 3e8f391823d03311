package screen

import (
	"image"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// TestShell shares one guest, which shows a root shell on its screen. Each sub-test leaves
// that shell at its prompt, and removes the VMs, settings and viewers that it adds.
func TestShell(t *testing.T) {
	h := rig.New(t)
	h.Run("create", "desk", "--display", "1280x800", "--start")
	for _, step := range []struct {
		name string
		run  func(*testing.T, *rig.Home)
	}{
		{"every printable character arrives", typesEveryCharacter},
		{"a wrong action sends nothing", refusesBeforeSending},
		{"two calls at once do not mix", takesTurns},
		{"pictures", takesPictures},
		{"tools", servesTools},
		{"page", showsThePage},
		{"a page has its caller's permissions", limitsThePage},
		{"a page has approvals of its own", approvesThePage},
		{"a page follows a change of its profile", asksAtThePage},
		{"other states", followsTheState},
	} {
		t.Run(step.name, func(t *testing.T) { step.run(t, h.In(t)) })
	}
}

func typesEveryCharacter(t *testing.T, h *rig.Home) {
	h.Run("input", "desk", "type", "--enter", "id -un >/tmp/user; cat >/tmp/typed")
	awaitFile(t, h, "desk", "/tmp/user", "root\n")
	h.Run("input", "desk", "type", "--", printableASCII()+"\n")
	rig.Equal(t, "status", h.Pipe(strings.NewReader("\ufefffrom\tstdin\r\n"), "input", "desk", "type", "-").Code, 0)
	h.Run("input", "desk", "keys", "a", "b", "backspace", "shift+4", "shift+z", "enter", "ctrl+d")
	awaitFile(t, h, "desk", "/tmp/typed", printableASCII()+"\nfrom\tstdin\na$Z\n")
}

func takesTurns(t *testing.T, h *rig.Home) {
	var both sync.WaitGroup
	for _, name := range []string{"left", "right"} {
		both.Go(func() { h.Try("input", "desk", "type", "--enter", "echo typed by the "+name+" hand >/tmp/"+name) })
	}
	both.Wait()
	awaitFile(t, h, "desk", "/tmp/left", "typed by the left hand\n")
	awaitFile(t, h, "desk", "/tmp/right", "typed by the right hand\n")
}

func refusesBeforeSending(t *testing.T, h *rig.Home) {
	rig.Contains(t, h.Refused("invalid_argument", "input", "desk", "type", "echo naïve"), "'ï'", "nothing was sent")
	rig.Contains(t, h.Refused("invalid_argument", "input", "desk", "keys", "x", "ctrl+entr"), `"entr"`, "enter")
	rig.Contains(t, h.Refused("invalid_argument", "input", "desk", "click", "12"), "X Y")
	rig.Contains(t, h.Refused("invalid_argument", "input", "desk", "scroll", "1", "1", "around"), "up, down")
	list := `[{"type": "type", "text": "spoiled"}, {"type": "click", "x": 1280, "y": 5}]`
	rig.Contains(t, h.Pipe(strings.NewReader(list), "input", "desk", "-").Stderr, "action 2", "1280,5", "1280x800")

	h.Run("input", "desk", "type", "echo clean >/tmp/after\n")
	awaitFile(t, h, "desk", "/tmp/after", "clean\n")
}

func takesPictures(t *testing.T, h *rig.Home) {
	file := filepath.Join(t.TempDir(), "after.jpg")
	h.Run("input", "desk", "type", "clear; echo the quick brown fox | tr a-z A-Z\n", "-o", file)
	data, err := os.ReadFile(file)
	rig.Must(t, err)
	rig.Contains(t, string(data[:2]), "\xff\xd8")
	awaitText(t, h, "desk", "BROWN")

	rig.Equal(t, "size", screenshot(t, h, "desk").Bounds().Size(), image.Pt(1280, 800))
	rig.Equal(t, "scaled size", screenshot(t, h, "desk", "--max-size", "320").Bounds().Size(), image.Pt(320, 200))
	zoomed := screenshot(t, h, "desk", "--max-size", "320", "--region", "0,0,50,10")
	rig.Equal(t, "zoomed size", zoomed.Bounds().Size(), image.Pt(200, 40))
	rig.Contains(t, h.Refused("invalid_argument", "screenshot", "desk", "-o", file, "--region", "1200,0,100,10"),
		"1280x800")
	shot := rig.JSON[struct{ Scale float64 }](h, "screenshot", "desk", "--max-size", "640", "-o", file)
	rig.Equal(t, "scale", shot.Scale, 0.5)
}

func servesTools(t *testing.T, h *rig.Home) {
	server := h.MCP(t.TempDir())
	picture := func(result rig.ToolResult) (data []byte) {
		t.Helper()
		for _, content := range result.Content {
			if content.Type == "image" {
				data = content.Data
			}
		}
		if result.IsError || len(data) == 0 || len(data) > 700_000 || result.StructuredContent != nil {
			t.Fatalf("a picture of %d bytes with %s", len(data), result.Text())
		}
		return data
	}
	result := server.Try("vm_input", `{"name": "desk", "screenshot": true, "settle_ms": 200, "actions": [
		{"type": "type", "text": "echo wrong"}, {"type": "keys", "keys": "ctrl+u"}, {"type": "wait", "ms": 10},
		{"type": "type", "text": "echo by tool >/tmp/tool\n"}]}`)
	rig.Equal(t, "size", decode(t, picture(result)).Bounds().Size(), image.Pt(1280, 800))
	rig.Contains(t, result.Text(), "settled")
	awaitFile(t, h, "desk", "/tmp/tool", "by tool\n")

	// Noise does not compress, and still has to fit a client's budget.
	h.Sh("desk", "head -c 4096000 /dev/urandom >/dev/fb0")
	rig.Eventually(t, "the noise shows", func() bool { return len(h.Run("screenshot", "desk", "-o", "-")) > 2_000_000 })
	result = server.Try("vm_screenshot", `{"name": "desk"}`)
	rig.Equal(t, "size", decode(t, picture(result)).Bounds().Size(), image.Pt(1280, 800))
	rig.Contains(t, result.Text(), "scale")
	h.Run("input", "desk", "type", "clear\n")

	result = server.Try("vm_input", `{"name": "desk", "actions": [{"type": "move", "x": 3, "y": 800}]}`)
	rig.Contains(t, result.Text(), "invalid_argument", "3,800")
}

func followsTheState(t *testing.T, h *rig.Home) {
	h.Run("input", "desk", "type", "clear; echo kept across forks | tr a-z A-Z\n")
	awaitText(t, h, "desk", "KEPT")
	h.Run("clone", "desk", "fork", "--start")
	defer h.Run("rm", "--force", "--purge", "fork")
	awaitText(t, h, "fork", "KEPT")
	h.Run("input", "fork", "type", "hostname >/tmp/name\n")
	awaitFile(t, h, "fork", "/tmp/name", "fork\n")

	h.Run("pause", "fork")
	rig.Equal(t, "a paused screen", screenshot(t, h, "fork").Bounds().Size(), image.Pt(1280, 800))
	rig.Contains(t, h.Refused("wrong_state", "input", "fork", "keys", "a"), "mirage resume fork")
	h.Run("stop", "--force", "fork")
	rig.Contains(t, h.Refused("wrong_state", "screenshot", "fork", "-o", "-"), "mirage start fork")
	h.Run("set", "fork", "--display", "none")
	h.Run("start", "fork")
	rig.Contains(t, h.Refused("unsupported", "screenshot", "fork", "-o", "-"), "mirage set fork --display")
}
