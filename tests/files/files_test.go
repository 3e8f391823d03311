// Package files_test drives the file tools, copies and mounts in real guests.
package files_test

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// folder returns a new folder with the given names and contents.
func folder(t *testing.T, pairs ...string) string {
	t.Helper()
	top, err := filepath.EvalSymlinks(t.TempDir())
	rig.Must(t, err)
	for i := 0; i < len(pairs); i += 2 {
		write(t, filepath.Join(top, pairs[i]), pairs[i+1])
	}
	return top
}

func write(t *testing.T, path, content string) {
	t.Helper()
	rig.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	rig.Must(t, os.WriteFile(path, []byte(content), 0o644))
}

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	rig.Must(t, err)
	return string(content)
}

func names(t *testing.T, dir string) string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	rig.Must(t, err)
	var list []string
	for _, entry := range entries {
		list = append(list, entry.Name())
	}
	return strings.Join(list, " ")
}

// TestGuest shares one VM among the tests that need nothing special of it.
// They run in a random order, and each has paths of its own in the guest.
func TestGuest(t *testing.T) {
	h := rig.New(t)
	h.Run("create", "box", "--start")
	for name, test := range map[string]func(*testing.T, *rig.Home){
		"file commands":       testFileCommands,
		"file tools":          testFileTools,
		"pictures":            testPictures,
		"host paths":          testHostPaths,
		"sizes":               testSizes,
		"cancelled copies":    testCancelledCopies,
		"trees":               testTrees,
		"what comes out":      testWhatComesOut,
		"run":                 testRunCopies,
		"encodings":           testEncodings,
		"kernel files":        testKernelFiles,
		"selections":          testSelections,
		"other disks":         testOtherDisks,
		"odd names":           testOddNames,
		"what a change keeps": testWhatAChangeKeeps,
	} {
		t.Run(name, func(t *testing.T) { test(t, h.In(t)) })
	}
}

func testFileCommands(t *testing.T, h *rig.Home) {
	content := strings.Repeat("filler\r\n", 400_000) + "\xffneedle\r\nend\r\n"
	written := h.Pipe(strings.NewReader(content), "file", "write", "box", "/cli/a/f", "--mode", "750")
	rig.Equal(t, "write", written, rig.Result{})
	rig.Equal(t, "the file is whole", h.Run("file", "read", "box", "/cli/a/f") == content, true)
	rig.Equal(t, "a line", h.Run("file", "read", "box", "/cli/a/f", "--line", "400001", "-n", "1"), "\xffneedle\r\n")
	rig.Contains(t, h.Run("file", "edit", "box", "/cli/a/f", "needle\nend", "one\ntwo"), ":400001: 1 replacement")
	rig.Equal(t, "the end", h.Run("file", "read", "box", "/cli/a/f", "--offset", "-10"), "one\r\ntwo\r\n")
	rig.Contains(t, h.Refused("invalid_argument", "file", "edit", "box", "/cli/a/f", "filler", "x"), "400000 times")
	rig.Contains(t, h.Run("file", "ls", "box", "/cli", "-r"), "750", "a/f")
	rig.Equal(t, "search", h.Run("file", "search", "box", "-i", "TWO", "/cli"), "/cli/a/f:400002:two\n")
	rig.Contains(t, h.Refused("not_found", "file", "read", "box", "/etc/paswd"), "passwd")
	rig.Contains(t, h.Run("file", "read", "box", "/proc/version"), "Linux")
	h.Refused("invalid_argument", "file", "read", "box", "/dev/zero")
	h.Refused("invalid_argument", "file", "rm", "box", "/", "-r")
	rig.Contains(t, h.Run("file", "rm", "box", "/cli", "-r"), "1 file, 2 folders")
}

type piece struct {
	Encoding, Content string
	Truncated         bool
	NextOffset        int `json:"next_offset"`
	NextLine          int `json:"next_line"`
}

