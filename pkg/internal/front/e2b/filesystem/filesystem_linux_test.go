package filesystem

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/front/e2b/envd"
	"github.com/mirage/mirage/tests/rig"
)

func TestStatDescribesFilesAndLinks(t *testing.T) {
	c := newClient(t)
	c.sh(`printf 1234 > f && chmod 640 f && touch -d '2020-01-02 03:04:05' f
		mkdir d && ln -s f link && ln -s link chain && ln -s d folderlink && ln -s gone dangling && mkfifo pipe`)
	const want = `{"entry":{"name":"f","type":"FILE_TYPE_FILE","path":"/root/f","size":"4","mode":416,` +
		`"permissions":"-rw-r-----","owner":"root","group":"wheel","modifiedTime":"2020-01-02T03:04:05Z"}}`
	rig.Equal(t, "the reply", c.try("Stat", `{"path": "f"}`).body, want)
	for name, want := range map[string]string{
		"d":          "FILE_TYPE_DIRECTORY 755 drwxr-xr-x ",
		"chain":      "FILE_TYPE_FILE 640 Lrwxrwxrwx /root/f",
		"folderlink": "FILE_TYPE_DIRECTORY 755 Lrwxrwxrwx /root/d",
		"dangling":   "FILE_TYPE_SYMLINK 777 Lrwxrwxrwx gone",
		"pipe":       " 644 ?rw-r--r-- ",
	} {
		got := call[entryReply](c, "Stat", fmt.Sprintf(`{"path": %q}`, name)).Entry
		rig.Equal(t, name, fmt.Sprintf("%s %o %s %s", got.Type, got.Mode, got.Permissions, got.SymlinkTarget), want)
	}
	c.refused("not_found", "Stat", `{"path": "gone"}`)

	c.sh("rm /etc/group")
	rig.Equal(t, "a group without a name", call[entryReply](c, "Stat", `{"path": "f"}`).Entry.Group, "0")
}

func TestMakeDirAndRemove(t *testing.T) {
	c := newClient(t)
	rig.Equal(t, "the path", call[entryReply](c, "MakeDir", `{"path": "a/b"}`).Entry.Path, "/root/a/b")
	c.refused("already_exists", "MakeDir", `{"path": "a/b"}`)
	c.sh("touch a/b/f")
	c.refused("invalid_argument", "MakeDir", `{"path": "a/b/f"}`)
	for range 2 {
		call[envd.Empty](c, "Remove", `{"path": "a"}`)
		c.sh("test ! -e a")
	}
}

func TestANamedUserHasTheirOwnHome(t *testing.T) {
	c := newClient(t)
	c.user = "ann"
	rig.Equal(t, "the path", call[entryReply](c, "MakeDir", `{"path": "d"}`).Entry.Path, "/home/ann/d")
	c.put("d/f", "text")
	moved := call[entryReply](c, "Move", `{"source": "d/f", "destination": "~/g"}`)
	rig.Equal(t, "the new path", moved.Entry.Path, "/home/ann/g")
	rig.Equal(t, "the content", c.get("g").body, "text")
	call[envd.Empty](c, "Remove", `{"path": "d"}`)
	c.refused("invalid_argument", "Remove", `{}`)
	rig.Equal(t, "what is left", c.sh("ls /home/ann"), "g")

	// The SDKs would take not_found for a file that is missing.
	c.user = "nobody-here"
	rig.Contains(t, c.refused("invalid_argument", "Remove", `{"path": "/home/ann/g"}`), "has no user")
}

