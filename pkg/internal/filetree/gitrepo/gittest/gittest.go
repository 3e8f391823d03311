// Package gittest runs the real git for tests, apart from the user's own settings.
package gittest

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
)

// T is what the package needs of a test. A property test has it too.
type T interface {
	Helper()
	Context() context.Context
	Fatalf(format string, args ...any)
}

// Command returns a program to run in dir, for which git has a name and no other
// settings.
func Command(t T, dir, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(),
		"GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1",
		"GIT_AUTHOR_NAME=Test", "GIT_AUTHOR_EMAIL=test@example.com",
		"GIT_COMMITTER_NAME=Test", "GIT_COMMITTER_EMAIL=test@example.com",
		"GIT_CONFIG_COUNT=2",
		"GIT_CONFIG_KEY_0=init.defaultBranch", "GIT_CONFIG_VALUE_0=main",
		"GIT_CONFIG_KEY_1=protocol.file.allow", "GIT_CONFIG_VALUE_1=always",
	)
	return cmd
}

// Sh runs a shell script in dir, which must succeed, and returns all its output.
func Sh(t T, dir, script string) string {
	t.Helper()
	output, err := Command(t, dir, "sh", "-ec", script).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

// Folder returns a new folder in base, free of links, in which the script has run.
func Folder(t T, base, script string) string {
	t.Helper()
	dir, err := os.MkdirTemp(base, "")
	if err != nil {
		t.Fatalf("%v", err)
	}
	dir, err = filepath.EvalSymlinks(dir)
	if err != nil {
		t.Fatalf("%v", err)
	}
	Sh(t, dir, script)
	return dir
}
