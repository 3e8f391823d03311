package archive

import (
	"bytes"
	"encoding/binary"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// sleeper starts a program that lasts as long as the test, and returns its folder in /proc.
func sleeper(t *testing.T, program string, env ...string) string {
	cmd := exec.CommandContext(t.Context(), program, "600")
	cmd.Env = env
	check(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return "/proc/" + strconv.Itoa(cmd.Process.Pid)
}

func TestFilesWhoseSizeIsUntrue(t *testing.T) {
	var large []string
	for i := range 6 {
		large = append(large, "V"+strconv.Itoa(i)+"="+strings.Repeat("x", 100_000))
	}
	top := scratch(t)
	environ := sleeper(t, "sleep", large...) + "/environ"
	for _, path := range []string{"/proc/version", "/sys/devices/system/cpu/online", environ} {
		var stream bytes.Buffer
		// A program that is just starting has no environment yet.
		for read(t, path) == "" {
			time.Sleep(time.Millisecond)
		}
		report, err := Pack(&stream, Source{Path: path})
		check(t, err)
		unpack(t, stream.Bytes(), Target{Path: top + "/copy"})
		got, want := read(t, top+"/copy"), read(t, path)
		if got != want || report.Bytes != int64(len(want)) || report.Changed != nil {
			t.Errorf("%s: got %d bytes of %d, and the report %+v", path, len(got), len(want), report)
		}
	}
}

func TestKernelFilesThatCannotBeReadAreNamed(t *testing.T) {
	source := Source{Path: sleeper(t, "sleep")}
	source.Exclude = []string{"*", "!/mem", "!/status"}
	report, err := Pack(io.Discard, source)
	if err != nil || report.Files != 1 || len(report.Skipped) != 1 || report.Skipped[0].Path != "mem" {
		t.Errorf("got %+v, %v", report, err)
	}
	if _, err := Pack(io.Discard, Source{Path: source.Path + "/mem"}); err == nil {
		t.Error("a file that was asked for by name was passed over")
	}
}

// denyingACL is user::rw-, group::r--, group:OWN:---, mask::r--, other::---.
func denyingACL() []byte {
	const noID = 1<<32 - 1
	acl := binary.LittleEndian.AppendUint32(nil, 2)
	// Each entry is a tag, its permissions and an id.
	entries := [][3]uint32{{1, 6, noID}, {4, 4, noID}, {8, 0, uint32(os.Getgid())}, {16, 4, noID}, {32, 0, noID}}
	for _, entry := range entries {
		acl = binary.LittleEndian.AppendUint32(acl, entry[0]|entry[1]<<16)
		acl = binary.LittleEndian.AppendUint32(acl, entry[2])
	}
	return acl
}

func TestAReplacedFileKeepsItsAttributes(t *testing.T) {
	from, to := scratch(t, "single", "linked", "plain"), scratch(t, "single", "linked", "plain")
	check(t, os.Link(to+"/linked", to+"/other"))
	kept := map[string][]byte{aclAttribute: denyingACL(), "user.note": []byte("kept")}
	for _, name := range []string{"/single", "/linked"} {
		check(t, os.WriteFile(from+name, []byte("new"), 0o644))
		for attribute, value := range kept {
			check(t, unix.Setxattr(to+name, attribute, value, 0))
		}
	}
	check(t, unix.Setxattr(to+"/single", "user.mirage.made", []byte("1"), 0))
	check(t, unix.Setxattr(to, "system.posix_acl_default", denyingACL(), 0))
	unpack(t, pack(t, Source{Path: from}), Target{Path: to, KeepsHardLinks: true})

	get := func(name, attribute string) []byte {
		value := make([]byte, 100)
		size, _ := unix.Getxattr(to+name, attribute, value)
		return value[:max(size, 0)]
	}
	for _, name := range []string{"/single", "/linked", "/other"} {
		for attribute, want := range kept {
			if got := get(name, attribute); !bytes.Equal(got, want) || read(t, to+name) != "new" {
				t.Errorf("%s holds %q, and its %s is %q", name, read(t, to+name), attribute, got)
			}
		}
	}
	if mark, acl := get("/single", "user.mirage.made"), get("/plain", aclAttribute); len(mark)+len(acl) > 0 {
		t.Errorf("a replaced file has the old one's mark %q, or its folder's ACL %q", mark, acl)
	}
}

func TestARunningProgramWithOtherNamesIsReplaced(t *testing.T) {
	program, err := exec.LookPath("sleep")
	check(t, err)
	from, to := scratch(t, "sleep"), scratch(t)
	check(t, os.WriteFile(to+"/sleep", []byte(read(t, program)), 0o755))
	check(t, os.Link(to+"/sleep", to+"/other"))
	sleeper(t, to+"/sleep")
	report := unpack(t, pack(t, Source{Path: from}), Target{Path: to, KeepsHardLinks: true})
	if read(t, to+"/sleep") != "sleep" || read(t, to+"/other") != read(t, program) {
		t.Error("the copy did not land under that name alone")
	}
	if !slices.Equal(report.Skipped, []Skip{{"sleep", skipOtherLinks}}) {
		t.Errorf("the report has %v", report.Skipped)
	}
}
