package config

import (
	"fmt"
	"reflect"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/state/store"
)

func TestAVariableComesBeforeItsSetting(t *testing.T) {
	for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"} {
		t.Setenv(name, "")
		t.Setenv(strings.ToLower(name), "")
	}
	settings := Proxy{HTTP: "a.test", HTTPS: "b.test", NoProxy: []string{"c.test"}}
	want := func(got, want Proxy) {
		t.Helper()
		if !reflect.DeepEqual(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	want(settings.ForGuests(), settings)

	t.Setenv("https_proxy", "x.test")
	t.Setenv("ALL_PROXY", "all.test")
	t.Setenv("NO_PROXY", "y.test, z.test")
	direct := []string{"y.test", "z.test"}
	want(settings.InForce(), Proxy{HTTP: "a.test", HTTPS: "x.test", NoProxy: direct})
	want(settings.ForGuests(), Proxy{HTTP: "all.test", HTTPS: "x.test", NoProxy: direct})

	t.Setenv(RegistryMirrorVariable, "")
	t.Setenv(InsecureRegistriesVariable, "y.test,z.test")
	registry := Registry{Mirror: "m.test", Insecure: []string{"c.test"}}.InForce()
	if !reflect.DeepEqual(registry, Registry{Mirror: "m.test", Insecure: direct}) {
		t.Errorf("got %v", registry)
	}
}

func TestABadAddressIsRefusedWithoutItsPassword(t *testing.T) {
	for _, c := range []struct{ key, value string }{
		{"proxy.https", "ftp://me:hunter2@proxy.test"},
		{"proxy.https", "http://me:hunter2@proxy.test:port"},
		{"proxy.https", "http://me:hunter2/x@proxy.test"},
		{"proxy.https", "http://me:80/hunter2@proxy.test"},
		{"proxy.https", "http://me:80#hunter2@proxy.test"},
		{"proxy.http", "http://me:hunter2@"},
		{"proxy.http", "http://me:hunter2@proxy.test\nx"},
		{"proxy.http", "http://***@proxy.test"},
		{"proxy.no_proxy", "http://me:hunter2@proxy.test"},
		{"registry.mirror", "https://me:hunter2@cache.test"},
		{"registry.insecure", "http://cache.test"},
	} {
		err := Set(t.Context(), store.Home{Dir: t.TempDir()}, c.key, c.value)
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s = %q: %v", c.key, c.value, err)
		}
	}
}

func TestAMirrorsPasswordIsNotShown(t *testing.T) {
	settings := Defaults()
	settings.Mirror = "https://me:hunter2@mirror.test/debian"
	entries, err := settings.Get("mirror")
	if err != nil || entries[0].Value != "https://***@mirror.test/debian" {
		t.Errorf("got %+v, %v", entries, err)
	}
}

func FuzzAProxysPasswordIsNeverShown(f *testing.F) {
	f.Add("http://me:", "@proxy.test:3128")
	f.Add("me:a@", "://b@proxy.test")
	f.Fuzz(func(t *testing.T, before, after string) {
		const password = "hunter2"
		if !strings.Contains(after, "@") || strings.Contains(after, password) {
			return
		}
		settings := Defaults()
		err := assign(settings.keys(), "proxy.https", []string{before + password + after})
		entries, _ := settings.Get("proxy.https")
		if shown := fmt.Sprint(entries, err); strings.Contains(shown, password) {
			t.Error(shown)
		}
	})
}
