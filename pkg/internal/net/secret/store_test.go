package secret

import (
	"bytes"
	"os"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

func TestSetKeepsTheOldValueOnBadInput(t *testing.T) {
	store := NewStore(store.Home{Dir: t.TempDir()})
	fromNotepad := textfile.UTF16LE.Encode([]byte("good value \r\n"))
	if _, err := store.Set("TOKEN", []string{"API.test"}, fromNotepad, nil); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct{ name, host, value string }{
		{"TOKEN", "api.test", " \n"},
		{"TOKEN", "api.test", "two\nlines"},
		{"TOKEN", "api.test", strings.Repeat("x", MaxValueSize+1)},
		{"TOKEN", "203.0.113.1", "value"},
		{"TOKEN", "https://api.test", "value"},
		{"token", "api.test", "value"},
		{"../TOKEN", "api.test", "value"},
		{"TOKEN=hunter2", "api.test", "value"},
	} {
		_, err := store.Set(c.name, []string{c.host}, []byte(c.value), nil)
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%.40v: %v", c, err)
		}
	}
	if got, err := store.load("TOKEN"); string(got.Value) != "good value" || got.Hosts[0] != "api.test" {
		t.Errorf("stored %q for %v, %v", got.Value, got.Hosts, err)
	}
	if info, _ := os.Stat(store.path("TOKEN")); info.Mode().Perm() != 0o600 {
		t.Errorf("the file has mode %v", info.Mode())
	}
}

func TestADamagedSecretHidesNoOtherAndCanBeRemoved(t *testing.T) {
	store := NewStore(store.Home{Dir: t.TempDir()})
	_, _ = store.Set("GOOD", []string{"api.test"}, []byte("value"), nil)
	_ = os.WriteFile(store.path("BAD"), []byte("{"), 0o600)
	if all, err := store.List(); len(all) != 1 || err != nil {
		t.Errorf("listed %v, %v", all, err)
	}
	if err := store.Remove("BAD"); err != nil {
		t.Error(err)
	}
	if err := store.Remove("GOOT"); !errdefs.Is(err, api.CodeNotFound) ||
		!strings.Contains(errdefs.From(err).Hint, "GOOD") {
		t.Errorf("a mistyped name: %v", err)
	}
}

func TestAnAuthorityDependsOnItsHomeAndID(t *testing.T) {
	trust := func(home, id string) []byte {
		injector := NewInjector(NewStore(store.Home{Dir: home}), id, nil)
		if err := injector.SetSecrets(t.Context(), []string{"TOKEN"}); err != nil {
			t.Fatal(err)
		}
		_, certificate := injector.ForGuest()
		return certificate
	}
	home := t.TempDir()
	first := trust(home, "a")
	if !bytes.Equal(first, trust(home, "a")) ||
		bytes.Equal(first, trust(home, "b")) || bytes.Equal(first, trust(t.TempDir(), "a")) {
		t.Error("want one authority for each home and id")
	}
}
