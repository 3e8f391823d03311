package busybox

import (
	"archive/tar"
	"bytes"
	"embed"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/mirage/mirage/pkg/internal/image/ext4"
)

//go:embed etc
var etc embed.FS

//go:embed nohup.sh
var nohup []byte

//go:embed wget.sh
var wget []byte

// mayOpenRawSockets is the value of the attribute security.capability for cap_net_raw=ep.
const mayOpenRawSockets = "\x01\x00\x00\x02\x00\x20\x00\x00" +
	"\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

// userID is that of the account "user", for commands that should not be root.
const userID = 1000

// writeRoot lays out the system. All commands are in /usr/bin, where /bin, /sbin
// and /usr/sbin lead, so a script finds each under whichever path it expects.
func writeRoot(writer *ext4.Writer, program []byte) error {
	root := rootWriter{writer: writer, now: time.Now()}
	for _, name := range []string{
		"dev", "etc", "home", "mnt", "opt", "proc", "run", "srv", "sys",
		"usr/bin", "usr/lib", "usr/local/bin", "usr/local/sbin", "var/log",
		"etc/network", "etc/sysctl.d", "var/lib/dpkg/info", "var/spool/cron/crontabs",
	} {
		root.dir(name, 0o755, 0)
	}
	root.dir("root", 0o755, 0) // Open to all, because every user's commands start here.
	root.dir("home/user", 0o755, userID)
	root.dir("tmp", 0o1777, 0)
	root.dir("var/tmp", 0o1777, 0)
	root.link("bin", "usr/bin")
	root.link("sbin", "usr/bin")
	root.link("lib", "usr/lib")
	root.link("usr/sbin", "bin")
	root.link("var/run", "../run")
	root.link("etc/mtab", "../proc/self/mounts")
	root.link("var/lock", "../run/lock")
	// Without these files, ifup, sysctl -p, dpkg and last fail.
	for _, name := range []string{
		"etc/network/interfaces", "etc/sysctl.conf", "var/lib/dpkg/status", "var/log/wtmp",
	} {
		root.file(name, 0o644, nil)
	}

	root.commands(program)
	files, _ := fs.Glob(etc, "etc/*")
	for _, name := range files {
		content, _ := etc.ReadFile(name)
		mode := int64(0o644)
		if name == "etc/shadow" {
			mode = 0o600
		}
		root.file(name, mode, content)
	}
	return root.err
}

// commands fills /usr/bin. The file busybox is whole, so that it works wherever it is copied.
// Most links lead to a copy that lacks the applets for which there are other files.
func (w *rootWriter) commands(program []byte) {
	const shared = "busybox-shared"
	// These use raw sockets, so without a capability they would work only for root.
	pingers := []string{"ping", "ping6", "traceroute", "traceroute6"}
	replaced := slices.Concat([]string{"busybox"}, pingers)
	if lacksWgetTimeout(program) {
		program = withoutWgetCrash(program)
		replaced = append(replaced, "wget")
		w.file("usr/bin/wget", 0o755, wget)
	}
	w.file("usr/bin/busybox", 0o755, program)
	w.file("usr/bin/"+shared, 0o755, withoutApplets(program, replaced))
	w.add(tar.Header{
		Typeflag:   tar.TypeReg,
		Name:       "usr/bin/ping",
		Mode:       0o755,
		PAXRecords: map[string]string{"SCHILY.xattr.security.capability": mayOpenRawSockets},
	}, program)

	names := applets(program)
	for _, name := range names {
		switch {
		case !slices.Contains(replaced, name):
			w.link("usr/bin/"+name, shared)
		case slices.Contains(pingers[1:], name):
			w.link("usr/bin/"+name, "ping")
		}
	}
	if !slices.Contains(names, "nohup") {
		w.file("usr/bin/nohup", 0o755, nohup)
	}
}

// rootWriter adds entries and keeps the errors for the end.
type rootWriter struct {
	writer *ext4.Writer
	now    time.Time
	err    error
}

func (w *rootWriter) add(header tar.Header, content []byte) {
	header.Size = int64(len(content))
	header.ModTime = w.now
	w.err = errors.Join(w.err, w.writer.Add(&header, bytes.NewReader(content)))
}

func (w *rootWriter) dir(name string, mode int64, owner int) {
	w.add(tar.Header{Typeflag: tar.TypeDir, Name: name, Mode: mode, Uid: owner, Gid: owner}, nil)
}

func (w *rootWriter) file(name string, mode int64, content []byte) {
	w.add(tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: mode}, content)
}

func (w *rootWriter) link(name, target string) {
	w.add(tar.Header{Typeflag: tar.TypeSymlink, Name: name, Linkname: target, Mode: 0o777}, nil)
}