func TestMove(t *testing.T) {
	c := newClient(t)
	move := func(from, to string) string { return fmt.Sprintf(`{"source": %q, "destination": %q}`, from, to) }
	c.sh("mkdir -p d/sub other && echo new > d/f && echo old > g && ln -s f d/link && chmod 700 d/sub")
	call[entryReply](c, "Move", move("d", "made/for/it"))
	c.refused("not_found", "Move", move("d", "never/made"))
	c.refused("already_exists", "Move", move("g", "other"))
	c.refused("invalid_argument", "Move", move("made", "made/inside"))
	c.refused("invalid_argument", "Move", move("g", ""))
	rig.Equal(t, "the home", c.sh("echo *"), "g made other")

	c.sh("mkdir /second && mount -t tmpfs none /second")
	call[entryReply](c, "Move", move("made/for/it", "/second/d"))
	c.sh("test ! -e made/for/it")
	rig.Equal(t, "the copy", c.sh("cd /second; ls -A; cat d/link; stat -c %a d/sub"), "d\nnew\n700")
	call[entryReply](c, "Move", move("/second/d/f", "g"))
	rig.Equal(t, "the replaced file", c.sh("cat g; ls -A /second/d"), "new\nlink\nsub")

	c.sh("mkdir other/inner && mount -t tmpfs none other/inner && touch other/inner/kept")
	c.refused("invalid_argument", "Move", move("other", "/second/other"))
	c.sh("test -e other/inner/kept")
}

func TestListDirGoesAsDeepAsAskedAndThroughAllPages(t *testing.T) {
	c := newClient(t)
	c.sh("mkdir -p d/a/b empty && touch d/a/b/f d/a.c && ln -s d link")
	for request, want := range map[string]string{
		`{"path": "d"}`:                      "/root/d/a /root/d/a.c",
		`{"path": "d", "depth": 2}`:          "/root/d/a /root/d/a/b /root/d/a.c",
		`{"path": "d", "depth": 4000000000}`: "/root/d/a /root/d/a/b /root/d/a/b/f /root/d/a.c",
		`{"path": "link", "depth": 1}`:       "/root/link/a /root/link/a.c",
		`{"path": "empty"}`:                  "",
	} {
		var paths []string
		for _, listed := range call[listReply](c, "ListDir", request).Entries {
			paths = append(paths, listed.Path)
		}
		rig.Equal(t, request, strings.Join(paths, " "), want)
	}
	c.refused("invalid_argument", "ListDir", `{"path": "d/a.c"}`)
	c.refused("not_found", "ListDir", `{"path": "gone"}`)

	c.sh("cd empty && seq 5100 | xargs touch")
	rig.Equal(t, "the entries", len(call[listReply](c, "ListDir", `{"path": "empty"}`).Entries), 5100)
}

func TestTheRulesOfTheFileToolsApply(t *testing.T) {
	c := newClient(t)
	settings, err := os.OpenFile(c.host.Home.SettingsFile(), os.O_WRONLY|os.O_APPEND, 0)
	rig.Must(t, err)
	defer settings.Close()
	for _, tool := range []string{"file_list", "file_read", "file_write", "file_delete", "vm_exec"} {
		_, err := fmt.Fprintf(settings, "[profiles.no_%s]\nallow = ['file_*']\ndeny = [%[1]q]\n", tool)
		rig.Must(t, err)
	}
	for profile, want := range map[string]string{
		"no_file_list":   "Stat ListDir CreateWatcher",
		"no_file_read":   "GET",
		"no_file_write":  "Move POST",
		"no_file_delete": "Move Remove",
		"no_vm_exec":     "",
		"readonly":       "Move Remove POST",
	} {
		c.profile = profile
		c.sh("touch f g")
		var denied []string
		note := func(name string, got answer) {
			if got.status == http.StatusForbidden {
				denied = append(denied, name)
			} else if got.status != http.StatusOK {
				t.Errorf("%s as %s: %s", name, profile, got.body)
			}
		}
		for _, procedure := range []string{"Stat", "ListDir", "CreateWatcher"} {
			note(procedure, c.try(procedure, `{"path": "/root"}`))
		}
		note("Move", c.try("Move", `{"source": "g", "destination": "h"}`))
		note("Remove", c.try("Remove", `{"path": "h"}`))
		note("GET", c.get("f"))
		note("POST", c.post("f", strings.NewReader("x")))
		rig.Equal(t, profile, strings.Join(denied, " "), want)
	}
}
