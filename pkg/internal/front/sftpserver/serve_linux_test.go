package sftpserver_test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/rpc"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/tests/rig"
)

func TestFiles(t *testing.T) {
	w := newWorld(t)
	client, end := connect(t, w.person)

	home, err := client.Getwd()
	rig.Must(t, err)
	rig.Equal(t, "the first folder", home, "/root")

	// A handle stays with its file, whatever has the name.
	file, err := client.Create("caf\xe9")
	rig.Must(t, err)
	_, err = file.Write([]byte("content"))
	rig.Must(t, err)
	w.sh(`mv caf* moved; echo other >"$(printf 'caf\351')"`)
	rig.Must(t, errors.Join(file.Truncate(4), file.Chmod(0o400), file.Sync()))
	info, err := file.Stat()
	rig.Must(t, errors.Join(err, file.Close()))
	rig.Equal(t, "the open file's size", info.Size(), 4)
	rig.Equal(t, "the two files", w.sh("stat -c '%a %s' moved caf*"), "400 4\n644 6")
	entries, err := client.ReadDir(".")
	rig.Must(t, err)
	rig.Contains(t, fmt.Sprintf("%q %q", entries[0].Name(), entries[1].Name()), `"caf\xe9"`, `"moved"`)

	w.sh("mkdir many; cd many; seq 350 | xargs touch; mkfifo pipe")
	entries, err = client.ReadDir("many")
	rig.Must(t, err)
	rig.Equal(t, "the entries of several pages", len(entries), 351)
	_, err = client.OpenFile("many/pipe", os.O_WRONLY)
	rig.Contains(t, fmt.Sprint(err), "no such device")
	rig.Contains(t, fmt.Sprint(client.RemoveDirectory("many")), "directory not empty")

	w.sh("mkdir many/inner; ln -s many/inner short")
	for path, want := range map[string]string{"short/..": "/root/many", "short/new/": "/root/many/inner/new"} {
		got, err := client.RealPath(path)
		rig.Must(t, err)
		rig.Equal(t, path, got, want)
	}
	_, err = client.RealPath("missing/new")
	rig.Equal(t, fmt.Sprint(err, " is no such file"), errors.Is(err, fs.ErrNotExist), true)

	system, err := client.StatVFS(".")
	rig.Must(t, err)
	rig.Equal(t, "the file system", fmt.Sprint(system.Blocks, system.Frsize), w.sh("stat -f -c '%b %S' ."))

	for range wire.MaxFileHandles {
		file, err = client.Open("moved")
		rig.Must(t, err)
	}
	_, err = client.Open("moved")
	rig.Contains(t, fmt.Sprint(err), "too many open files")
	rig.Must(t, file.Close())
	_, err = client.Open("moved")
	rig.Must(t, err)

	rig.Must(t, end())
	rig.Equal(t, "the files left open", w.sh("ls -l /proc/[0-9]*/fd 2>&1 | grep moved | wc -l"), "0")
}

// A fleet's front reaches a host through the same client and server.
func TestASessionCrossesToAnotherProcess(t *testing.T) {
	w := newWorld(t)
	near, far := net.Pipe()
	go rpc.Serve(t.Context(), far, w.person)
	host, err := rpc.NewClient(near)
	rig.Must(t, err)
	defer host.Close()
	client, end := connect(t, host)

	content := bytes.Repeat([]byte("0123456789\xff"), 120_000)
	file, err := client.Create("large")
	rig.Must(t, err)
	_, err = file.ReadFromWithConcurrency(bytes.NewReader(content), 64)
	rig.Must(t, err)
	back := make([]byte, len(content))
	_, err = file.ReadAt(back, 0)
	rig.Must(t, errors.Join(err, file.Close(), end()))
	rig.Equal(t, "it came back whole", bytes.Equal(back, content), true)
	rig.Equal(t, "a refusal", refusal(t, host, "stranger").Code, api.CodeNotFound)
}

