package wire

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"reflect"
	"testing"

	"github.com/mirage/mirage/pkg/internal/filetree/copysource"
)

func FuzzReadEntry(f *testing.F) {
	var seed bytes.Buffer
	_ = WriteEntry(&seed, copysource.Entry{Path: "a", Xattrs: []copysource.Xattr{{Name: "user.a", Value: "b"}}})
	f.Add(seed.Bytes())
	f.Add(seed.Bytes()[:1])
	f.Fuzz(func(t *testing.T, stream []byte) {
		entry, err := ReadEntry(bufio.NewReader(bytes.NewReader(stream)))
		if errors.Is(err, io.EOF) && len(stream) > 0 {
			t.Fatal("a stream that was cut short counts as whole")
		}
		if err != nil {
			return
		}
		var written bytes.Buffer
		_ = WriteEntry(&written, entry)
		again, err := ReadEntry(bufio.NewReader(&written))
		if err != nil || !reflect.DeepEqual(again.Identity(), entry.Identity()) {
			t.Errorf("%+v came back as %+v, %v", entry, again, err)
		}
	})
}
