package agent_test

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/guest/agenttest"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

func writeScripts(t *testing.T, scripts map[string]string) (dir string) {
	dir = t.TempDir()
	for name, text := range scripts {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestTheCauseOfAFailedScriptIsNamed(t *testing.T) {
	guest := agenttest.Start(t)
	dir := writeScripts(t, map[string]string{
		"crlf":        "#!/bin/sh\r\necho hi\r\n",
		"sub/a b":     "#!/bin/sh\r\necho hi\r\n",
		"bin/onpath":  "#!/bin/sh\r\necho hi\r\n",
		"env":         "#!/usr/bin/env sh\r\necho hi\r\n",
		"option":      "#!/bin/sh -e\r\necho hi\r\n",
		"plain":       "if true; then\r\n echo hi\r\nfi\r\n",
		"mixed":       "#!/usr/bin/env sh\nif true; then\r\n echo hi\r\nfi\r\n",
		"mixed.awk":   "#!/usr/bin/awk -f\nBEGIN { exit 2 } # \r\n",
		"bom":         "\ufeff#!/bin/sh\necho hi\n",
		"both":        "\ufeff#!/bin/sh\r\necho hi\r\n",
		"wide":        string(textfile.UTF16LE.Encode([]byte("#!/bin/sh\necho hi\n"))),
		"orphan":      "#! /opt/python9 -u\n",
		"calls":       "#!/bin/sh\n./crlf || exit 1\n",
		"calls-env":   "#!/bin/sh\n./env\n",
		"fails":       "#!/bin/sh\nexit 127\n",
		"works.crlf":  "#!/usr/bin/python3\r\n",
		"table.txt":   "a\r\nb\r\n",
		"complains":   "#!/bin/sh\necho 'table.txt: key: not found' >&2; exit 2\n",
		"long-output": "#!/bin/sh\nseq 9000 >&2; ./crlf\n",
	})
	argv := func(words ...string) wire.Exec { return wire.Exec{Argv: words} }
	line := func(text string) wire.Exec { return wire.Exec{Command: text} }
	onTerminal := line("./calls")
	onTerminal.Terminal = &wire.Size{Rows: 24, Columns: 80}
	for _, c := range []struct {
		exec wire.Exec
		want string
	}{
		{argv("./crlf"), `crlf: .*\(CRLF\)`},
		{argv("./env"), `env: .*\(CRLF\)`},
		{argv("./option"), `option: .*\(CRLF\)`},
		{argv("sh", "plain"), `plain: .*\(CRLF\)`},
		{argv("bash", "-c", "./crlf"), `crlf: .*\(CRLF\)`},
		{argv("./bom"), `bom: .*\(BOM\)`},
		{argv("./both"), `both: .*\(BOM\).*\(CRLF\)`},
		{argv("./wide"), `wide: .*UTF-16`},
		{argv("./orphan"), `orphan: its interpreter "/opt/python9" is missing`},
		{line("./crlf"), `crlf: .*\(CRLF\)`},
		{line("A=1 exec ./crlf 2>/dev/null"), `crlf: .*\(CRLF\)`},
		{line("./crlf | cat"), `crlf: .*\(CRLF\)`},
		{line("cd sub && './a b' --fast"), `a b: .*\(CRLF\)`},
		{line("true; onpath"), `onpath: .*\(CRLF\)`},
		{line(". ./plain"), `plain: .*\(CRLF\)`},
		{line("./plain"), `plain: .*\(CRLF\)`},
		{line("./mixed"), `mixed: .*\(CRLF\)`},
		{line("./bom"), `bom: .*\(BOM\)`},
		{line("./orphan"), `"/opt/python9" is missing`},
		{line("./calls"), `crlf: .*\(CRLF\)`},
		{line("./long-output"), `crlf: .*\(CRLF\)`},
		{line("./calls-env"), `\(CRLF\)`},
		{line("true\r\ntrue\r\n"), `\(CRLF\)`},
		{onTerminal, `crlf: .*\(CRLF\)`},

		{line("./fails crlf"), `^$`},
		{line("./mixed.awk"), `^$`},
		{line("grep nothing crlf missing"), `^$`},
		{line("cat works.crlf; no-such-program"), `^$`},
		{line("./complains table.txt"), `^$`},
	} {
		c.exec.Dir = dir
		c.exec.Env = []string{"PATH=" + dir + "/bin:/usr/bin:/bin"}
		said, exit := output(t, guest, c.exec)
		if !regexp.MustCompile(c.want).MatchString(exit.Reason) {
			t.Errorf("%q%q: got %+v after %.200q, want %s", c.exec.Argv, c.exec.Command, exit, said, c.want)
		}
	}
}

func TestAMissingLoaderIsNamed(t *testing.T) {
	program, err := os.ReadFile("/bin/true")
	if err != nil {
		t.Fatal(err)
	}
	program = bytes.Replace(program, []byte("/ld-linux"), []byte("/ld-other"), 1)
	dir := writeScripts(t, map[string]string{"foreign": string(program)})
	guest := agenttest.Start(t)
	for _, exec := range []wire.Exec{{Argv: []string{dir + "/foreign"}}, {Command: dir + "/foreign"}} {
		if _, exit := output(t, guest, exec); exit.Code != 127 || !strings.Contains(exit.Reason, "/ld-other") {
			t.Errorf("%+v: got %+v", exec, exit)
		}
	}
}
