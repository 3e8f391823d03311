package account

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func TestAPasswordIsPrivate(t *testing.T) {
	path := filepath.Join(t.TempDir(), "password")
	if err := New(path); err != nil {
		t.Fatal(err)
	}
	admin, err := Read(path)
	if info, _ := os.Stat(path); err != nil || len(admin.Password) != 20 || info.Mode() != 0o600 {
		t.Errorf("read %q, %v from a file of mode %s", admin.Password, err, info.Mode())
	}
}

func TestAnEditedPassword(t *testing.T) {
	path := filepath.Join(t.TempDir(), "password")
	for text, want := range map[string]string{
		"\ufeffnew one \r\n": "new one",
		"\xff\xfep\x00w\x00": "pw",
		"":                   "",
		"two\nlines":         "",
	} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if admin, err := Read(path); admin.Password != want || errdefs.Is(err, api.CodeCorrupt) != (want == "") {
			t.Errorf("%q read as %q, %v", text, admin.Password, err)
		}
	}
}
