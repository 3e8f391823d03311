package qemu

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

const (
	testPages = 80
	testRAM   = testPages * pageSize
	otherRAM  = "pc.bios"
)

// record is a page whose bytes all have one value, or a break between sections.
type record struct {
	block string
	page  int
	value byte
}

// encode writes a stream as QEMU does, with the additions of all its versions.
func encode(records []record) []byte {
	be := binary.BigEndian
	name := func(text string) []byte { return append([]byte{byte(len(text))}, text...) }
	end := slices.Concat(be.AppendUint64(nil, flagFlush), be.AppendUint64(nil, flagEnd), []byte("\x7e\x00\x00\x00\x02"))
	out := slices.Concat(
		[]byte("QEVM\x00\x00\x00\x03\x07\x00\x00\x00\x08virt-9.2"),
		[]byte("\x05"), name("configuration/target-page-bits"), []byte("\x00\x00\x00\x01\x00\x00\x00\x0c"),
		[]byte("\x01\x00\x00\x00\x02\x03ram\x00\x00\x00\x00\x00\x00\x00\x04"),
		be.AppendUint64(nil, 2*testRAM|flagBlockList),
		be.AppendUint64(name(mainRAM), testRAM),
		be.AppendUint64(name(otherRAM), testRAM),
		end, []byte("\x02\x00\x00\x00\x02"))
	last := ""
	for _, r := range records {
		if r.block == "" {
			out = slices.Concat(out, end, []byte("\x02\x00\x00\x00\x02"))
			continue
		}
		flags, content := uint64(flagPage), bytes.Repeat([]byte{r.value}, pageSize)
		if r.value == 0 {
			flags, content = flagZeroPage, []byte{0}
		}
		if r.block == last {
			flags |= flagSameBlock
		} else {
			content = append(name(r.block), content...)
		}
		out, last = append(be.AppendUint64(out, uint64(r.page)*pageSize|flags), content...), r.block
	}
	return slices.Concat(out, end, []byte("\x08\x00\x0b\x00\x00\x03\x00\x00\x00\x02"), end, []byte(devices))
}

const devices = "\x04 the devices, which are not parsed"

func splitBytes(stream []byte) (state, ram []byte, err error) {
	var rest bytes.Buffer
	ram = make([]byte, testRAM)
	put := func(offset int64, page []byte) error {
		copy(ram[offset:offset+pageSize], page)
		return nil
	}
	err = split(bytes.NewReader(stream), &rest, put, testRAM)
	return rest.Bytes(), ram, err
}

func TestSplitMovesExactlyTheMainRAM(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var records []record
		for range rapid.IntRange(0, 12).Draw(t, "runs") {
			block := rapid.SampledFrom([]string{mainRAM, mainRAM, otherRAM, ""}).Draw(t, "block")
			first := rapid.IntRange(0, testPages-1).Draw(t, "first")
			value := rapid.ByteRange(0, 3).Draw(t, "value")
			for page := range rapid.IntRange(1, testPages-first).Draw(t, "length") {
				records = append(records, record{block, first + page, value * byte(page+1)})
			}
		}
		state, ram, err := splitBytes(encode(records))
		if err != nil {
			t.Fatal(err)
		}
		want := make([]byte, testRAM)
		for _, r := range records {
			if r.block == mainRAM {
				copy(want[r.page*pageSize:], bytes.Repeat([]byte{r.value}, pageSize))
			}
		}
		if !bytes.Equal(ram, want) {
			t.Fatal("the image is not the last value of each page")
		}
		// The only difference allowed is a block's name where it need not be repeated.
		rest := encode(slices.DeleteFunc(records, func(r record) bool { return r.block == mainRAM }))
		if !slices.Equal(decode(state), decode(rest)) || !bytes.HasSuffix(state, []byte(devices)) {
			t.Fatal("the state is not the stream without the main RAM")
		}
	})
}

// decode reads the pages of a stream from encode, as QEMU would.
func decode(stream []byte) (records []record) {
	const endOfFirstSection = "\x7e\x00\x00\x00\x02\x02\x00\x00\x00\x02"
	_, body, _ := bytes.Cut(stream, []byte(endOfFirstSection))
	for block := ""; ; {
		word := binary.BigEndian.Uint64(body)
		body = body[8:]
		switch {
		case word == flagFlush:
			continue
		case word == flagEnd && bytes.HasPrefix(body, []byte(endOfFirstSection)):
			body = body[len(endOfFirstSection):]
			continue
		case word == flagEnd:
			return records
		case word&flagSameBlock == 0:
			block, body = string(body[1:1+body[0]]), body[1+body[0]:]
		}
		records = append(records, record{block, int(word / pageSize), body[0]})
		body = body[1:]
		if word&flagPage != 0 {
			body = body[pageSize-1:]
		}
	}
}

