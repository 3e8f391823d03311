package files_test

import (
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

type outcome struct {
	ExitCode       int `json:"exit_code"`
	Stdout, Stderr string
}

// await calls a tool, and follows the job that the call may turn into.
func await(s *rig.Server, tool, arguments string) outcome {
	type state struct {
		outcome
		Job, Error string
		Running    bool
	}
	last := rig.Call[state](s, tool, "%s", arguments)
	for last.Running {
		last = rig.Call[state](s, "job_get", `{"job":%q,"wait_s":30}`, last.Job)
	}
	last.Stderr += last.Error
	return last.outcome
}

func TestAnAgentMendsAndBuildsACProject(t *testing.T) {
	h := rig.New(t)
	h.Run("image", "import", rig.DeveloperRoot(t), "compiler")
	dir := folder(t,
		"hello/Makefile", "hello: main.c greet.c\n\ttcc -o $@ $^\n",
		"hello/main.c", "void greet(void);\n\nint main(void) {\n\tgreet();\n\treturn 0;\n}\n",
		"hello/greet.c", "#include <stdio.h>\r\n\r\nvoid greet(void) {\r\n\tputs(mesage);\r\n}\r\n",
	)
	s := h.MCP(dir)
	await(s, "vm_create", `{"name":"dev","image":"compiler","cpus":1,"memory_mb":512,"start":true}`)
	await(s, "file_copy", `{"name":"dev","direction":"in","host_path":"hello","guest_path":"/src"}`)

	broken := await(s, "vm_exec", `{"name":"dev","command":"make","cwd":"/src"}`)
	rig.Equal(t, "the first build", broken.ExitCode, 2)
	rig.Contains(t, broken.Stderr, "'mesage' undeclared")

	type match struct{ Path, Text string }
	found := rig.Call[struct{ Matches []match }](s, "file_search",
		`{"name":"dev","path":"/src","pattern":"\\bmesage\\b","glob":"*.c"}`).Matches
	rig.Equal(t, "matches", len(found), 1)
	rig.Call[struct{}](s, "file_edit", `{"name":"dev","path":%q,"old_text":%q,"new_text":"\tputs(\"hello\");"}`,
		found[0].Path, found[0].Text)

	built := await(s, "vm_exec", `{"name":"dev","command":"make -s && ./hello","cwd":"/src","background":true}`)
	rig.Equal(t, "the build as a job", built, outcome{Stdout: "hello\n"})
	await(s, "file_copy", `{"name":"dev","direction":"out","host_path":"bin/","guest_path":"/src/hello"}`)
	rig.Contains(t, read(t, dir+"/bin/hello"), "\x7fELF", "hello")
	rig.Contains(t, describe(t, dir+"/bin"), "/hello -rwx")
}
