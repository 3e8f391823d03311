// Package install_test installs Mirage in each way that docs/install.md gives,
// outside the checkout, and has an ordinary user run a command in a VM.
package install_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// sh runs a script in the checkout, with args as $1 and so on.
func sh(t *testing.T, script string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", append([]string{"-ec", script, "sh"}, args...)...)
	cmd.Dir = rig.Checkout()
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, output)
	}
	return string(output)
}

func TestInstall(t *testing.T) {
	user, dist := rig.NewUser(t), t.TempDir()
	// Building into a folder of its own leaves bin/ alone for the other tests.
	sh(t, `make dist DIST="$1" BIN="$2"`, dist, t.TempDir())
	runs := func(t *testing.T, mirage string) {
		t.Helper()
		rig.Contains(t, user.In(t).Run(mirage, "run", "--net", "none", "--", "uname", "-a"), "Linux run-")
	}

	t.Run("from the .deb", func(t *testing.T) {
		root := user.Dir + "/deb"
		depends := sh(t, `dpkg-deb -x "$1"/*.deb "$2"; dpkg-deb -f "$1"/*.deb Depends`, dist, root)
		rig.Contains(t, depends, "(>= 1:7.2), qemu-utils")
		rig.Contains(t, sh(t, `zcat "$1"/usr/share/man/man1/mirage-run.1.gz`, root), "destroy the VM", `\fB--cold\fP`)
		rig.Contains(t, sh(t, `cat "$1"/usr/share/bash-completion/completions/mirage`, root), "__start_mirage")
		runs(t, root+"/usr/bin/mirage")
	})
	t.Run("from the archive, through a link", func(t *testing.T) {
		sh(t, `tar -xzf "$1"/*.tar.gz -C "$2"; ln -s "$2"/mirage-*/bin/mirage "$2/link"`, dist, user.Dir)
		runs(t, user.Dir+"/link")
	})
	t.Run("from the MCP bundle", func(t *testing.T) {
		root := user.Dir + "/my bundle"
		var manifest struct {
			Server struct {
				Config struct {
					Command string
					Args    []string
				} `json:"mcp_config"`
			}
		}
		sh(t, `cp "$1"/*.mcpb "$2/bundle.zip"; chmod a+r "$2/bundle.zip"`, dist, user.Dir)
		// Claude Desktop gives every file this mode.
		const unpack = `unzip -q bundle.zip -d "$1"; find "$1" -type f -exec chmod 600 {} +; cat "$1/manifest.json"`
		rig.Must(t, json.Unmarshal([]byte(user.In(t).Run("sh", "-ec", unpack, "sh", root)), &manifest))

		// launch starts the server as a client does. It ends at once, having no input.
		launch := func(folder string) string {
			config := manifest.Server.Config
			fill := strings.NewReplacer("${__dirname}", root, "${user_config.folder}", folder)
			var args []string
			for _, arg := range config.Args {
				args = append(args, fill.Replace(arg))
			}
			return user.In(t).Run(fill.Replace(config.Command), args...)
		}
		rig.Equal(t, "output with no folder chosen", launch("${user_config.folder}"), "")
		rig.Contains(t, launch(user.Dir), user.Dir+" is or holds your home folder")
		runs(t, root+"/bin/mirage")
	})
	t.Run("from a clone", func(t *testing.T) {
		sh(t, `git clone -q "file://$PWD" "$1"; make -C "$1" install PREFIX="$2"; rm -rf "$1"`,
			t.TempDir()+"/clone", user.Dir+"/prefix")
		runs(t, user.Dir+"/prefix/bin/mirage")
	})
	t.Run("by go install, doing as the errors say", func(t *testing.T) {
		bin := user.Dir + "/gobin"
		sh(t, `GOBIN="$1" go install ./cmd/mirage`, bin)
		output, _ := user.In(t).Command("env", "MIRAGE_HOME="+user.Dir+"/empty",
			bin+"/mirage", "run", "--net", "none", "--", "true").CombinedOutput()
		installCommand := regexp.MustCompile("Run `(.*go install )github.com/mirage/mirage(\\S+)@\\S+`")
		advice := installCommand.FindStringSubmatch(string(output))
		if advice == nil {
			t.Fatalf("no command in:\n%s", output)
		}
		sh(t, `export GOBIN="$1"; `+advice[1]+"."+advice[2], bin)
		rig.Must(t, os.Chmod(bin, 0o755))
		runs(t, bin+"/mirage")
	})
}