func TestSplitRefusesWhatItDoesNotKnow(t *testing.T) {
	good := encode([]record{{mainRAM, 1, 7}})
	for name, change := range map[string][2]string{
		"version":            {"QEVM\x00\x00\x00\x03", "QEVM\x00\x00\x00\x04"},
		"subsection":         {"target-page-bits", "target-page-size"},
		"page size":          {"\x00\x00\x00\x0c", "\x00\x00\x00\x0a"},
		"other section":      {"\x03ram\x00\x00\x00\x00\x00\x00\x00\x04", "\x03vfi\x00\x00\x00\x00\x00\x00\x00\x04"},
		"RAM version":        {"ram\x00\x00\x00\x00\x00\x00\x00\x04", "ram\x00\x00\x00\x00\x00\x00\x00\x05"},
		"no main RAM":        {"\x03ram\x00\x00\x00\x00\x00\x05", "\x03rom\x00\x00\x00\x00\x00\x05"},
		"compressed page":    {"\x10\x08\x03ram", "\x10\x40\x03ram"},
		"unknown block":      {"\x10\x08\x03ram", "\x10\x08\x03rom"},
		"page past the end":  {"\x00\x10\x08\x03ram", "\x05\x00\x08\x03ram"},
		"page with no block": {"\x10\x08\x03ram", "\x10\x28"},
		"command":            {"\x08\x00\x0b", "\x08\x00\x03"},
		"footer":             {"\x10\x7e", "\x10\x7f"},
	} {
		_, _, err := splitBytes(bytes.Replace(good, []byte(change[0]), []byte(change[1]), 1))
		if !errdefs.Is(err, api.CodeUnsupported) {
			t.Errorf("%s: %v", name, err)
		}
	}
	for length := 0; length < len(good)-len(devices); length += 7 {
		if _, _, err := splitBytes(good[:length]); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Fatalf("a stream cut to %d bytes: %v", length, err)
		}
	}
}

func putOnFullDisk(int64, []byte) error { return syscall.ENOSPC }

func TestSplitReportsAFullDisk(t *testing.T) {
	stream := bytes.NewReader(encode([]record{{mainRAM, 0, 1}}))
	if err := split(stream, io.Discard, putOnFullDisk, testRAM); !errdefs.Is(err, api.CodeNoSpace) {
		t.Errorf("got %v", err)
	}
}

// FuzzSplit checks that no stream writes outside the image, and that a state
// has no page of the main RAM left in it.
func FuzzSplit(f *testing.F) {
	f.Add(encode(nil))
	f.Add(encode([]record{{mainRAM, 3, 1}, {otherRAM, 0, 0}, {}, {otherRAM, 1, 0}, {mainRAM, 3, 0}}))
	f.Fuzz(func(t *testing.T, stream []byte) {
		state, _, err := splitBytes(stream)
		if err != nil {
			return
		}
		again, ram, err := splitBytes(state)
		if err != nil || !bytes.Equal(again, state) || !bytes.Equal(ram, make([]byte, testRAM)) {
			t.Errorf("splitting the state again changes it: %v", err)
		}
	})
}

func TestJoinPutsPagesBackIntoAState(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		state, _, err := splitBytes(encode([]record{{mainRAM, 1, 9}, {otherRAM, 2, 5}, {otherRAM, 3, 0}}))
		if err != nil {
			t.Fatal(err)
		}
		values := rapid.MapOf(rapid.IntRange(0, testPages-1), rapid.ByteRange(0, 2)).Draw(t, "pages")
		want := make([]byte, testRAM)
		patches := func(put pageFunc) error {
			for page, value := range values {
				content := bytes.Repeat([]byte{value}, pageSize)
				copy(want[page*pageSize:], content)
				if err := put(int64(page)*pageSize, content); err != nil {
					return err
				}
			}
			return nil
		}
		var stream bytes.Buffer
		if err := join(&stream, bytes.NewReader(state), patches, testRAM); err != nil {
			t.Fatal(err)
		}
		again, ram, err := splitBytes(stream.Bytes())
		if err != nil || !bytes.Equal(again, state) || !bytes.Equal(ram, want) {
			t.Fatalf("splitting it does not give the state and the pages: %v", err)
		}
	})
}

func TestJoinLeavesOutTheDevicesAfterABadPage(t *testing.T) {
	var stream bytes.Buffer
	patches := func(pageFunc) error { return syscall.EIO }
	err := join(&stream, bytes.NewReader(encode(nil)), patches, testRAM)
	if !errors.Is(err, syscall.EIO) || bytes.Contains(stream.Bytes(), []byte(devices)) {
		t.Errorf("QEMU would load this stream: %v", err)
	}
}
