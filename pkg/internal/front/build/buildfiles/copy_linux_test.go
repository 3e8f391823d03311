package buildfiles

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/front/build/dockerfile"
	"github.com/mirage/mirage/pkg/internal/guest/agenttest"
)

var accounts = tree{"etc/passwd=app:x:7:8::/:/bin/sh\n", "etc/group=staff:x:50:\n"}

var project = tree{"a.go=a", "b.txt=b", "src/c.go=c", "src/d.txt=d", "src/sub/e.go=e"}

var copyCases = []struct {
	name, step           string
	source, before, want tree
	code                 api.Code
	words                string
}{
	{name: "file to a new name", source: project, step: "a.go /x/y", want: tree{"x/y=a"}},
	{name: "file into a new folder", source: project, step: "a.go /x/y/", want: tree{"x/y/a.go=a"}},
	{name: "file onto a folder", source: project, before: tree{"x/"}, step: "a.go /x", want: tree{"x/a.go=a"}},
	{name: "file onto a file", source: project, before: tree{"x=old 600 3:3"}, step: "a.go /x", want: tree{"x=a"}},
	{name: "content of a folder", source: project, step: "src/sub /x", want: tree{"x/e.go=e"}},
	{name: "everything", source: project, step: ". /", want: project},
	{name: "several", source: project, step: "a.go src/sub/ /x/", want: tree{"x/a.go=a", "x/e.go=e"}},
	{name: "wildcards", source: project, step: "*.go s?c/*.txt /", want: tree{"a.go=a", "d.txt=d"}},
	{name: "wildcard finds a folder", source: project, step: "*/su* /", want: tree{"e.go=e"}},
	{name: "no match", source: project, step: "*.c none/* a.go/* /x/"},
	{name: "bracket in a name", source: tree{"a[0]=x"}, step: "a[[]0] /", want: tree{"a[0]=x"}},
	{name: "paths stay inside", source: project, step: "/a.go ../../b.txt /", want: tree{"a.go=a", "b.txt=b"}},
	{name: "missing", source: project, step: "a.go nope /x/", code: api.CodeNotFound, words: `"nope" is not in`},
	{name: "bad wildcard", source: project, step: "a[ /", code: api.CodeInvalidArgument, words: "pattern"},
	{name: "name that is not UTF-8", source: tree{"\xff\n=x"}, step: ". /", want: tree{"\xff\n=x"}},
	{
		name: "named links are followed inside", step: "abs up dir/ /",
		source: tree{"etc/passwd=p", "abs->/etc/passwd", "up->../../etc/passwd", "dir->etc"},
		want:   tree{"abs=p", "up=p", "passwd=p"},
	},
	{
		name: "named link out", source: tree{"out->/etc/passwd"}, step: "out /",
		code: api.CodeNotFound, words: `leads to "/etc/passwd"`,
	},
	{name: "loop", source: tree{"a->b", "b->a"}, step: "a /", code: api.CodeInvalidArgument, words: "links"},
	{name: "links below are kept", source: tree{"a->/etc", "b->../x"}, step: ". /", want: tree{"a->/etc", "b->../x"}},
	{
		name: "destination through links", source: project, step: "a.go /abs/up/",
		before: tree{"abs->/real", "real/up->../../../new"},
		want:   tree{"abs->/real", "real/up->../../../new", "new/a.go=a"},
	},
	{
		name: "destination is a link to a file", source: project, step: "a.go /x",
		before: tree{"x->/y", "y=old"}, want: tree{"x->/y", "y=a"},
	},
	{
		name: "member replaces a link", source: tree{"x=new"}, step: ". /",
		before: tree{"x->/y", "y=old"}, want: tree{"x=new", "y=old"},
	},
	{
		name: "member folder onto a link to one", source: tree{"lib/ 700", "lib/x=x"}, step: ". /",
		before: tree{"lib->/usr/lib", "usr/lib/"}, want: tree{"lib->/usr/lib", "usr/lib/x=x"},
	},
	{
		name: "folder onto a file", source: project, before: tree{"x=x"}, step: "src /x",
		code: api.CodeInvalidArgument, words: "not a folder",
	},
	{
		name: "file into a file", source: project, before: tree{"x=x"}, step: "a.go /x/",
		code: api.CodeInvalidArgument, words: "not a folder",
	},
	{
		name: "member folder onto a file", source: project, before: tree{"src=x"}, step: ". /",
		code: api.CodeInvalidArgument, words: "not a folder",
	},
	{
		name: "member file onto a folder", source: project, before: tree{"a.go/keep=x"}, step: ". /",
		code: api.CodeInvalidArgument, words: "is a folder",
	},
	{
		name: "modes", step: "d /x",
		source: tree{"d/ 700", "d/a=a 4755", "d/b=b 666", "d/c=c 666", "d/t/ 1777", "d/t/n= 0"},
		want:   tree{"x/a=a 4755", "x/b=b 666", "x/c=c 666", "x/t/ 1777", "x/t/n= 0"},
	},
	{
		name: "only the destination keeps its attributes", source: tree{"sub/ 750", "a=a", "b=b"}, step: ". /x",
		before: tree{"x/ 2770 3:4", "x/sub/ 700 3:4", "x/sub/old=o"},
		want:   tree{"x/sub/ 750", "x/sub/old=o", "x/a=a", "x/b=b", "x/ 2770 3:4"},
	},
	{
		name: "chown by number", source: tree{"d/a=a 4755", "l->d"}, before: tree{"x/"}, step: "--chown=5 . /x/y/z",
		want: tree{"x/y/ 5:5", "x/y/z/ 5:5", "x/y/z/d/ 5:5", "x/y/z/d/a=a 4755 5:5", "x/y/z/l->d 5:5"},
	},
	{
		name: "chown by user", source: project, before: accounts, step: "--chown=app a.go /",
		want: slices.Concat(accounts, tree{"a.go=a 7:8"}),
	},
	{
		name: "chown by group", source: project, before: accounts, step: "--chown=app:staff a.go /",
		want: slices.Concat(accounts, tree{"a.go=a 7:50"}),
	},
	{name: "chown to root", source: project, step: "--chown=root:root a.go /", want: tree{"a.go=a"}},
	{
		name: "accounts stay inside", source: project, before: tree{"etc->/etc2", "etc2/"},
		step: "--chown=daemon a.go /", code: api.CodeNotFound, words: `no user "daemon"`,
	},
	{
		name: "chmod octal", source: tree{"d/a=a", "l->d"}, step: "--chmod=750 . /x",
		want: tree{"x/ 750", "x/d/ 750", "x/d/a=a 750", "x/l->d"},
	},
	{
		name: "chmod symbolic", source: tree{"d/ 700", "d/a=a 600", "d/b=b 4700"}, step: "--chmod=go+rX,u-w . /",
		want: tree{"d/ 555", "d/a=a 444", "d/b=b 4555"},
	},
	{name: "bad chmod", source: project, step: "--chmod=17777 . /", code: api.CodeInvalidArgument, words: "--chmod"},
	{
		name: "exclude", source: project, step: "--exclude=*.txt --exclude=src/sub . /",
		want: tree{"a.go=a", "src/c.go=c", "src/d.txt=d"},
	},
	{name: "exclude within the source", source: project, step: "--exclude=**/*.go src /", want: tree{"d.txt=d", "sub/"}},
	{name: "exclude of a match", source: project, step: "--exclude=*.txt *.* /", want: tree{"a.go=a"}},
	{
		name: "exclude with an exception", source: project, step: "--exclude=* --exclude=!src/*/e.go . /",
		want: tree{"src/sub/e.go=e"},
	},
	{
		name: "parents", source: project, step: "--parents a.go ./src/sub /x/",
		want: tree{"x/a.go=a", "x/src/sub/e.go=e"},
	},
	{name: "parents with a pivot", source: project, step: "--parents src/./sub/e.go /", want: tree{"sub/e.go=e"}},
	{name: "parents with wildcards on both sides", source: project, step: "--parents */./*.go /", want: tree{"c.go=c"}},
	{
		name: "parents at any depth", source: tree{"a/ 750", "a/b/x.go=x", "a/c/y.txt=y", "z.go=z"},
		step: "--parents **/*.go /", want: tree{"a/ 750", "a/b/x.go=x", "z.go=z"},
	},
	{name: "parents of nothing", source: project, step: "--parents src/no /", code: api.CodeNotFound, words: "src/no"},
}

