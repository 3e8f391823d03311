package busybox

import (
	"archive/tar"
	"bytes"
	"embed"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"time"

	"github.com/mirage/mirage/pkg/internal/image/ext4"
)

//go:embed etc
var etc embed.FS

//go:embed nohup.sh
var nohup []byte

// userID is that of the account "user", for commands that should not be root.
const userID = 1000

// writeRoot lays out the system. All commands are in /usr/bin, where /bin, /sbin
// and /usr/sbin lead, so a script finds each under whichever path it expects.
func writeRoot(writer *ext4.Writer, program []byte) error {
	root := tree{writer: writer, now: time.Now()}
	for dir := range strings.FieldsSeq("dev etc home mnt opt proc run srv sys usr/bin usr/lib usr/local/bin usr/local/sbin var/log") {
		root.add(tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755}, nil)
	}
	root.add(tar.Header{Typeflag: tar.TypeDir, Name: "root", Mode: 0o755}, nil) // every user's commands start here
	root.add(tar.Header{Typeflag: tar.TypeDir, Name: "home/user", Mode: 0o755, Uid: userID, Gid: userID}, nil)
	root.add(tar.Header{Typeflag: tar.TypeDir, Name: "tmp", Mode: 0o1777}, nil)
	root.add(tar.Header{Typeflag: tar.TypeDir, Name: "var/tmp", Mode: 0o1777}, nil)
	root.link("bin", "usr/bin")
	root.link("sbin", "usr/bin")
	root.link("lib", "usr/lib")
	root.link("usr/sbin", "bin")
	root.link("var/run", "../run")
	root.link("etc/mtab", "../proc/self/mounts")

	root.add(tar.Header{Typeflag: tar.TypeReg, Name: "usr/bin/busybox", Mode: 0o755}, program)
	names := applets(program)
	for _, name := range names {
		if name != "busybox" {
			root.link("usr/bin/"+name, "busybox")
		}
	}
	if !slices.Contains(names, "nohup") {
		root.add(tar.Header{Typeflag: tar.TypeReg, Name: "usr/bin/nohup", Mode: 0o755}, nohup)
	}
	files, _ := fs.Glob(etc, "etc/*")
	for _, name := range files {
		content, _ := etc.ReadFile(name)
		header := tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: 0o644}
		if name == "etc/shadow" {
			header.Mode = 0o600
		}
		root.add(header, content)
	}
	return root.err
}

// tree adds entries and keeps the errors for the end.
type tree struct {
	writer *ext4.Writer
	now    time.Time
	err    error
}

func (t *tree) add(header tar.Header, content []byte) {
	header.Size, header.ModTime = int64(len(content)), t.now
	t.err = errors.Join(t.err, t.writer.Add(&header, bytes.NewReader(content)))
}

func (t *tree) link(name, target string) {
	t.add(tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}, nil)
}
