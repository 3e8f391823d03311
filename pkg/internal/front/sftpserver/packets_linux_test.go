package sftpserver_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"golang.org/x/crypto/ssh"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/front/sftpserver"
	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/tests/rig"
)

// This file has what no ordinary client sends, and what no ordinary guest answers.

const (
	typeInit    = 1
	typeOpen    = 3
	typeRead    = 5
	typeWrite   = 6
	typeFstat   = 8
	typeOpendir = 11
	typeReaddir = 12
	typeMkdir   = 14
	typeStatus  = 101
	typeAttrs   = 105
)

// packet encodes a struct whose first field is the packet's type.
func packet[Fields any](fields Fields) []byte {
	return ssh.Marshal(struct{ Body []byte }{ssh.Marshal(fields)})
}

type initPacket struct {
	Type    byte
	Version uint32
}

type namePacket struct {
	Type byte
	ID   uint32
	Name string
}

// numbersPacket is an open with flags and no attributes, or a mkdir with a mode.
type numbersPacket struct {
	Type          byte
	ID            uint32
	Name          string
	First, Second uint32
}

type writePacket struct {
	Type   byte
	ID     uint32
	Handle string
	Offset uint64
	Data   string
}

type readPacket struct {
	Type   byte
	ID     uint32
	Handle string
	Offset uint64
	Count  uint32
}

func nextReply(t *testing.T, from io.Reader) []byte {
	t.Helper()
	var length uint32
	rig.Must(t, binary.Read(from, binary.BigEndian, &length))
	reply := make([]byte, length)
	_, err := io.ReadFull(from, reply)
	rig.Must(t, err)
	return reply
}

func begin(t *testing.T, conn io.ReadWriter) {
	t.Helper()
	_, err := conn.Write(packet(initPacket{typeInit, 3}))
	rig.Must(t, err)
	rig.Contains(t, string(nextReply(t, conn)), "fsync@openssh.com")
}

// play sends all packets at once and ends the input. It returns the replies and Serve's result.
func play(t *testing.T, caller op.Caller, packets ...[]byte) (*bytes.Buffer, error) {
	var replies bytes.Buffer
	input := bytes.NewReader(bytes.Join(packets, nil))
	err := sftpserver.Serve(t.Context(), caller, "dev", "", struct {
		io.ReadCloser
		io.Writer
	}{io.NopCloser(input), &replies})
	return &replies, err
}

func TestRequestsKeepTheirOrderAndAllAreAnswered(t *testing.T) {
	w := newWorld(t)
	const writeAppendCreate, hasMode, firstHandle = 0x0e, 4, "1"
	packets := [][]byte{
		packet(numbersPacket{typeMkdir, 0, "private", hasMode, 0o700}),
		packet(numbersPacket{typeOpen, 1, "log", writeAppendCreate, 0}),
	}
	var lines strings.Builder
	for i := range 100 {
		line := fmt.Sprintln(i)
		lines.WriteString(line)
		packets = append(packets, packet(writePacket{typeWrite, uint32(len(packets)), firstHandle, 0, line}))
	}
	packets = append(packets, packet(namePacket{typeFstat, uint32(len(packets)), firstHandle}))
	packets = append(packets, packet(readPacket{typeRead, uint32(len(packets)), firstHandle, 0, 100}))
	output, err := play(t, w.person, packets...)
	rig.Must(t, err)

	var replies [][]byte
	for id := range packets {
		replies = append(replies, nextReply(t, output))
		rig.Equal(t, "the id", binary.BigEndian.Uint32(replies[id][1:]), uint32(id))
	}
	stat := replies[len(replies)-2]
	rig.Equal(t, "the stat's type", stat[0], typeAttrs)
	rig.Equal(t, "the size after the writes", binary.BigEndian.Uint64(stat[9:]), uint64(lines.Len()))
	read := replies[len(replies)-1]
	rig.Equal(t, "the read's type", read[0], typeStatus)
	rig.Contains(t, string(read), "not open for that")
	rig.Equal(t, "the file", w.sh("cat log")+"\n", lines.String())
	rig.Equal(t, "the folder's mode", w.sh("stat -c %a private"), "700")
}

// OpenSSH formats a listing by itself, but many clients show the server's lines.
func TestAListingsLinesHaveTheGuestsNames(t *testing.T) {
	w := newWorld(t)
	w.sh("echo text >one; chmod 640 one; ln one two")
	output, err := play(t, w.person, packet(namePacket{typeOpendir, 0, "."}), packet(namePacket{typeReaddir, 1, "1"}))
	rig.Must(t, err)
	rig.Contains(t, strings.Join(strings.Fields(output.String()), " "), "-rw-r----- 2 chief crew 5 ")
}

// readSize is how many bytes a played guest returns for any read.
const readSize = 10