func TestCopyFromContextAndFromStage(t *testing.T) {
	guest := agenttest.Start(t)
	for _, c := range copyCases {
		for _, origin := range []string{"context", "stage"} {
			t.Run(c.name+"/"+origin, func(t *testing.T) {
				source, root := c.source.create(t), c.before.create(t)
				var err error
				if origin == "context" {
					err = upload(t, guest, source, root, copyOf(c.step))
				} else {
					err = CopyFrom(t.Context(), guest, source, root, copyOf(c.step))
				}
				if c.code != "" {
					wantError(t, err, c.code, c.words)
					return
				}
				must(t, err)
				wantTree(t, root, c.want)
			})
		}
	}
}

// netRaw is the capability that ping has.
const netRaw = "\x01\x00\x00\x02\x00\x20\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00"

var longAgo = time.Unix(1_000_000_000, 123_456_789)

// specialFiles returns a folder with one of each kind of file.
func specialFiles(t *testing.T) string {
	t.Helper()
	dir := tree{"d/ 3:4", "d/ping=p 755 3:4", "d/link->ping 5:6"}.create(t)
	must(t, unix.Setxattr(dir+"/d/ping", "security.capability", []byte(netRaw), 0))
	must(t, os.Link(dir+"/d/ping", dir+"/same"))
	must(t, unix.Mkfifo(dir+"/pipe", 0o644))
	must(t, unix.Mknod(dir+"/null", unix.S_IFCHR|0o644, int(unix.Mkdev(1, 3))))
	socket, err := new(net.ListenConfig).Listen(t.Context(), "unix", dir+"/socket")
	must(t, err)
	t.Cleanup(func() { _ = socket.Close() })
	for _, name := range []string{"d/ping", "d/link", "d", "."} {
		times := slices.Repeat([]unix.Timespec{unix.NsecToTimespec(longAgo.UnixNano())}, 2)
		must(t, unix.UtimesNanoAt(unix.AT_FDCWD, filepath.Join(dir, name), times, unix.AT_SYMLINK_NOFOLLOW))
	}
	return dir
}

