package sftpserver_test

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/tests/rig"
)

// openSSH runs sftp or scp with this program in place of ssh and a server, and returns its output.
func openSSH(t *testing.T, program, input string, args ...string) (string, error) {
	self, err := os.Executable()
	rig.Must(t, err)
	cmd := exec.CommandContext(t.Context(), program, append([]string{"-D", self}, args...)...)
	cmd.Env = append(os.Environ(), bridgeVariable+"=1", "GORACE=atexit_sleep_ms=0")
	cmd.Stdin = strings.NewReader(input)
	output, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%w: %s", err, output)
	}
	return string(output), err
}

func TestOpenSSHsSFTP(t *testing.T) {
	w := newWorld(t)
	t.Chdir(t.TempDir())
	content := make([]byte, 1<<20+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(content)
	rig.Must(t, os.WriteFile("whole", content, 0o640))
	rig.Must(t, os.Chtimes("whole", time.Time{}, time.Unix(1_000_000_000, 0)))
	rig.Must(t, os.WriteFile("part", content[:100_001], 0o644))

	// A command after a dash may fail.
	output, err := openSSH(t, "sftp", `
		pwd
		put -pf whole
		put part resumed
		reput whole resumed
		reget whole part
		mkdir folder
		ln -s ../whole folder/soft
		ln whole hard
		rename hard folder/hard
		ls -l folder
		ls -l resumed
		df
		-get missing
	`, "-b", "-")
	rig.Must(t, err)
	rig.Contains(t, output, "Remote working directory: /root", `"/root/missing" not found`, "%Capacity")
	rig.Contains(t, strings.Join(strings.Fields(output), " "), "-rw-r----- ? chief crew 1048577 Sep")
	rig.Equal(t, "the lines with names", strings.Count(output, "chief"), 3)

	sum := fmt.Sprintf("%x", sha256.Sum256(content))
	rig.Equal(t, "the uploads", w.sh("sha256sum whole resumed"), sum+"  whole\n"+sum+"  resumed")
	rig.Equal(t, "what -p kept", w.sh("stat -c '%a %Y %h' whole"), "640 1000000000 2")
	rig.Equal(t, "the link", w.sh("readlink folder/soft"), "../whole")
	resumed, err := os.ReadFile("part")
	rig.Must(t, err)
	rig.Equal(t, "the download is whole", bytes.Equal(resumed, content), true)
}

func TestOpenSSHsSCP(t *testing.T) {
	w := newWorld(t)
	t.Chdir(t.TempDir())
	sh := func(line string) string {
		output, err := exec.Command("sh", "-c", line).Output() //nolint:noctx // It also cleans up.
		rig.Must(t, err)
		return strings.TrimSpace(string(output))
	}
	sh(`mkdir -p tree/fixed; echo text >tree/fixed/file; echo run >"tree/$(printf 'caf\351')"
		chmod 751 tree/caf*; chmod 444 tree/fixed/file; chmod 555 tree/fixed
		find tree -exec touch -d @1000000000 {} +`)
	defer sh("chmod -R u+w .")
	const describe = "stat -c '%a %Y' . caf* fixed fixed/file; cat caf* fixed/file"
	want := sh("cd tree; " + describe)

	_, err := openSSH(t, "scp", "", "-rp", "tree", "dev:copy")
	rig.Must(t, err)
	rig.Equal(t, "the upload", w.sh("cd copy; "+describe), want)
	_, err = openSSH(t, "scp", "", "-rp", "dev:~/copy", "back")
	rig.Must(t, err)
	rig.Equal(t, "the download", sh("cd back; "+describe), want)

	_, err = openSSH(t, "scp", "", "tree/fixed/file", "dev:missing/")
	rig.Contains(t, fmt.Sprint(err), "missing/")
	rig.Equal(t, "the home", w.sh("ls"), "copy")
}
