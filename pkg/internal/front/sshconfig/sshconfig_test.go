package sshconfig

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"
	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/tests/rig"
)

// runSSH returns all that ssh prints with a file of settings.
func runSSH(t *testing.T, settings string, args ...string) string {
	path := filepath.Join(t.TempDir(), "config")
	rig.Must(t, os.WriteFile(path, []byte(settings), 0o600))
	output, _ := exec.CommandContext(t.Context(), "ssh", append([]string{"-F", path}, args...)...).CombinedOutput()
	return string(output)
}

func TestOddPathsArriveUnchanged(t *testing.T) {
	for _, odd := range []string{`a b`, `50%h%`, `it's`, `"q"`, `$HOME` + "`id`", `back\`, `\'`, `a #b`, `é*`} {
		dir := filepath.Join(t.TempDir(), odd)
		rig.Must(t, os.Mkdir(dir, 0o700))
		program := filepath.Join(dir, "mirage")
		rig.Must(t, os.Symlink("/bin/sh", program))
		proxy := Proxy{
			Env:     []string{"MIRAGE_HOME=" + dir},
			Program: program,
			Args:    []string{"-c", `printf '<%s|%s>' "$MIRAGE_HOME" "$1" >&2`},
		}
		for _, vm := range []string{"", "Dev"} {
			block, err := New(vm, proxy, dir+"/known_hosts")
			rig.Must(t, err)
			printed := runSSH(t, block.String(), "Dev.mirage")
			rig.Contains(t, strings.ToLower(printed), strings.ToLower("<"+dir+"|dev.mirage>"))
			rig.Contains(t, runSSH(t, block.String(), "-G", "dev.mirage"), "userknownhostsfile "+dir+"/known_hosts\n")
		}
	}
}

func TestWhatNoQuotingCanHoldIsRefused(t *testing.T) {
	for program, knownHosts := range map[string]string{"/a=b": "/k", "/a\nb": "/k", "/a": "/${X}"} {
		_, err := New("", Proxy{Program: program}, knownHosts)
		rig.Equal(t, program+" with "+knownHosts+" is refused", err != nil, true)
	}
}

func TestLaterSettingsTurnNothingOn(t *testing.T) {
	block, err := New("", Proxy{Program: "/mirage"}, "/k")
	rig.Must(t, err)
	settings := block.String() + "Host *\nForwardAgent yes\nForwardX11 yes\nStrictHostKeyChecking no\nUser ann\n"
	rig.Contains(t, runSSH(t, settings, "-G", "dev.mirage"),
		"forwardagent no\n", "forwardx11 no\n", "stricthostkeychecking true\n", "user mirage-default\n")
	rig.Contains(t, runSSH(t, settings, "-G", "-A", "root@dev.mirage"), "forwardagent yes\n", "user root\n")
	quoted := runSSH(t, settings, "-G", "a'b.mirage")
	rig.Equal(t, "a name with a quote reaches the shell", strings.Contains(quoted, "proxycommand"), false)
}

func TestABlockAtTheTopOfAFileLeavesOtherHostsAlone(t *testing.T) {
	block, err := New("", Proxy{Program: "/mirage"}, "/k")
	rig.Must(t, err)
	rig.Contains(t, runSSH(t, block.String()+"User ann\n", "-G", "other.test"), "user ann\n")
}

func TestFirstUsesAgreeOnOneKey(t *testing.T) {
	home := store.Home{Dir: t.TempDir()}
	for range 2 {
		keys := make([]ssh.Signer, 10)
		var uses errgroup.Group
		for i := range keys {
			uses.Go(func() (err error) {
				keys[i], err = HostKey(t.Context(), home)
				return err
			})
		}
		rig.Must(t, uses.Wait())
		known, err := os.ReadFile(home.SSHKnownHostsFile())
		rig.Must(t, err)
		for _, key := range keys {
			rig.Equal(t, "known_hosts", string(known), "mirage "+string(ssh.MarshalAuthorizedKey(key.PublicKey())))
		}
		// The second round replaces a key that was deleted.
		rig.Must(t, os.Remove(home.SSHHostKeyFile()))
	}
}
