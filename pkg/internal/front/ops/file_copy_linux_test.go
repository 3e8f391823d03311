package ops_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/engine"
	"github.com/mirage/mirage/pkg/internal/front/machine"
	"github.com/mirage/mirage/pkg/internal/front/machine/machinetest"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/proto/agentclient"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/vm"
	"github.com/mirage/mirage/tests/rig"
)

func TestCopyExpandsGlobs(t *testing.T) {
	host := machinetest.New(t)
	machinetest.Sh(t, host, machinetest.Running(t, host, "dev"),
		"mkdir -p /d/sub /d/other && cd /d && touch a.c b.c .hidden.c x.h '[x].h' sub/a.c other/a.c ~/h.c /root/r.c")
	for glob, want := range map[string]string{
		"/d/*.c":    "a.c b.c",
		"/d/.*.c":   ".hidden.c",
		"/d/[x].h":  "[x].h",
		"/d/[xy].h": "x.h",
		"/d/{s,o}*": "other sub",
		"/d/s*/*.c": "a.c",
		"*.c":       "r.c",
		"~/*.c":     "h.c",
		"/d/*/a.c":  string(api.CodeInvalidArgument),
		"/d/*.go":   string(api.CodeNotFound),
	} {
		dir := t.TempDir()
		const call = `file_copy {"name": "dev", "direction": "out", "guest_path": %q, "host_path": %q}`
		var got []string
		if err := callLine(t, fmt.Sprintf(call, glob, dir)); err != nil {
			got = append(got, string(errdefs.From(err).Code))
		}
		for _, path := range rig.Glob(t, dir+"/*") {
			got = append(got, filepath.Base(path))
		}
		rig.Equal(t, glob, strings.Join(got, " "), want)
	}
}

func TestACopyFromAnotherVMWritesThroughNoLink(t *testing.T) {
	host := machinetest.New(t)
	from, to := machinetest.Running(t, host, "from"), machinetest.Running(t, host, "to")
	const call = `file_copy {"name": "from", "direction": "out", "guest_path": "/d/.", "to_vm": "to", "to_path": "/d"}`
	machinetest.Sh(t, host, to, "mkdir /private && echo kept > /private/f")
	machinetest.Sh(t, host, from, "mkdir /d && ln -s /private /d/folder && ln -s /private/f /d/file")
	rig.Must(t, callLine(t, call))
	rig.Equal(t, "the link", machinetest.Sh(t, host, to, "readlink /d/folder"), "/private")

	machinetest.Sh(t, host, from, "cd /d && rm * && mkdir folder && echo new | tee file folder/f")
	rig.Equal(t, "the error", errdefs.From(callLine(t, call)).Code, api.CodeAlreadyExists)
	rig.Equal(t, "the files", machinetest.Sh(t, host, to, "cat /private/f /d/file"), "kept\nnew")
}

func TestADiskThatIsBeingReadOutlastsAStartAndADeletion(t *testing.T) {
	host := machinetest.New(t)
	v := machinetest.Running(t, host, "dev")
	machinetest.Sh(t, host, v, "echo old > /f")
	rig.Must(t, callLine(t, `vm_stop {"name": "dev"}`))
	disk, err := host.Disks.OpenAtRest(t.Context(), v)
	rig.Must(t, err)
	defer disk.Close()

	rig.Must(t, host.VMs.Start(t.Context(), v, machine.StartOptions{}))
	machinetest.Sh(t, host, v, "echo new > /f")
	rig.Equal(t, "the VM writes to another file", v.Files.Disk != disk.Bundle.Files.Disk, true)
	rig.Must(t, callLine(t, `vm_delete {"name": "dev", "force": true, "purge": true, "confirm": true}`))

	rig.Must(t, host.Disks.Read(t.Context(), disk, func(agent *agentclient.Client) error {
		_, err := agent.Exec(t.Context(), wire.Exec{Command: "true"}, agentclient.Stdio{})
		rig.Equal(t, "a command is refused", errdefs.Is(err, api.CodeUnsupported), true)
		read, err := agent.ReadFile(t.Context(), wire.ReadFile{Path: "/f", Limit: 100})
		rig.Equal(t, "the content", string(read.Data), "old\n")
		return err
	}))
}

func TestOnlyADiskOnMiragesKernelIsReadFromOutside(t *testing.T) {
	host := machinetest.New(t)
	v := machinetest.Create(t, host, "", "own")
	rig.Must(t, v.Update(func(r *store.Record) { r.Config.Boot = vm.BootEFI }))
	rig.Must(t, callLine(t, `vm_snapshot {"name": "own", "snapshot": "s"}`))
	for snapshot, nextStep := range map[string]string{"": "mirage start own", "s": "mirage clone own@s"} {
		err := errdefs.From(callLine(t, fmt.Sprintf(`file_list {"name": "own", "snapshot": %q}`, snapshot)))
		rig.Equal(t, "the code", err.Code, api.CodeUnsupported)
		rig.Contains(t, err.Hint, nextStep)
	}
}

func TestAStoppedVMSaysThatItLacksItsMounts(t *testing.T) {
	host := machinetest.New(t)
	v := machinetest.Running(t, host, "dev")
	machinetest.Sh(t, host, v, "mkdir /m")
	rig.Must(t, callLine(t, `vm_stop {"name": "dev"}`))
	rig.Must(t, callLine(t, fmt.Sprintf(`vm_configure {"name": "dev", "mounts": [%q]}`, t.TempDir()+":/m")))
	local, err := engine.New(engine.Options{})
	rig.Must(t, err)
	defer local.Close()
	listed, err := op.Invoke(t.Context(), local, op.Request{}, api.FileList, api.FileListArgs{Name: "dev", Path: "/m"})
	rig.Must(t, err)
	rig.Contains(t, strings.Join(listed.Notices, " "), `"/m" is a mount`)
	_, err = op.Invoke(t.Context(), local, op.Request{}, api.FileRead, api.FileReadArgs{Name: "dev", Path: "/m/f"})
	rig.Contains(t, errdefs.From(err).Hint, `"/m" is a mount`)
}
