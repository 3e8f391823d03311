package boot_test

import (
	"bytes"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/mirage/mirage/tests/rig"
	"github.com/mirage/mirage/tests/rig/tartimage"
)

// linuxVM has an NVRAM that QEMU's firmware cannot read, as one that Tart made does.
func linuxVM(disk string) tartimage.VM {
	return tartimage.VM{
		Config: tartimage.LinuxConfig(runtime.GOARCH),
		Disk:   disk,
		NVRAM:  bytes.Repeat([]byte("apple"), 1<<10),
	}
}

func TestTartLinux(t *testing.T) {
	home, registry := rig.New(t), rig.StartRegistry(t)
	registry.LogIn(t, home)
	layers := linuxVM(rig.DebianDisk(t)).Layers(t, tartimage.ChunkSize)
	reference := registry.Publish(t, "cirruslabs/debian:latest", tartimage.Image(t, layers))

	const facts = "cat /proc/1/comm; test -d /sys/firmware/efi && echo efi; uname -r | grep -o cloud"
	home.Run("create", "own", "--image", reference, "--cpus", "1", "--memory", "512M", "--start")
	rig.Equal(t, "the guest", home.Sh("own", facts), "systemd\nefi\ncloud")
	home.Run("clone", "own", "fork", "--start")
	rig.Equal(t, "the fork's name", home.Sh("fork", "hostname"), "fork")
	if stopped := home.Try("stop", "own"); stopped.Code != 0 || stopped.Stderr != "" {
		t.Errorf("stop gave %+v", stopped)
	}

	// The image has kept the agent, and is still the one that the registry has.
	second := home.Try("create", "second", "--image", reference)
	if second.Code != 0 || second.Stderr != "" {
		t.Errorf("a second VM of the image gave %+v", second)
	}
	type pulled struct{ Changed bool }
	rig.Equal(t, "a pull changed the image", rig.JSON[pulled](home, "image", "pull", reference).Changed, false)
}

func TestADamagedTartImageLeavesNothing(t *testing.T) {
	home, registry := rig.New(t), rig.StartRegistry(t)
	registry.LogIn(t, home)
	layers := linuxVM(derive(t, `head -c 4M /dev/urandom > "$out"`)).Layers(t, 1<<20)
	reference := registry.Publish(t, "damaged:1", tartimage.Image(t, layers))
	digest, err := layers[3].Layer.Digest()
	rig.Must(t, err)
	blob, err := os.ReadFile(registry.BlobPath(digest))
	rig.Must(t, err)

	for damage, content := range map[string][]byte{
		"cut":     blob[:len(blob)/2],
		"altered": bytes.Replace(blob, blob[1000:1010], []byte("0123456789"), 1),
	} {
		rig.Must(t, os.WriteFile(registry.BlobPath(digest), content, 0o600))
		rig.Contains(t, home.Refused("corrupt", "run", reference, "--", "true"),
			"the chunk at byte 2097152 of its disk")
		for _, folder := range []string{"images", "tmp", "cache"} {
			if left := rig.Glob(t, home.Path(folder, "*")); len(left) > 0 {
				t.Errorf("a chunk that was %s left %v", damage, left)
			}
		}
	}
}

func TestATartVMThatCannotTakeTheAgentStillStarts(t *testing.T) {
	folder := linuxVM(derive(t, `truncate -s 16M "$out"`)).Folder(t, "blank")
	home := rig.New(t)
	call(home.MCP(filepath.Dir(folder), "--toolsets", "all"), "vm_import", `{"path": "blank"}`)
	rig.Contains(t, home.Refused("unsupported", "run", "blank", "--", "true"), "no installed Linux")

	home.Run("image", "import", folder, "empty")
	mount := t.TempDir() + ":/src"
	rig.Contains(t, home.Refused("unsupported", "create", "mounting", "--image", "empty", "--mount", mount),
		"no installed Linux")

	started := home.Try("start", "blank")
	rig.Equal(t, "the status of start", started.Code, 0)
	rig.Contains(t, started.Stderr, "blank has no agent", "no installed Linux")
	home.Run("stop", "--force", "blank")
	// Mirage does not try again.
	home.Refused("agent_unreachable", "run", "blank", "--", "true")
}