func wantSpecialFiles(t *testing.T, root string, want ...string) {
	t.Helper()
	if got := readTree(t, root); !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
	if lstat(t, root, "same").Ino != lstat(t, root, "d/ping").Ino {
		t.Error("the hard link became a file of its own")
	}
	if lstat(t, root, "null").Rdev != unix.Mkdev(1, 3) || lstat(t, root, "pipe").Mode&unix.S_IFMT != unix.S_IFIFO {
		t.Error("a device or a pipe became something else")
	}
	for _, name := range []string{"d/ping", "d/link", "d", "."} {
		if stat := lstat(t, root, name); stat.Mtim.Nano() != longAgo.UnixNano() {
			t.Errorf("%s has the time %v", name, stat.Mtim)
		}
	}
}

func capabilityOf(file string) string {
	value := make([]byte, 100)
	size, _ := unix.Getxattr(file, "security.capability", value)
	return string(value[:max(size, 0)])
}

func TestWhatACopyKeeps(t *testing.T) {
	guest, source := agenttest.Start(t), specialFiles(t)

	root := t.TempDir()
	must(t, upload(t, guest, source, root, copyOf(". /")))
	wantSpecialFiles(t, root, "d/", "d/link->ping", "d/ping=p 755", "null", "pipe", "same=p 755")

	root = t.TempDir()
	must(t, CopyFrom(t.Context(), guest, source, root, copyOf(". /")))
	wantSpecialFiles(t, root, "d/ 3:4", "d/link->ping 5:6", "d/ping=p 755 3:4", "null", "pipe", "same=p 755 3:4")
	must(t, CopyFrom(t.Context(), guest, source, root, copyOf("--chown=9 d/ping /given")))
	if capabilityOf(root+"/d/ping") != netRaw || capabilityOf(root+"/given") != netRaw {
		t.Error("the capability is lost")
	}
}

func TestCopyFromKeepsHoles(t *testing.T) {
	const size = 1 << 40
	guest, source, root := agenttest.Start(t), t.TempDir(), t.TempDir()
	file, err := os.Create(source + "/sparse")
	must(t, err)
	defer file.Close()
	_, err = file.WriteAt([]byte("data"), size/2-2)
	must(t, err)
	must(t, file.Truncate(size))
	must(t, CopyFrom(t.Context(), guest, source, root, copyOf(". /")))
	if stat := lstat(t, root, "sparse"); stat.Size != size || stat.Blocks > 1000 {
		t.Errorf("the copy has %d bytes in %d blocks", stat.Size, stat.Blocks)
	}
	digest := func(dir string) string {
		sum, err := DigestFrom(t.Context(), guest, dir, copyOf(". /"))
		must(t, err)
		return sum
	}
	if digest(source) != digest(root) {
		t.Error("the copy has another digest")
	}
	_, err = file.WriteAt([]byte("D"), size/2-2)
	must(t, err)
	if digest(source) == digest(root) {
		t.Error("the digest misses a change")
	}
}

func TestFilesLargerThanTheBuffers(t *testing.T) {
	guest := agenttest.Start(t)
	files := tree{"a=" + strings.Repeat("0123456", bufferSize/2), "b=b"}
	first, second := t.TempDir(), t.TempDir()
	must(t, upload(t, guest, files.create(t), first, copyOf(". /")))
	must(t, CopyFrom(t.Context(), guest, first, second, copyOf(". /")))
	if !slices.Equal(readTree(t, second), files) {
		t.Error("the content differs")
	}
}

func TestHereDocuments(t *testing.T) {
	root := t.TempDir()
	step := copyOf("--chown=1:2 of-the-stage /x/")
	step.From.Image.Name = "other"
	step.Documents = []dockerfile.Document{{Name: "a", Content: "one\n"}, {Name: "../b"}}
	must(t, upload(t, agenttest.Start(t), t.TempDir(), root, step))
	wantTree(t, root, tree{"x/ 1:2", "x/a=one\n 1:2", "x/b= 1:2"})
}

func TestMkdir(t *testing.T) {
	guest := agenttest.Start(t)
	before := slices.Concat(accounts, tree{"old/ 700", "link->/old", "file=f"})
	root := before.create(t)
	for _, mkdir := range []dockerfile.Mkdir{
		{Path: "/link/a/b", User: "app"}, {Path: "/old", User: "app"}, {Path: "/"}, {Path: "/c", User: "unknown"},
	} {
		must(t, Mkdir(t.Context(), guest, root, mkdir))
	}
	err := Mkdir(t.Context(), guest, root, dockerfile.Mkdir{Path: "/file/x"})
	wantError(t, err, api.CodeInvalidArgument, `"/file" in the stage is not a folder`)
	wantTree(t, root, slices.Concat(before, tree{"old/a/ 7:8", "old/a/b/ 7:8", "c/"}))
}
