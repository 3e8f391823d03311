package files_test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/creack/pty"
	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/tests/rig"
)

// fileResult has the fields of file_read, file_list and file_search that these tests look at.
type fileResult struct {
	Content     string
	Size        int
	Entries     []struct{ Path string }
	Matches     []struct{ Path, Text string }
	NotSearched int `json:"not_searched"`
	Notices     []string
}

func testEncodings(t *testing.T, h *rig.Home) {
	s := h.MCP(t.TempDir())
	h.Sh("box", `mkdir /enc && cd /enc && printf '\377\376a\0\r\0\n\0\351\0' > wide &&
		printf 'caf\351\n' > latin && cp /bin/busybox program`)
	rig.Equal(t, "a search", h.Run("file", "search", "box", "^é$", "/enc"), "/enc/wide:2:é\n")
	h.Run("file", "edit", "box", "/enc/wide", "a\né", "b\n€")
	rig.Equal(t, "the text", h.Run("file", "read", "box", "/enc/wide"), "b\r\n€")
	rig.Call[struct{}](s, "file_write", `{"name":"box","path":"/enc/wide","content":"c","append":true}`)
	raw := h.Run("file", "read", "box", "/enc/wide", "--raw")
	rig.Equal(t, "the bytes", raw, "\xff\xfeb\x00\r\x00\n\x00\xac\x20c\x00")

	latin := rig.Call[fileResult](s, "file_read", `{"name":"box","path":"/enc/latin"}`)
	rig.Contains(t, fmt.Sprint(latin), "caf\ufffd\n", "not UTF-8")
	rig.Contains(t, h.Refused("invalid_argument", "file", "edit", "box", "/enc/latin", "caf", "thé"), "two encodings")
	rig.Contains(t, h.Refused("invalid_argument", "file", "edit", "box", "/enc/wide", "b", "\xe9"), "not UTF-8")
	rig.Contains(t, h.Refused("invalid_argument", "file", "write", "box", "/enc/caf\xe9"), "not UTF-8")
	rig.Contains(t, h.Refused("invalid_argument", "export", "box", t.TempDir()+"/caf\xe9"), "not UTF-8")
	for _, name := range []string{"/enc/real\ufffd", `/enc/spelled\ufffd`} {
		h.Run("file", "write", "box", name)
		h.Run("exec", "box", "--", "rm", name)
	}
	rig.Contains(t, h.Refused("invalid_argument", "cp", "box:/enc/latin", t.TempDir()+"/caf\xe9"), "not UTF-8")
	rig.Contains(t, h.Refused("invalid_argument", "file", "edit", "box", "/enc/program", "ELF", "elf", "--all"),
		"binary")

	passed := rig.Call[fileResult](s, "file_search", `{"name":"box","path":"/enc","pattern":"ELF"}`)
	rig.Equal(t, "files not searched", passed.NotSearched, 1)
	rig.Contains(t, fmt.Sprint(passed.Notices), "binary", "/enc/program")
	rig.Contains(t, h.Run("file", "search", "box", "ELF", "/enc/program"), `/enc/program:1:\x7fELF`)
}

func testKernelFiles(t *testing.T, h *rig.Home) {
	address := rig.JSON[fileResult](h, "file", "read", "box", "/sys/class/net/lo/address", "--offset", "-3")
	sizeAndEnd := fmt.Sprint(address.Size, " ", address.Content)
	rig.Equal(t, "the end of a file that states 4096 bytes", sizeAndEnd, "18 00\n")
	// This one states no size, and is too long to be held in memory.
	rig.Equal(t, "the end of the symbols", h.Run("file", "read", "box", "/proc/kallsyms", "--offset", "-100"),
		h.Sh("box", "cat /proc/kallsyms | tail -c 100")+"\n")
	rig.Contains(t, h.Run("file", "search", "box", "^MemTotal", "/proc/meminfo"), "/proc/meminfo:1:")
	// A read of this one waits for the kernel's next message.
	h.Run("file", "search", "box", "x", "/proc/kmsg")
	found := h.Try("file", "search", "box", ".", "/proc/sys/vm")
	rig.Contains(t, found.Stdout, "/proc/sys/vm/swappiness:1:")
	rig.Contains(t, found.Stderr, "unreadable: permission denied", "/proc/sys/vm/drop_caches")
}

