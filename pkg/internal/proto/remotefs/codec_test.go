package remotefs

import (
	"bytes"
	"encoding/binary"
	"errors"
	"reflect"
	"testing"
)

// fields lays out numbers of 64 bits without the code under test.
func fields(numbers ...uint64) string {
	var b []byte
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, n)
	}
	return string(b)
}

func framed(body string) string {
	return string(binary.LittleEndian.AppendUint32(nil, uint32(len(body)))) + body
}

func TestNumbersNeverChange(t *testing.T) {
	ops := []Op{
		Stat, List, Readlink, Open, Close, Read, Write, Sync, Mkdir, Symlink, Link, Rename, Unlink,
		Rmdir, SetMode, SetSize, SetTimes, Usage, CreateFile, CreateTemporary, Keep, Release,
		CloseUnkept, SetOwner, Allocate, SeekData, SeekHole, GetXattr, ListXattrs, SetXattr,
		RemoveXattr, SetLock, TestLock, DropLocks, AwaitChanges, CheckFolder, CheckAll, ListNames,
	}
	for i, op := range ops {
		if int(op) != i+1 {
			t.Errorf("operation %d has become %d", i+1, op)
		}
	}
	for first, flags := range map[uint32][]uint32{
		1: {
			ForReading, ForWriting, Create, Exclusive, Truncate, Append,
			MustExist, Exchange, KeepRemoved, DespiteMode, WholeFile, Unawaited,
		},
		1 << 16: {Roomy, ExactNames, HasChanges, Kept},
	} {
		for i, flag := range flags {
			if flag != first<<i {
				t.Errorf("flag %#x has become %#x", first<<i, flag)
			}
		}
	}
	for i, event := range []Events{
		Deleted, Created, Written, AttributesChanged, MayBeWritten, Closed, MovedAway, MovedHere,
	} {
		if event != 1<<i {
			t.Errorf("event %#x has become %#x", 1<<i, event)
		}
	}
}

func TestTheLayoutOfARequest(t *testing.T) {
	first := Request{
		Op: Write, ID: 2, Flags: 3, Mode: 4, Size: 5, Handle: 6, Offset: 7, Accessed: 8, Modified: 9,
		Path: "a/b", Data: []byte("data"),
	}
	tagged := first
	tagged.Tag = 10
	tagged.Inode = 11
	tagged.Nameless = true
	tagged.Length = 12
	tagged.Locker = 13
	tagged.Owner = Owner{UID: 14, GID: 15, IsSet: true}
	for body, request := range map[string]Request{
		fields(2<<32|7, 3, 4, 5, 6, 7, 8, 9, 3) + "a/bdata":                                     first,
		fields(2<<32|7, 10<<32|3, 4, 5, 6, 7, 8, 9, 11, 1, 12, 13, 14<<32|15, 1, 3) + "a/bdata": tagged,
	} {
		var stream bytes.Buffer
		conn := NewConn(&stream)
		err := errors.Join(conn.Ask(request), conn.Flush())
		if err != nil || stream.String() != framed(body) {
			t.Fatalf("%+v is sent as %q: %v", request, stream.String(), err)
		}
		if got, err := conn.NextRequest(); err != nil || !reflect.DeepEqual(got, request) {
			t.Errorf("%+v is read as %+v: %v", request, got, err)
		}
	}
}

func TestTheLayoutOfAReply(t *testing.T) {
	attr := Attr{Inode: 1, Size: 2, Blocks: 3, Accessed: 4, Modified: 5, Changed: 6, Mode: 7, Links: 8}
	attrBytes := fields(1, 2, 3, 4, 5, 6, 7, 8)
	first := Reply{Errno: 20, More: true, Handle: 21, Attr: attr}
	first.AddEntry(Entry{Name: "f", Attr: attr})

	attr.Owner = Owner{UID: 9, GID: 10, IsSet: true}
	attr.Tracked = true
	taggedBytes := attrBytes + fields(9<<32|10, 1, 1)
	tagged := Reply{Errno: 20, More: true, Handle: 21, Attr: attr, Tag: 22, Flags: 23, Offset: 24, Length: 25}
	head := fields(22<<32|20, 1, 21) + taggedBytes + fields(23, 24, 25)
	listing, report := tagged, tagged
	listing.AddEntry(Entry{Name: "f", Attr: attr})
	report.AddChange(Change{Path: "f", Attr: attr, Events: Written})

	for body, reply := range map[string]Reply{
		fields(20, 1, 21) + attrBytes + fields(1) + "f" + attrBytes: first,
		head + fields(1) + "f" + taggedBytes:                        listing,
		head + fields(1) + "f" + taggedBytes + fields(4):            report,
	} {
		var stream bytes.Buffer
		conn := NewConn(&stream)
		err := errors.Join(conn.Answer(reply), conn.Flush())
		if err != nil || stream.String() != framed(body) {
			t.Fatalf("%+v is sent as %q: %v", reply, stream.String(), err)
		}
		if got, err := conn.NextReply(); err != nil || !reflect.DeepEqual(got, reply) {
			t.Errorf("%+v is read as %+v: %v", reply, got, err)
		}
	}
}
