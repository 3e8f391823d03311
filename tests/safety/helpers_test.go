// Package safety_test checks that, with no option set, nothing is lost, leaked or
// planted, and that ordinary work needs no flag and no approval.
package safety_test

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// sh runs a script on the host, and returns its output as words between single spaces.
func sh(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", script)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null",
		"EMAIL=host@example.com", "GIT_AUTHOR_NAME=Host", "GIT_COMMITTER_NAME=Host")
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return strings.Join(strings.Fields(string(output)), " ")
}

// folder returns a new host folder in which the script has run.
func folder(t *testing.T, script string) string {
	t.Helper()
	dir, err := filepath.EvalSymlinks(t.TempDir())
	rig.Must(t, err)
	sh(t, dir, script)
	return dir
}

// filesWith lists the files under dir that hold a word.
func filesWith(t *testing.T, dir, word string) (paths []string) {
	t.Helper()
	rig.Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		if bytes.Contains(content, []byte(word)) {
			paths = append(paths, path)
		}
		return err
	}))
	return paths
}

// agent is an MCP client under the profile default.
type agent struct {
	*rig.Server
	t    *testing.T
	home *rig.Home
}

func newAgent(t *testing.T, home *rig.Home, dir string, flags ...string) agent {
	return agent{Server: home.MCP(dir, append(flags, "--toolsets", "all")...), t: t, home: home}
}

// does makes a call that must need no approval, and returns the text of its result.
func (a agent) does(tool, arguments string, values ...any) string {
	a.t.Helper()
	arguments = fmt.Sprintf(arguments, values...)
	type state struct {
		Job     string
		Running bool
	}
	result := a.Try(tool, "%s", arguments)
	for !result.IsError && strings.Contains(result.Text(), `"running":true`) {
		job := rig.Decode[state](a.t, result.StructuredContent).Job
		result = a.Try("job_get", `{"job":%q,"wait_s":30}`, job)
	}
	if result.IsError {
		a.t.Fatalf("%s %s: %s", tool, arguments, result.Text())
	}
	return result.Text()
}

var approvalID = regexp.MustCompile("^approval_required: (?s:.*)`mirage approve (\\w+)`")

// asks makes a call that must wait for a person, who is shown the sentence. It returns
// the id of the request.
func (a agent) asks(sentence, tool, arguments string) string {
	a.t.Helper()
	text := a.Try(tool, "%s", arguments).Text()
	match := approvalID.FindStringSubmatch(text)
	if match == nil {
		a.t.Fatalf("%s %s did not ask: %s", tool, arguments, text)
	}
	rig.Contains(a.t, a.home.Run("approve"), match[1], sentence)
	return match[1]
}

// isRefused has the person refuse a call that asks.
func (a agent) isRefused(sentence, tool, arguments string) {
	a.t.Helper()
	a.home.Run("approve", a.asks(sentence, tool, arguments), "--deny")
	rig.Contains(a.t, a.Try(tool, "%s", arguments).Text(), "denied: ")
}

// isApproved has the person allow a call that asks.
func (a agent) isApproved(sentence, tool, arguments string) {
	a.t.Helper()
	a.home.Run("approve", a.asks(sentence, tool, arguments))
	a.does(tool, "%s", arguments)
}