func testFileTools(t *testing.T, h *rig.Home) {
	s := h.MCP(t.TempDir())
	text := strings.Repeat("é<ü>\n", 3000) + strings.Repeat("€", 8000)
	rig.Call[struct{}](s, "file_write", `{"name":"box","path":"/mcp/text","content":%q}`, text)
	var joined string
	page := piece{Truncated: true}
	for page.Truncated {
		page = rig.Call[piece](s, "file_read", `{"name":"box","path":"/mcp/text","offset":%d}`, page.NextOffset)
		rig.Equal(t, "a page of text within its budget", page.Encoding == "text" && len(page.Content) <= 10_000, true)
		joined += page.Content
	}
	rig.Equal(t, "the pages add up", joined == text, true)
	lines := rig.Call[piece](s, "file_read", `{"name":"box","path":"/mcp/text","start_line":2,"max_lines":2}`)
	rig.Equal(t, "lines", lines, piece{
		Encoding:   "text",
		Content:    "é<ü>\né<ü>\n",
		Truncated:  true,
		NextOffset: 21,
		NextLine:   4,
	})
	tail := rig.Call[piece](s, "file_read", `{"name":"box","path":"/mcp/text","offset":-4}`)
	rig.Equal(t, "a tail", tail.Content, "€")

	binary := base64.StdEncoding.EncodeToString([]byte("\x00\xff\x01\x02"))
	rig.Call[struct{}](s, "file_write", `{"name":"box","path":"/mcp/binary","content":%q,"encoding":"base64"}`, binary)
	rig.Equal(t, "binary", rig.Call[piece](s, "file_read", `{"name":"box","path":"/mcp/binary"}`),
		piece{Encoding: "base64", Content: binary})
	rig.Contains(t, s.Try("file_write", `{"name":"box","path":"/mcp/binary"}`).Text(), "content is required")

	rig.Call[struct{}](s, "file_write", `{"name":"box","path":"/mcp/many","folder":true}`)
	h.Sh("box", `cd /mcp/many && seq 250 | xargs touch && touch "$(printf '1\377')"`)
	type listing struct {
		Entries    []struct{ Path string }
		NextCursor string `json:"next_cursor"`
	}
	seen := map[string]bool{}
	cursor := ""
	for {
		page := rig.Call[listing](s, "file_list", `{"name":"box","path":"/mcp/many","cursor":%q}`, cursor)
		for _, entry := range page.Entries {
			rig.Equal(t, entry.Path+" was listed before", seen[entry.Path], false)
			seen[entry.Path] = true
		}
		cursor = page.NextCursor
		if cursor == "" {
			break
		}
	}
	rig.Equal(t, "files listed", len(seen), 251)
	rig.Contains(t, s.Try("file_search", `{"name":"box","path":"/mcp","pattern":"("}`).Text(),
		"invalid_argument", "literal")
	type deleted struct{ Files int }
	const deleteAll = `{"name":"box","path":"/mcp","recursive":true%s}`
	rig.Equal(t, "a dry run", rig.Call[deleted](s, "file_delete", deleteAll, `,"dry_run":true`).Files, 253)
	rig.Equal(t, "a delete", rig.Call[deleted](s, "file_delete", deleteAll, "").Files, 253)
	rig.Contains(t, s.Try("file_list", `{"name":"box","path":"/mcp"}`).Text(), "not_found")
}

func testPictures(t *testing.T, h *rig.Home) {
	s := h.MCP(t.TempDir())
	var file bytes.Buffer
	for width, want := range map[int]int{64: 64, 4000: 1280} {
		file.Reset()
		rig.Must(t, png.Encode(&file, image.NewGray(image.Rect(0, 0, width, 100))))
		h.Pipe(bytes.NewReader(file.Bytes()), "file", "write", "box", "/picture")
		result := s.Try("file_read", `{"name":"box","path":"/picture"}`)
		shown, err := png.DecodeConfig(bytes.NewReader(result.Content[len(result.Content)-1].Data))
		rig.Must(t, err)
		rig.Equal(t, fmt.Sprint("the width of a picture of ", width), shown.Width, want)
		rig.Equal(t, "structured content beside a picture", string(result.StructuredContent), "")
	}
	h.Pipe(bytes.NewReader(file.Bytes()[:60]), "file", "write", "box", "/picture")
	damaged := rig.Call[piece](s, "file_read", `{"name":"box","path":"/picture"}`)
	rig.Equal(t, "a damaged picture", damaged.Encoding, "base64")
}

func testHostPaths(t *testing.T, h *rig.Home) {
	outside, project := folder(t, "secret", "canary"), folder(t)
	rig.Must(t, os.Symlink(outside, project+"/exit"))
	s := h.MCP(project)
	for _, host := range []string{outside, "exit", "exit/secret", "../", h.Dir} {
		for _, direction := range []string{"in", "out"} {
			const arguments = `{"name":"box","direction":%q,"host_path":%q,"guest_path":"/etc/passwd"}`
			rig.Contains(t, s.Try("file_copy", arguments, direction, host).Text(), "denied")
		}
		rig.Contains(t, s.Try("vm_run", `{"command":"true","copy_in":[%q]}`, host+":/x").Text(), "denied")
		rig.Contains(t, s.Try("vm_run", `{"command":"true","copy_out":[%q]}`, "/etc/passwd:"+host).Text(), "denied")
		rig.Contains(t, s.Try("vm_run", `{"command":"true","mounts":[%q]}`, host+":/x:ro").Text(), "denied")
	}
	h.Refused("denied", "cp", h.Path("config.toml"), "box:/x")
	h.Refused("denied", "cp", "box:/etc/passwd", h.Path("config.toml"))
	rig.Contains(t, h.Try("cp", filepath.Dir(h.Dir), "box:/parent").Stderr, "Mirage's own state")
	rig.Equal(t, "what arrived of the home's parent", h.Sh("box", "ls -A /parent"), "")
}
