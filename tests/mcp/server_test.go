package mcp

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

func readLog(t *testing.T, home *rig.Home) string {
	t.Helper()
	log, err := os.ReadFile(rig.JSON[struct{ Log string }](home, "doctor").Log)
	rig.Must(t, err)
	return string(log)
}

func TestDoctorNamesTheLogOfTheServerAndItsWorker(t *testing.T) {
	home := rig.New(t)
	server := home.MCP(t.TempDir())
	path := rig.Call[struct{ Log string }](server, "host_info", `{}`).Log
	rig.Contains(t, home.Try("doctor").Stdout, path)
	info, err := os.Stat(path)
	rig.Must(t, err)
	rig.Equal(t, "mode", info.Mode().Perm(), 0o600)

	server.Try("vm_exec", `{"name":"absent","command":"echo canary","stdin":"canary","env":["canary"]}`)
	for _, process := range home.Processes() {
		if process.Parent == server.Process.Pid {
			rig.Must(t, syscall.Kill(process.PID, syscall.SIGQUIT))
		}
	}
	rig.Eventually(t, "the worker's stack is logged", func() bool {
		return strings.Contains(readLog(t, home), "goroutine ")
	})
	log := readLog(t, home)
	rig.Contains(t, log, `"msg":"started","role":"mirage mcp"`, `"role":"mirage __worker"`,
		`"op":"vm_exec"`, `"result":"invalid_argument"`)
	rig.Equal(t, "an argument is logged", strings.Contains(log, "canary"), false)
}

func TestTheServerOutlivesAHugeMessageAndAFlood(t *testing.T) {
	const calls = 600
	home := rig.New(t)
	server := home.Command("mcp")
	stdin, err := server.StdinPipe()
	rig.Must(t, err)
	stdout, err := server.StdoutPipe()
	rig.Must(t, err)
	rig.Must(t, server.Start())
	send := func(id int, tool, arguments string) {
		_, err := fmt.Fprintf(stdin, `{"method":"tools/call","params":{"name":%q,"arguments":%s,"_meta":{`+
			`"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}},`+
			`"jsonrpc":"2.0","id":%d}`+"\n", tool, arguments, id)
		rig.Must(t, err)
	}
	answers := bufio.NewReader(stdout)
	next := func() (id int, line string) {
		line, err := answers.ReadString('\n')
		rig.Must(t, err)
		return rig.Decode[struct{ ID int }](t, []byte(line)).ID, line
	}

	send(7, "file_write", `{"name":"a","path":"/a","content":"`+strings.Repeat("x", 33<<20)+`"}`)
	id, line := next()
	rig.Equal(t, "id", id, 7)
	rig.Contains(t, line, "limit_exceeded", "32 MiB", "file_copy")

	for id := range calls {
		send(id, "vm_list", `{}`)
	}
	answered := map[int]bool{}
	for range calls {
		id, line := next()
		if answered[id] || !strings.Contains(line, `"vms":[]`) && !strings.Contains(line, "limit_exceeded") {
			t.Errorf("the server wrote %s", line)
		}
		answered[id] = true
	}
	send(calls, "vm_list", `{}`)
	_, line = next()
	rig.Contains(t, line, `"vms":[]`)
	rig.Must(t, stdin.Close())
	_, _ = io.Copy(io.Discard, answers)
	rig.Must(t, server.Wait())

	// More calls make the audit trail longer than the block of rows that its table prints at a time.
	for range 2 {
		var burst sync.WaitGroup
		second := home.MCP(t.TempDir())
		for range 50 {
			burst.Go(func() {
				for range 6 {
					second.Try("vm_list", `{}`)
				}
			})
		}
		burst.Wait()
	}
	entries := rig.JSON[struct{ Entries []struct{ Op string } }](home, "audit", "-n", "0").Entries
	rig.Equal(t, "rows", strings.Count(home.Run("audit", "-n", "0"), "vm_list"), len(entries))
	rig.Equal(t, "the calls are on record", len(entries) > calls, true)
	rig.Equal(t, "no entry", home.Run("audit", "--json", "--op", "none"), "{\n  \"entries\": []\n}\n")
}

func TestAnUpgradeUnderALiveServer(t *testing.T) {
	home := rig.New(t)
	folder := filepath.Join(t.TempDir(), "programs")
	install := func() {
		rig.Must(t, exec.CommandContext(t.Context(), "cp", "-r", filepath.Dir(rig.Bin(t, "mirage")), folder).Run())
	}
	install()
	installed := *home
	installed.Program = filepath.Join(folder, "mirage")
	// One server has a worker by then, and the other has yet to start one.
	dir := t.TempDir()
	used, idle := installed.MCP(dir), installed.MCP(dir)
	await := func(server *rig.Server, tool, arguments string) string {
		text := server.Try(tool, "%s", arguments).Text()
		for strings.Contains(text, `"running":true`) {
			text = server.Try("job_get", `{"job":%q}`, rig.Decode[struct{ Job string }](t, []byte(text)).Job).Text()
		}
		return text
	}
	rig.Contains(t, await(used, "vm_create", `{"name":"box","start":true}`), `"state":"running"`)

	rig.Must(t, os.RemoveAll(folder))
	for _, server := range []*rig.Server{used, idle} {
		rig.Contains(t, await(server, "vm_exec", `{"name":"box","command":"expr 40 + 2"}`), `"stdout":"42\n"`)
		rig.Contains(t, await(server, "vm_run", `{"command":"true"}`), "missing_dependency", "Restart the MCP server")
		rig.Contains(t, await(server, "host_info", `{}`), "Restart the MCP server")
	}

	install()
	rig.Contains(t, await(idle, "vm_stop", `{"name":"box","force":true}`), `"state":"stopped"`)
	rig.Contains(t, await(idle, "vm_start", `{"name":"box"}`), `"state":"running"`)
}
