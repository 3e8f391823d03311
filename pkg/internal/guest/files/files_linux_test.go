package files_test

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/sys/unix"

	"github.com/mirage/mirage/pkg/internal/guest/files"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

// denyGroup7 is the ACL user::rw-,group::r--,group:7:---,mask::r--,other::r--.
const denyGroup7 = "\x02\x00\x00\x00" +
	"\x01\x00\x06\x00\xff\xff\xff\xff" + "\x04\x00\x04\x00\xff\xff\xff\xff" + "\x08\x00\x00\x00\x07\x00\x00\x00" +
	"\x10\x00\x04\x00\xff\xff\xff\xff" + "\x20\x00\x04\x00\xff\xff\xff\xff"

func attribute(path, name string) string {
	value := make([]byte, 1024)
	n, err := unix.Getxattr(path, name, value)
	if err != nil {
		return err.Error()
	}
	return string(value[:n])
}

func TestAChangeKeepsLinksAndAttributes(t *testing.T) {
	attributes := map[string]string{"user.note": "mine", "user.empty": "", "system.posix_acl_access": denyGroup7}
	for _, names := range [][]string{{"f"}, {"f", "second"}} {
		user := userWith(t, "f", "one")
		for name, value := range attributes {
			must(t, unix.Setxattr(user.Dir+"/f", name, []byte(value), 0))
		}
		for _, name := range names[1:] {
			must(t, os.Link(user.Dir+"/f", user.Dir+"/"+name))
		}
		check := func(want string) {
			t.Helper()
			for _, name := range names {
				if got := content(user, name); got != want {
					t.Errorf("%s of %v holds %q, want %q", name, names, got, want)
				}
			}
			for name, value := range attributes {
				if got := attribute(user.Dir+"/f", name); got != value {
					t.Errorf("%v: %s is %q", names, name, got)
				}
			}
		}

		_, err := user.Edit(wire.EditFile{Path: "f", Old: "one", New: "a longer one"})
		must(t, err)
		check("a longer one")
		_, err = user.Write(wire.WriteFile{Path: "f"}, strings.NewReader("short"))
		must(t, err)
		check("short")
		broken := io.MultiReader(strings.NewReader("cut off"), iotest.ErrReader(errors.New("cut")))
		_, _ = user.Write(wire.WriteFile{Path: "f"}, broken)
		check("short")
		private := wire.WriteFile{Path: "f", Mode: new(fs.FileMode(0o600))}
		if info, err := user.Write(private, strings.NewReader("")); info.Mode != 0o600 {
			t.Errorf("%v: got the mode %v, %v", names, info.Mode, err)
		}
	}
}

func TestAChangeDoesNotAddTheACLOfTheFolder(t *testing.T) {
	user := userWith(t, "f", "one")
	must(t, unix.Setxattr(user.Dir, "system.posix_acl_default", []byte(denyGroup7), 0))
	_, err := user.Edit(wire.EditFile{Path: "f", Old: "one", New: "two"})
	must(t, err)
	if got := attribute(user.Dir+"/f", "system.posix_acl_access"); got != unix.ENODATA.Error() {
		t.Errorf("got %q", got)
	}
}

func TestFilesWhoseSizeLies(t *testing.T) {
	var user files.User
	for _, path := range []string{"/proc/version", "/proc/sys/kernel/pid_max", "/sys/devices/system/cpu/online"} {
		data, err := os.ReadFile(path)
		must(t, err)
		for offset, want := range map[int64][]byte{0: data, 1: data[1:], -2: data[len(data)-2:], -9999: data} {
			got, err := user.Read(t.Context(), wire.ReadFile{Path: path, Offset: offset, Limit: 9999})
			if err != nil || !slices.Equal(got.Data, want) || got.Size != int64(len(data)) || got.More {
				t.Errorf("%s from %d: got %+v, %v", path, offset, got, err)
			}
		}
		found := search(t, user, wire.Search{Path: path, Pattern: "[0-9]"})
		if len(found.Matches) != 1 || found.Matches[0].Text+"\n" != string(data) {
			t.Errorf("%s: found %+v", path, found)
		}
	}
	ownName := wire.Search{Path: "/proc/self/cmdline", Pattern: filepath.Base(os.Args[0])}
	if found := search(t, user, ownName); len(found.Matches) != 1 {
		t.Errorf("the command line: found %+v", found)
	}
}

// A process's memory cannot be read from its start, even by root.
func TestSearchNamesAnUnreadableFile(t *testing.T) {
	var user files.User
	found := search(t, user, wire.Search{Path: "/proc/self", Glob: "/mem", Pattern: "x"})
	isMem := func(skip wire.Skip) bool {
		return skip.Reason == "unreadable: input/output error" && slices.Equal(skip.Paths, []string{"mem"})
	}
	if !slices.ContainsFunc(found.Skips, isMem) {
		t.Errorf("got %+v", found)
	}
	inMemory := wire.Search{Path: "/proc/self/mem", Pattern: "x", Page: largePage}
	if _, err := user.Search(t.Context(), inMemory); err == nil {
		t.Error("a named file that cannot be read gave no error")
	}
}
