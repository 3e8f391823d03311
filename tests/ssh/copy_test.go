package ssh_test

import (
	"crypto/rand"
	"strings"

	"github.com/mirage/mirage/tests/rig"
)

func testCopies(b box) {
	content := make([]byte, 300<<10)
	_, _ = rand.Read(content)
	b.write("tree/inner/a file", string(content))
	check := func(folder string) {
		b.t.Helper()
		rig.Equal(b.t, "the copy in "+folder, b.read(folder+"/inner/a file") == string(content), true)
	}

	// The old protocol of scp needs that program in the guest, which has the host's release of Debian.
	b.must(b.openSSH("scp", "/usr/bin/scp", "root@"+host+":/usr/local/bin"))

	// Each program fetches what another has sent.
	b.must(b.openSSH("scp", "-r", "tree", host+":by-scp"))
	b.must(b.openSSH("scp", "-O", "-r", host+":by-scp", "from-old-scp"))
	check("from-old-scp")
	b.must(b.openSSH("scp", "-O", "-r", "tree", host+":by-old-scp"))
	b.must(b.command("rsync", "-a", "-e", "ssh -F "+b.config, "tree/", host+":by-rsync"))
	sftp := b.openSSH("sftp", "-b", "-", host)
	sftp.Stdin = strings.NewReader("pwd\nput -r tree by-sftp\nget -r by-old-scp from-sftp\n")
	rig.Contains(b.t, b.must(sftp), "/home/app")
	check("from-sftp")
	b.must(b.command("rsync", "-a", "-e", "ssh -F "+b.config, host+":by-sftp/", "from-rsync"))
	check("from-rsync")
	b.must(b.openSSH("scp", "-r", host+":by-rsync", "from-scp"))
	check("from-scp")

	rig.Equal(b.t, "the owners", b.ssh(host, "stat -c %U by-*/inner/* | xargs"), "app app app app")
	rig.Contains(b.t, b.try(b.openSSH("scp", "tree/inner/a file", host+":/etc/")).Stderr, "Permission denied")
}

func testGit(b box) {
	git := func(args ...string) {
		b.t.Helper()
		settings := []string{"-c", "core.sshCommand=ssh -F " + b.config, "-c", "user.name=A", "-c", "user.email=a@a.test"}
		b.must(b.command("git", append(settings, args...)...))
	}
	b.ssh(host, "git init -q --bare -b main project.git")
	b.write("notes", "pushed")
	git("init", "-b", "main")
	git("add", "notes")
	git("commit", "-m", "Add notes")
	git("push", host+":project.git", "main")
	git("clone", "ssh://"+host+"/~/project.git", "clone")
	rig.Equal(b.t, "the clone", b.read("clone/notes"), "pushed")
}
