package secret

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/net/http/httpguts"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func TestAPlaceholderHasTheChosenFormAndIsReplaced(t *testing.T) {
	store := NewStore(store.Home{Dir: t.TempDir()})
	injector := NewInjector(store, "vm", nil)
	if err := injector.SetSecrets(t.Context(), []string{"TOKEN"}); err != nil {
		t.Fatal(err)
	}
	set := func(value string, form *string) (held string) {
		t.Helper()
		if _, err := store.Set("TOKEN", []string{"api.test"}, []byte(value), form); err != nil {
			t.Fatal(err)
		}
		env, _ := injector.ForGuest()
		return strings.TrimPrefix(env[0], "TOKEN=")
	}

	held := set("first value", new("sbp_{hex:40}:{digits:6}"))
	if !regexp.MustCompile(`^sbp_[a-f0-9]{40}:[0-9]{6}$`).MatchString(held) {
		t.Errorf("the guest holds %s", held)
	}
	if again := set("second value", nil); again != held {
		t.Errorf("a new value changed the placeholder to %s", again)
	}
	// A program that started before the form was chosen holds the default placeholder.
	swap := newSwap(injector.bound("api.test", 443))
	header := http.Header{"New": {held}, "Old": {Placeholder("TOKEN")}}
	swap.inject(header)
	if header.Get("New") != "second value" || header.Get("Old") != "second value" || swap.hide("second value") != held {
		t.Errorf("the server gets %v, and the guest %s", header, swap.hide("second value"))
	}
	if got := set("third value", new("")); got != Placeholder("TOKEN") {
		t.Errorf("without a form the guest holds %s", got)
	}
}

func TestTwoSecretsOfOneFormDiffer(t *testing.T) {
	const form = "{digits:16}"
	if a, b := (Info{Name: "A", Form: form}), (Info{Name: "B", Form: form}); a.Placeholder() == b.Placeholder() {
		t.Errorf("both are %s", a.Placeholder())
	}
}

func TestABadFormIsRefusedAndNotRepeated(t *testing.T) {
	store := NewStore(store.Home{Dir: t.TempDir()})
	for _, form := range []string{
		"hunter2", "hunter2{hex:15}", "hunter2 {hex:40}", "hunter2{hex:40}\n", "hunter2{hex:2000}",
		"hunter2{base64:40}", "hunter2{hex:40", "the-hunter2-value{hex:16}",
	} {
		_, err := store.Set("TOKEN", []string{"api.test"}, []byte("the-hunter2-value"), &form)
		if !errdefs.Is(err, api.CodeInvalidArgument) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", form, err)
		}
	}
}

func TestASecretStoredWithoutAFormKeepsItsPlaceholder(t *testing.T) {
	store := Store{t.TempDir()}
	const stored = `{"format":1,"name":"TOKEN","hosts":["api.test"],` +
		`"updated":"2026-01-01T00:00:00Z","value":"dmFsdWU="}`
	if err := os.WriteFile(store.path("TOKEN"), []byte(stored), 0o600); err != nil {
		t.Fatal(err)
	}
	secret, err := store.load("TOKEN")
	const want = "mirage-secret-f98103e9217f099208569d29"
	if err != nil || string(secret.Value) != "value" || secret.Placeholder() != want {
		t.Errorf("got %+v with %s, %v", secret, secret.Placeholder(), err)
	}
}

func FuzzForm(f *testing.F) {
	f.Add("sbp_{hex:40}")
	f.Add("{hex:{digits:16}8}")
	f.Fuzz(func(t *testing.T, form string) {
		held := Info{Name: "TOKEN", Form: form}.Placeholder()
		fits := len(held) >= minGenerated && len(held) <= maxPlaceholderSize
		if !fits || !httpguts.ValidHeaderFieldValue(held) || strings.ContainsAny(held, "{} ") {
			t.Errorf("%q gives %q", form, held)
		}
	})
}