// guestThat plays file_session, with a guest that gives the replies of answer.
func guestThat(answer func(context.Context, wire.FileRequest) wire.FileReply) op.Caller {
	return op.CallerFunc(func(ctx context.Context, req op.Request) (op.Result, error) {
		conn := wire.NewConn(struct {
			io.Reader
			io.Writer
		}{req.Streams.Stdin, req.Streams.Stdout})
		for {
			var request wire.FileRequest
			if conn.Receive(&request) != nil {
				return op.NewResult(struct{}{})
			}
			var err error
			switch request.Op {
			case wire.FileReadAt:
				err = conn.WriteFrame(wire.KindData, make([]byte, readSize))
			case wire.FileWriteAt:
				_, _, _ = conn.ReadFrame()
				fallthrough
			default:
				err = conn.Send(new(answer(ctx, request)))
			}
			if err != nil {
				return op.Result{}, err
			}
		}
	})
}

// guestWith gives one reply to the requests of one kind, and lets all others succeed.
func guestWith(kind wire.FileOp, reply wire.FileReply) op.Caller {
	return guestThat(func(_ context.Context, request wire.FileRequest) wire.FileReply {
		if request.Op == kind {
			return reply
		}
		return wire.FileReply{
			Handle: 1,
			Users:  make([]string, len(request.UIDs)),
			Groups: make([]string, len(request.GIDs)),
		}
	})
}

func TestAnImpossibleReplyEndsTheSession(t *testing.T) {
	listing := func(names ...string) op.Caller {
		var reply wire.FileReply
		for _, name := range names {
			reply.Entries = append(reply.Entries, wire.FileEntry{Name: name})
		}
		return guestWith(wire.FileReadDir, reply)
	}
	for name, guest := range map[string]op.Caller{
		"a name with a slash": listing("../.profile"),
		"the parent":          listing(".."),
		"a long name":         listing(strings.Repeat("n", 2000)),
		"too many names":      listing(strings.Fields(strings.Repeat("n ", 5000))...),
		"a long path":         guestWith(wire.FileRealpath, wire.FileReply{Path: strings.Repeat("/n", 5000)}),
	} {
		t.Run(name, func(t *testing.T) {
			client, end := connect(t, guest)
			_, _ = client.ReadDir(".")
			_, _ = client.Getwd()
			rig.Equal(t, "the error", errdefs.From(end()).Code, api.CodeCorrupt)
		})
	}
}

func TestTooMuchDataEndsTheSession(t *testing.T) {
	client, end := connect(t, guestWith(0, wire.FileReply{}))
	file, err := client.Open("file")
	rig.Must(t, err)
	_, err = file.Read(make([]byte, readSize))
	rig.Must(t, err)
	_, _ = file.Read(make([]byte, readSize-1))
	rig.Equal(t, "the error", errdefs.From(end()).Code, api.CodeCorrupt)
}

func TestAGuestsMessageIsEscapedAndCut(t *testing.T) {
	failure := &wire.FileFailure{Message: "\x1b[2J" + strings.Repeat("m", 1<<20)}
	client, end := connect(t, guestWith(wire.FileMkdir, wire.FileReply{Failure: failure}))
	message := client.Mkdir("new").Error()
	rig.Contains(t, message, "[2Jmmm")
	rig.Equal(t, "it is short", len(message) < 5000, true)
	rig.Equal(t, "it has an escape", strings.Contains(message, "\x1b"), false)
	rig.Must(t, end())
}

func TestTheContextEndsASessionWithASilentGuest(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	conn, result := serve(ctx, guestThat(func(ctx context.Context, request wire.FileRequest) wire.FileReply {
		if request.Op == wire.FileMkdir {
			cancel()
			<-ctx.Done()
		}
		return wire.FileReply{}
	}), "")
	begin(t, conn)
	_, err := conn.Write(packet(numbersPacket{typeMkdir, 1, "new", 0, 0}))
	rig.Must(t, err)
	rig.Equal(t, "it was cancelled", errors.Is(result(), context.Canceled), true)
}

func TestAMalformedPacketEndsTheSession(t *testing.T) {
	for _, input := range []string{"GET / HTTP/1.1\r\n", "\x00\x00\x00\x00", string(packet(namePacket{99, 1, "name"}))} {
		_, err := play(t, guestWith(0, wire.FileReply{}), []byte(input))
		rig.Contains(t, fmt.Sprint(err), "not SFTP")
	}
}

// FuzzRequests checks that any input ends, with whole replies.
func FuzzRequests(f *testing.F) {
	open := packet(numbersPacket{typeOpen, 1, "file", 3, 0})
	f.Add(open, packet(writePacket{typeWrite, 2, "1", 0, "data"}))
	f.Add(open, packet(readPacket{typeRead, 2, "1", 1 << 63, 1 << 31}))
	f.Add(packet(initPacket{typeInit, 3}), packet(numbersPacket{typeMkdir, 1, "new", 7, 0}))
	f.Add(open, packet(namePacket{200, 2, "users-groups-by-id@openssh.com"}))
	f.Add(open, packet(namePacket{200, 2, "unknown@example.com"}))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		replies, _ := play(t, guestWith(0, wire.FileReply{}), first, second)
		for replies.Len() > 0 {
			rig.Equal(t, "a reply has a type and an id", len(nextReply(t, replies)) >= 5, true)
		}
	})
}
