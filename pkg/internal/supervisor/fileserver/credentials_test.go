package fileserver

import (
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo/gittest"
	"github.com/mirage/mirage/pkg/internal/proto/remotefs"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/vm"
)

func mountWithCredentials(t *testing.T) vm.Mount {
	return vm.Mount{Credentials: config.Defaults().CredentialFiles, Host: gittest.Folder(t, t.TempDir(), `git init -q
		mkdir api web node_modules; echo public | tee .env.example web/.npmrc > notes; git add .
		echo secret | tee .env > api/.ENV.local`)}
}

func TestAnAgentsMountHidesCredentials(t *testing.T) {
	g, stop := newGuest(t, mountWithCredentials(t))
	defer stop()
	for _, c := range []struct {
		script string
		want   unix.Errno
	}{
		{"read .env", unix.ENOENT},
		{"read api/.ENV.local", unix.ENOENT},
		{"link copy .env", unix.ENOENT},
		{"mv .env copy", unix.ENOENT},
		{"rm .env", unix.ENOENT},
		{"write .env x", unix.EACCES},
		{"mv notes .env", unix.EACCES},
		{"mv api node_modules/api", unix.EACCES},
		{"symlink .netrc notes", unix.EACCES},
		{"link .netrc notes", unix.EACCES},
		{"read .env.example; read web/.npmrc", 0},
		{"append web/.npmrc more; mv web site; read site/.npmrc", 0},
		{"mkdir clone; write clone/.env x; replace clone/key.pem y; mv clone moved; " +
			"read moved/.env; read moved/key.pem; rm moved/.env", 0},
		{"mkdir .env.d; symlink site/.env ../.env; symlink .env.test .env.example", 0},
	} {
		if _, errno := g.run(c.script); errno != c.want {
			t.Errorf("%s: got %v, want %v", c.script, errno, c.want)
		}
	}
	entries, err := g.ask(remotefs.Request{Op: remotefs.List, Path: "api"}).Entries()
	if err != nil || len(entries) > 0 {
		t.Errorf("api lists %+v and %v", entries, err)
	}
}

func TestAGuestsFileIsHiddenOnceAPersonFillsItIn(t *testing.T) {
	mount := mountWithCredentials(t)
	g, stop := newGuest(t, mount)
	defer stop()
	if failed, errno := g.run("write web/.env KEY=; hold web/.env; read-held -"); failed != "" {
		t.Fatalf("%s: %v", failed, errno)
	}
	check(t, os.WriteFile(mount.Host+"/web/.env", []byte("KEY=secret"), 0o600))
	for _, step := range []string{"read-held -", "write-held - x", "read web/.env"} {
		if g.step(step) == 0 {
			t.Errorf("%s still works", step)
		}
	}
}

func TestATokenThatComesLaterHidesGitsSettings(t *testing.T) {
	mount := mountWithCredentials(t)
	gittest.Sh(t, mount.Host, "git remote add origin https://me:"+strings.Repeat("s", 8)+"@example.com/a")
	for shown, want := range map[string]unix.Errno{"": unix.ENOENT, mount.Host + "/.git/config": 0} {
		mount.ShownCredentials = []string{shown}
		g, stop := newGuest(t, mount)
		if errno := g.step("read .git/config"); errno != want {
			t.Errorf("with %q shown: got %v", shown, errno)
		}
		stop()
	}
}