func TestMounts(t *testing.T) {
	w := newWorld(t)
	host := t.TempDir()
	mounts := api.ConfigureArgs{Name: "dev"}
	mounts.Volumes = []string{host + ":/shared", t.TempDir() + ":/fixed:ro"}
	_, err := op.Await(t.Context(), w.person, api.VMConfigure, mounts)
	rig.Must(t, err)
	client, end := connect(t, w.person)

	file, err := client.Create("/shared/new")
	rig.Must(t, err)
	_, err = file.Write([]byte("content"))
	rig.Must(t, errors.Join(err, file.Close()))
	content, err := os.ReadFile(filepath.Join(host, "new"))
	rig.Must(t, err)
	rig.Equal(t, "the host's file after the close", string(content), "content")

	_, err = client.Create("/fixed/new")
	rig.Equal(t, fmt.Sprint(err, " is a refusal"), errors.Is(err, fs.ErrPermission), true)
	rig.Must(t, end())
}

func TestASessionWakesItsVMAndEndsWithIt(t *testing.T) {
	w := newWorld(t)
	_, err := op.Await(t.Context(), w.person, api.VMSuspend, api.SuspendArgs{Name: "dev"})
	rig.Must(t, err)
	conn, result := serve(t.Context(), w.person, "")
	begin(t, conn)

	_, err = op.Await(t.Context(), w.person, api.VMStop, api.StopArgs{Name: "dev", Force: true})
	rig.Must(t, err)
	rig.Contains(t, fmt.Sprint(result()), "dev")
	rig.Equal(t, "the next session", refusal(t, w.person, "").Code, api.CodeWrongState)
}

func TestTheGateJudgesASession(t *testing.T) {
	w := newWorld(t)
	settings := filepath.Join(os.Getenv("MIRAGE_HOME"), "config.toml")
	usual, err := os.ReadFile(settings)
	rig.Must(t, err)
	rig.Must(t, os.WriteFile(settings, append(usual, `
[profiles.reader]
allow = ["*"]
deny = ["file_write"]
[profiles.nosearch]
allow = ["*"]
deny = ["file_search"]
[profiles.files]
allow = ["file_*"]
`...), 0o600))
	for _, profile := range []string{"reader", "nosearch", "files"} {
		caller := op.As(w.person, op.Client{Name: "agent", Profile: profile})
		rig.Equal(t, profile, refusal(t, caller, "").Code, api.CodeDenied)
	}
	rig.Contains(t, refusal(t, w.person, "stranger").Message, `no user "stranger"`)

	sandboxed := op.As(w.person, op.Client{Name: "agent", Profile: "sandbox"})
	rig.Equal(t, "another's VM", refusal(t, sandboxed, "").Code, api.CodeNotFound)
	deletion := api.DeleteArgs{Name: "dev", Force: true, Confirm: true}
	_, err = op.Await(t.Context(), w.person, api.VMDelete, deletion)
	rig.Must(t, err)
	own := api.CreateArgs{Name: "dev", Start: true}
	own.Checkpoints = new(2)
	_, err = op.Await(t.Context(), sandboxed, api.VMCreate, own)
	rig.Must(t, err)
	_, end := connect(t, sandboxed)
	rig.Must(t, end())
	listed, err := op.Await(t.Context(), w.person, api.SnapshotList, api.SnapshotListArgs{Name: "dev"})
	rig.Must(t, err)
	rig.Contains(t, string(op.Encode(listed)), "file_session")
}

// refusal returns the error of a session that must not begin.
func refusal(t *testing.T, caller op.Caller, user string) *api.Error {
	t.Helper()
	conn, result := serve(t.Context(), caller, user)
	defer conn.Close()
	written, err := io.ReadAll(conn)
	rig.Must(t, err)
	rig.Equal(t, "the bytes for the client", len(written), 0)
	return errdefs.From(result())
}
