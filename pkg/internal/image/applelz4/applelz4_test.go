package applelz4

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
	"testing/iotest"
)

func decode(stream []byte) ([]byte, error) {
	return io.ReadAll(NewReader(bytes.NewReader(stream)))
}

// writer makes a stream by the rules of the LZ4 block format, and knows what it decodes to.
type writer struct {
	random          *rand.Rand
	stream, content []byte
}

func (w *writer) randomBytes(n int) []byte {
	data := make([]byte, n)
	for i := range data {
		data[i] = byte(w.random.Uint32())
	}
	return data
}

func (w *writer) header(tag string, sizes ...int) {
	w.stream = append(w.stream, tag...)
	for _, size := range sizes {
		w.stream = binary.LittleEndian.AppendUint32(w.stream, uint32(size))
	}
}

func (w *writer) plainBlock() {
	data := w.randomBytes(w.random.IntN(Window / 2))
	w.header(PlainTag, len(data))
	w.stream = append(w.stream, data...)
	w.content = append(w.content, data...)
}

// appendLongLength writes the part of a length that does not fit in four bits of a token.
func appendLongLength(block []byte, length int) []byte {
	if length < 15 {
		return block
	}
	length -= 15
	block = append(block, bytes.Repeat([]byte{255}, length/255)...)
	return append(block, byte(length%255))
}

// compressedBlock has matches that reach anywhere in the window, whatever block wrote that.
func (w *writer) compressedBlock() {
	const leastMatch, lastLiterals = 4, 12
	var block []byte
	start := len(w.content)
	for range w.random.IntN(40) {
		literals := w.randomBytes(1 + w.random.IntN(300))
		length := w.random.IntN(3000)
		block = append(block, byte(min(len(literals), 15)<<4|min(length, 15)))
		block = append(appendLongLength(block, len(literals)), literals...)
		w.content = append(w.content, literals...)

		distance := min(len(w.content), Window-1)
		if w.random.IntN(2) == 0 {
			distance = 1 + w.random.IntN(distance)
		}
		block = appendLongLength(binary.LittleEndian.AppendUint16(block, uint16(distance)), length)
		for range leastMatch + length {
			w.content = append(w.content, w.content[len(w.content)-distance])
		}
	}
	literals := w.randomBytes(lastLiterals)
	block = append(append(block, lastLiterals<<4), literals...)
	w.content = append(w.content, literals...)
	w.header(CompressedTag, len(w.content)-start, len(block))
	w.stream = append(w.stream, block...)
}

func randomStream(seed uint64, blocks int) (stream, content []byte) {
	w := writer{random: rand.New(rand.NewPCG(seed, 0))}
	for range blocks {
		if w.random.IntN(3) == 0 {
			w.plainBlock()
		} else {
			w.compressedBlock()
		}
	}
	w.header(EndTag)
	return w.stream, w.content
}

func TestBlocksMayReferToEarlierOnes(t *testing.T) {
	for seed := range uint64(50) {
		stream, want := randomStream(seed, int(seed%12))
		got, err := io.ReadAll(NewReader(iotest.HalfReader(bytes.NewReader(stream))))
		if err != nil || !bytes.Equal(got, want) {
			t.Fatalf("seed %d: got %d bytes and %v, want %d other bytes", seed, len(got), err, len(want))
		}
	}
}

func TestAStreamThatIsCutAnywhereFails(t *testing.T) {
	stream := []byte("bv4-\x03\x00\x00\x00abc" + "bv41\x02\x00\x00\x00\x03\x00\x00\x00\x20de" + "bv4$")
	if got, err := decode(stream); string(got) != "abcde" || err != nil {
		t.Fatalf("the whole stream gave %q, %v", got, err)
	}
	for length := range len(stream) {
		if _, err := decode(stream[:length]); !errors.Is(err, io.ErrUnexpectedEOF) {
			t.Errorf("%d bytes gave %v", length, err)
		}
	}
}

func TestMalformedStreams(t *testing.T) {
	for stream, want := range map[string]string{
		"\x04\x22\x4d\x18":                                      "does not begin a block",
		"bv4-\xff\xff\xff\xff":                                  "may have",
		"bv41\xff\xff\xff\x7f\x01\x00\x00\x00":                  "may have",
		"bv41\x01\x00\x00\x00\xff\xff\xff\x7f":                  "may have",
		"bv41\x03\x00\x00\x00\x03\x00\x00\x00\x20de":            "does not decode to the 3 bytes",
		"bv41\x01\x00\x00\x00\x03\x00\x00\x00\x20de":            "does not decode to the 1 bytes",
		"bv41\x05\x00\x00\x00\x05\x00\x00\x00\x10a\x09\x00\x00": "does not decode", // a match before the start
	} {
		if _, err := decode([]byte(stream)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave %v, want %q", stream, err, want)
		}
	}
}

func FuzzReader(f *testing.F) {
	f.Add([]byte("bv4-\x03\x00\x00\x00abc" + "bv41\x06\x00\x00\x00\x06\x00\x00\x00\x00\x03\x00\x20de" + "bv4$"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		reader := NewReader(bytes.NewReader(stream))
		_, err := io.Copy(io.Discard, reader)
		if err == nil && !bytes.Contains(stream, []byte(EndTag)) {
			t.Error("a stream with no end was taken")
		}
		if len(reader.encoded) > MaxBlock || len(reader.decoded) > Window+MaxBlock {
			t.Errorf("the buffers have %d and %d bytes", len(reader.encoded), len(reader.decoded))
		}
	})
}
