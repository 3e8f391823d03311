package wire

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/filetree/archive"
	"github.com/mirage/mirage/pkg/internal/filetree/copysource"
	"github.com/mirage/mirage/pkg/internal/filetree/treediff"
)

var update = flag.Bool("update", false, "rewrite the golden file")

// messages holds one of each message.
func messages() []any {
	return []any{
		&opening{}, &failure{}, &Setup{}, &Info{}, &Dial{}, &Attach{}, &ExecControl{}, &ExecEvent{},
		&GitQuery{}, &GitState{}, &GitInstall{}, &GitInstalled{}, &GitObjects{},
		&EditSeveral{}, &EditedSeveral{}, &MoveFile{}, &Watch{}, &Changes{},
		&ReadFile{}, &FileContent{}, &WriteFile{}, &FileInfo{}, &EditFile{}, &Edited{}, &ListFiles{}, &Listing{},
		&Search{}, &Found{}, &DeleteFile{}, &Deleted{}, &Pack{}, &archive.Report{}, &Unpack{}, &Unpacked{}, &Mount{},
		&EnterDisk{}, &DiffDisks{}, &DiffedDisks{}, &treediff.Change{},
		&FillWorkspace{}, &WorkspaceFilled{}, &ScanWorkspace{}, &ReadWorkspace{}, &EditWorkspace{},
		&BootID{}, &Scrub{}, &Scrubbed{}, &HoldMounts{}, &LocalDir{}, &ArrangeMounts{},
		&MountVolume{},
		&StageCopy{}, &StageDigest{}, &StageMkdir{}, &copysource.Entry{},
		&Generation{}, &Usage{},
		&MountStage{}, &FreezeStage{}, &RunStep{},
	}
}

// fill gives every field a value that depends only on its name, so that a field
// which moves, or changes its type, changes the bytes.
func fill(v reflect.Value, name string) {
	number := 0
	for _, letter := range name {
		number += int(letter)
	}
	switch target := v.Addr().Interface().(type) {
	case *time.Time:
		*target = time.Unix(1700000000, 5).UTC()
		return
	case *netip.Addr:
		*target = netip.AddrFrom4([4]byte{10, 0, 2, byte(number)})
		return
	case *netip.Prefix:
		*target = netip.MustParsePrefix("10.0.2.15/24")
		return
	}
	kind := v.Kind()
	switch {
	case kind == reflect.Bool:
		v.SetBool(number%2 == 0)
	case v.CanInt():
		v.SetInt(int64(number))
	case v.CanUint():
		v.SetUint(uint64(number))
	case kind == reflect.String:
		v.SetString(name)
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		fill(v.Elem(), name)
	case kind == reflect.Slice:
		v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		fill(v.Index(0), name)
	case kind == reflect.Struct:
		for field, value := range v.Fields() {
			fill(value, field.Name)
		}
	}
}

// A snapshot keeps its agent, so these bytes may only ever gain fields at the end
// of a struct.
func TestGolden(t *testing.T) {
	var got strings.Builder
	for _, message := range messages() {
		value := reflect.ValueOf(message).Elem()
		fill(value, "")
		fmt.Fprintf(&got, "%s %q\n", value.Type().Name(), Marshal(message))
		decoded := reflect.New(value.Type()).Interface()
		if err := Unmarshal(Marshal(message), decoded); err != nil || !reflect.DeepEqual(decoded, message) {
			t.Errorf("%+v came back as %+v, %v", message, decoded, err)
		}
	}
	var stream bytes.Buffer
	conn := NewConn(&stream)
	greeted := Greeting{Verb: UseSerial, Token: "TOKEN"}.Send(&stream)
	began := CallDial.Begin(conn, Dial{Port: 80})
	_, wrote := conn.Write([]byte("out"))
	err := errors.Join(greeted, began, wrote, conn.WriteFrame(KindStderr, []byte("err")),
		conn.CloseWrite(), conn.Send(&None{}),
		conn.Fail(errdefs.New(api.CodeDenied, "no").WithHint("Ask.")))
	if err != nil {
		t.Fatal(err)
	}
	fmt.Fprintf(&got, "stream %q\n", &stream)

	const path = "testdata/version1.golden"
	if *update {
		if err := os.WriteFile(path, []byte(got.String()), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(path)
	if err != nil || got.String() != string(want) {
		t.Fatalf("the encoding changed (%v); if fields were only appended, run with -update\n"+
			"got:\n%s\nwant:\n%s", err, &got, want)
	}
}
