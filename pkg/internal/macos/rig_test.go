//go:build linux

package macos

import (
	"bytes"
	"context"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/macos/account"
	"github.com/mirage/mirage/tests/apple/standin/framework"
)

var admin = account.Account{Name: "admin", Password: "it's 12 long"}

// mac is a pretended host, with one guest whose data volume is a folder.
type mac struct {
	framework.Mac
	*testing.T
	tools, disk string
}

func newMac(t *testing.T) mac {
	tools, err := filepath.Abs("../../../tests/apple/standin")
	m := mac{Mac: framework.Mac(t.TempDir()), T: t, tools: tools, disk: filepath.Join(t.TempDir(), "a disk.raw")}
	m.must(errors.Join(err, os.WriteFile(m.disk, nil, 0o600)))
	m.MakeVolume()
	t.Setenv(framework.Env, string(m.Mac))
	t.Setenv("PATH", tools+"/hosttools:"+os.Getenv("PATH"))
	t.Cleanup(func() {
		for _, state := range []string{"attached", "mounted"} {
			if _, err := os.Stat(filepath.Join(string(m.Mac), state)); err == nil {
				t.Errorf("the disk is still %s", state)
			}
		}
	})
	return m
}

func (m mac) must(err error) {
	m.Helper()
	if err != nil {
		m.Fatal(err)
	}
}

func (m mac) expect(err error, code api.Code, words string) {
	m.Helper()
	if !errdefs.Is(err, code) || !strings.Contains(err.Error()+errdefs.From(err).Hint, words) {
		m.Fatalf("got %v, want %s with %q", err, code, words)
	}
}

func (m mac) inGuest(path string) string { return filepath.Join(m.Volume(), path) }

func (m mac) hasFile(path string, mode os.FileMode, content string) {
	m.Helper()
	info, err := os.Stat(m.inGuest(path))
	m.must(err)
	if got := m.Read("volume" + path); info.Mode() != mode || got != content {
		m.Errorf("%s is %s with %q, want %s with %q", path, info.Mode(), got, mode, content)
	}
}

func (m mac) output(argv ...string) string {
	m.Helper()
	output, err := exec.CommandContext(m.Context(), argv[0], argv[1:]...).CombinedOutput()
	if err != nil {
		m.Fatalf("%s: %v: %s", argv[0], err, output)
	}
	return strings.TrimSpace(string(output))
}

// hasPlist has Python read a property list, and checks that it holds each entry.
func (m mac) hasPlist(path string, entries ...string) {
	m.Helper()
	const script = "import plistlib, sys\n" +
		"for k, v in plistlib.load(open(sys.argv[1], 'rb')).items(): print(f'{k}={v!r}')"
	read := strings.Split(m.output("python3", "-c", script, m.inGuest(path)), "\n")
	for _, entry := range entries {
		if !slices.Contains(read, entry) {
			m.Errorf("%s lacks %s: it has %q", path, entry, read)
		}
	}
}

// guest runs commands on the folder: sh with its path inside it, the rest by their stand-ins.
func (m mac) guest() Guest {
	return func(ctx context.Context, command Command) (int, error) {
		argv := slices.Clone(command.Argv)
		if argv[0] == "sh" {
			argv[4] = m.inGuest(argv[4])
		} else {
			argv[0] = filepath.Join(m.tools, "guesttools", argv[0])
		}
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Env = append(os.Environ(), "VOLUME="+m.Volume(), "HOME="+m.inGuest("Users/"+command.User))
		cmd.Stdin, cmd.Stdout, cmd.Stderr = bytes.NewReader(command.Stdin), command.Stdout, command.Stderr
		if err := cmd.Run(); cmd.ProcessState == nil {
			return 0, err
		}
		return cmd.ProcessState.ExitCode(), nil
	}
}

func (m mac) agent(content string) string {
	path := filepath.Join(m.TempDir(), "agent")
	m.must(os.WriteFile(path, []byte(content), 0o600))
	return path
}

func (m mac) hasDaemon() {
	m.Helper()
	m.hasPlist("/Library/LaunchDaemons/org.mirage.guest.plist",
		"Label='org.mirage.guest'", "ProgramArguments=['/usr/local/libexec/mirage-guest']",
		"RunAtLoad=True", "KeepAlive=True")
}