func testSelections(t *testing.T, h *rig.Home) {
	h.Sh("box", "mkdir -p /s/d /s/.git/objects /s/.git/refs && cd /s && "+
		"echo 'ref: refs/heads/q' > .git/HEAD && echo q > d/a.c")
	found := h.Run("file", "search", "box", "q", "/s", "-g", "/s/**/*.c")
	rig.Equal(t, "a glob with the path", found, "/s/d/a.c:1:q\n")
	rig.Contains(t, h.Run("file", "ls", "box", "/s", "-g", "/s/**/*.c"), "d/a.c")
	rig.Contains(t, h.Try("file", "search", "box", "q", "/s", "-g", "*.go").Stderr, "selects no file")
	rig.Contains(t, h.Try("file", "ls", "box", "/s", "-g", "*.c").Stderr, "selects no file")
	for flags, want := range map[string]string{
		"-r": "[{d} {d/a.c}]", "-g**/*": "[{d} {d/a.c}]", "-g*/*": "[{d/a.c}]", "-g.git/**/HEAD": "[{.git/HEAD}]",
	} {
		listed := rig.JSON[fileResult](h, "file", "ls", "box", "/s", "--gitignore", flags)
		rig.Equal(t, flags, fmt.Sprint(listed.Entries), want)
	}
}

func testOddNames(t *testing.T, h *rig.Home) {
	const folder, name, text = "/odd\nforged", "a\x1b]0;b\nforged\u009b\u202e", "x\x1b[2J\rforged\u009b"
	const path = folder + "/" + name
	s := h.MCP(t.TempDir())
	h.Pipe(strings.NewReader(text), "file", "write", "box", path)

	terminal, tty, err := pty.Open()
	rig.Must(t, err)
	defer terminal.Close()
	read := h.Command("file", "read", "box", path)
	read.Stdout = tty
	rig.Must(t, read.Run())
	rig.Must(t, tty.Close())
	onTerminal, _ := io.ReadAll(terminal) // Linux ends a terminal with an error.

	outputs := []string{
		string(onTerminal),
		s.Try("file_search", `{"name":"box","path":%q,"pattern":"x"}`, folder).Text(),
		s.Try("file_read", `{"name":"box","path":%q}`, folder).Text(),
	}
	found := rig.JSON[fileResult](h, "file", "search", "box", "x", folder)
	rig.Equal(t, "the path in JSON", found.Matches[0].Path, path)
	copied := h.Try("cp", "box:"+path, t.TempDir())
	outputs = append(outputs, copied.Stdout, copied.Stderr)
	for _, args := range [][]string{
		{"ls", "box", folder},
		{"search", "box", "x", folder},
		{"search", "box", "x", folder, "-g", "*.c"},
		{"read", "box", path, "--json"},
		{"read", "box", path + "x"},
		{"edit", "box", path, "x", "y"},
		{"rm", "box", path},
	} {
		result := h.Try(append([]string{"file"}, args...)...)
		outputs = append(outputs, result.Stdout+result.Stderr)
	}
	for _, shown := range outputs {
		unescaped := strings.Contains(shown, "\nforged") || strings.ContainsAny(shown, "\x1b\r\u009b\u202e")
		if !strings.Contains(shown, "forged") || unescaped {
			t.Errorf("a guest's words are missing, or are not escaped: %q", shown)
		}
	}
}

func testWhatAChangeKeeps(t *testing.T, h *rig.Home) {
	h.Sh("box", "mkdir /linked && cd /linked && echo one > a && ln a b")
	h.Run("file", "edit", "box", "/linked/a", "one", "two")
	rig.Equal(t, "the other link", h.Sh("box", "cat /linked/b"), "two")

	shared := folder(t, "f", "one", ".git/HEAD", "ref: refs/heads/main\n", ".git/objects/x", "", ".git/refs/x", "",
		".git/config", "[core]\n\tbare = false\n\tlogallrefupdates = true\n")
	rig.Must(t, unix.Setxattr(shared+"/f", "user.note", []byte("mine"), 0))
	h.Run("set", "box", "--mount", shared+":/kept")
	defer h.Run("set", "box", "--unmount", "/kept")
	h.Run("file", "edit", "box", "/kept/f", "one", "three")
	rig.Must(t, os.Link(shared+"/f", shared+"/g"))
	rig.Equal(t, "a write", h.Pipe(strings.NewReader("four"), "file", "write", "box", "/kept/f"), rig.Result{})
	rig.Equal(t, "the host's other link", read(t, shared+"/g"), "four")
	note := make([]byte, 4)
	_, err := unix.Getxattr(shared+"/f", "user.note", note)
	rig.Must(t, err)
	rig.Equal(t, "the host's attribute", string(note), "mine")

	// The host judges each state of this file, so it has to change in one step.
	h.Run("file", "edit", "box", "/kept/.git/config", "false", "false\n\tfilemode = true")
	h.Refused("denied", "file", "edit", "box", "/kept/.git/config", "false", "false\n\tfsmonitor = x")
	rig.Equal(t, "Git's settings", read(t, shared+"/.git/config"),
		"[core]\n\tbare = false\n\tfilemode = true\n\tlogallrefupdates = true\n")
}
