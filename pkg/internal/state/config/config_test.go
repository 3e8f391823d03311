package config

import (
	"os"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/store"
	"github.com/mirage/mirage/pkg/internal/state/tomledit"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

const sample = `# My settings
format = 1
network = "none" # offline by default
trash_retention = 90
spares.max = 1

[sizes.linux]
cpus = 2
memory = "1.5g"

# For the build agent
[profiles.ci]
deny = [
  "vm_delete:prod-*", # never
]
extends = "sandbox"
`

func homeWith(t testing.TB, text string) string {
	t.Helper()
	home := t.TempDir()
	if err := os.WriteFile(store.Home{Dir: home}.SettingsFile(), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return home
}

func TestSavedFilesReadLikeCleanOnes(t *testing.T) {
	want := Defaults()
	want.Network, want.TrashRetention, want.Spares.Max = api.NetNone, 90*time.Second, 1
	want.Sizes.Linux.CPUs, want.Sizes.Linux.MemoryMB = 2, 1536
	want.Profiles["ci"] = builtinProfiles()[SandboxProfile]
	want.Profiles["ci"].Deny = []string{"vm_delete:prod-*"}

	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":            sample,
		"byte-order mark":  "\ufeff" + sample,
		"UTF-16":           utf16,
		"CRLF":             strings.ReplaceAll(sample, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(sample, "\n", "\r"),
		"trailing spaces":  strings.ReplaceAll(sample, "\n", " \t\n"),
		"no final newline": strings.TrimSpace(sample),
		"quoted number":    strings.Replace(sample, "cpus = 2", `cpus = "2"`, 1),
		"inline table":     strings.Replace(sample, "spares.max = 1", "spares = { max = 1 }", 1),
	} {
		if got, err := Load(store.Home{Dir: homeWith(t, text)}); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, wants := range map[string][]string{
		"\n\nnetwokr = 'none'":                   {"line 3", `"netwokr"`, "Did you mean network?"},
		"[sizes.linux]\nmemory_mb = 512":         {"line 2", "Did you mean sizes.linux.memory?"},
		"memory = '2G'":                          {"line 1", "sizes.linux.memory"},
		"[spares]\nmirror = 'x'":                 {"line 2", "Did you mean mirror or registry.mirror?"},
		"[profiles.a]\nextend = 'full'":          {"line 2", "Did you mean profiles.a.extends?"},
		"[profiles.a]\nextends = 'ful'":          {"line 2", "default, full, readonly, sandbox"},
		"[profiles.a]\nread = ['src']":           {"line 2", "must start with"},
		"[profiles.a]\ndeny = ['vm_[']":          {"line 2", "not a valid pattern"},
		"[profiles.a]\ndeny = 'vm_exec,vm_run'":  {"line 2", "not one rule"},
		"http.jwt.key = 'issuer.pem'":            {"line 1", "must start with /"},
		"[profiles.Default]\ndeny = ['vm_exec']": {"line 2", "Default and default"},
		"profiles.Default.extends = 'readonly'":  {"line 1", "Default and default"},
		"http.tokens.ci.profile = 'Sandbox'":     {"line 1", `no profile "Sandbox"`, "readonly, sandbox"},
		"\nnetwork =\u00a0'none'":                {"line 2", "U+00A0"},
		"network = “none”":                       {"line 1", "U+201C"},
		"template_cache = 'big'":                 {"line 1", "512M"},
		"sizes.linux.memory = 4":                 {"less than 128M"},
		"network = ['none', 'open']":             {"one value"},
		"network = 'none'\nnetwork = 'open'":     {"line 2", "once"},
		"[[profiles]]":                           {"single brackets"},
		"format = 2\nnew_key = 1":                {"format 2", "Upgrade"},
		"#" + strings.Repeat("x", maxFileSize):   {"larger than 256 KiB"},
	} {
		_, err := Load(store.Home{Dir: homeWith(t, text)})
		if err == nil {
			t.Errorf("%.50q was accepted", text)
			continue
		}
		said := err.Error() + " " + errdefs.From(err).Hint
		for _, want := range wants {
			if !strings.Contains(said, want) {
				t.Errorf("%.50q: %q lacks %q", text, said, want)
			}
		}
	}
}

func TestSetKeepsTheEncoding(t *testing.T) {
	for _, encoding := range []textfile.Encoding{textfile.UTF8, textfile.UTF16LE, textfile.UTF16BE} {
		home := store.Home{Dir: homeWith(t, string(encoding.Encode([]byte("# café\r\nspares.max = 1\r\n"))))}
		if err := Set(t.Context(), home, "spares.max", "3"); err != nil {
			t.Fatal(err)
		}
		want := encoding.Encode([]byte("# café\r\nspares.max = 3\r\n"))
		if got, _ := os.ReadFile(home.SettingsFile()); string(got) != string(want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestSetChangesOnlyItsValue(t *testing.T) {
	for _, test := range []struct{ key, value, old, new string }{
		{"network", "open", `"none" #`, `"open" #`},
		{"idle_timeout", "1h30m", "max = 1\n", "max = 1\nidle_timeout = \"1h30m\"\n"},
		{"spares.cli", "on", "max = 1\n", "max = 1\nspares.cli = true\n"},
		{"sizes.linux.disk", "2GiB", "g\"\n", "g\"\ndisk = \"2G\"\n"},
		{"sizes.macos.cpus", "6", "\"sandbox\"\n", "\"sandbox\"\n\n[sizes.macos]\ncpus = 6\n"},
		{"profiles.ci.deny", "a, b", "[\n  \"vm_delete:prod-*\", # never\n]", `["a", "b"]`},
	} {
		for _, newline := range []string{"\n", "\r\n"} {
			home := homeWith(t, strings.ReplaceAll(sample, "\n", newline))
			if err := Set(t.Context(), store.Home{Dir: home}, test.key, test.value); err != nil {
				t.Fatal(err)
			}
			want := strings.ReplaceAll(strings.Replace(sample, test.old, test.new, 1), "\n", newline)
			if got, _ := os.ReadFile(store.Home{Dir: home}.SettingsFile()); string(got) != want {
				t.Errorf("set %s: got\n%s\nwant\n%s", test.key, got, want)
			}
		}
	}
}

func TestUnset(t *testing.T) {
	home := homeWith(t, sample+"[sizes]\nmacos = { cpus = 2, disk = '1G' }\n")
	if err := Unset(t.Context(), store.Home{Dir: home}, "sizes.macos.cpus"); !errdefs.Is(err, api.CodeUnsupported) {
		t.Errorf("a part of a line: %v", err)
	}
	for _, key := range []string{"sizes", "profiles.ci", "network"} {
		if err := Unset(t.Context(), store.Home{Dir: home}, key); err != nil {
			t.Fatal(err)
		}
	}
	want := "# My settings\nformat = 1\ntrash_retention = 90\nspares.max = 1\n\n\n# For the build agent\n"
	if got, _ := os.ReadFile(store.Home{Dir: home}.SettingsFile()); string(got) != want {
		t.Errorf("the file became\n%s", got)
	}
}

func TestRefusedSetLosesNothing(t *testing.T) {
	home := homeWith(t, sample)
	for key, value := range map[string]string{
		"netwrk":              "none",
		"network":             "wide",
		"profiles.ci.extends": "x",
		"profiles.ci.ask":     "[1,",
	} {
		if err := Set(t.Context(), store.Home{Dir: home}, key, value); !errdefs.Is(err, api.CodeInvalidArgument) {
			t.Errorf("set %s: %v", key, err)
		}
	}
	if got, _ := os.ReadFile(store.Home{Dir: home}.SettingsFile()); string(got) != sample {
		t.Errorf("the file became\n%s", got)
	}
}

func TestGetReturnsWhatWasSet(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		text, want := []byte(sample), map[string]string{}
		for range rapid.IntRange(1, 8).Draw(t, "edits") {
			key, value := "http.jwt.audience", strings.TrimSpace(rapid.String().Draw(t, "text"))
			if rapid.Bool().Draw(t, "number") {
				key = rapid.SampledFrom([]string{
					"spares.max", "sizes.linux.cpus", "sizes.macos.cpus",
					"profiles.new.max_vms", "http.requests_per_minute",
				}).Draw(t, "key")
				value = strconv.Itoa(rapid.IntRange(1, 99).Draw(t, "value"))
			}
			literal, err := literalOf(key, value)
			if err != nil {
				t.Fatal(err)
			}
			doc, err := tomledit.Parse(text)
			if err != nil {
				t.Fatal(err)
			}
			text, want[key] = doc.With(key, literal), value
		}
		settings, err := parse(text)
		if err != nil {
			t.Fatal(err)
		}
		for key, value := range want {
			if got, err := settings.Get(key); err != nil || got[0].Value != value {
				t.Fatalf("%s is %v (%v), want %q", key, got, err, value)
			}
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(sample))
	f.Fuzz(func(t *testing.T, text []byte) {
		if _, err := parse(text); err != nil {
			if errdefs.Is(err, api.CodeInternal) {
				t.Fatalf("unclassified: %v", err)
			}
			return
		}
		doc, _ := tomledit.Parse(text)
		if edited, err := parse(doc.With("mirror", `"x"`)); err != nil || edited.Mirror != "x" {
			t.Fatalf("after an edit: %q, %v", edited.Mirror, err)
		}
	})
}
