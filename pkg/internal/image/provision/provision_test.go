package provision

import (
	"encoding/binary"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"

	"pgregory.net/rapid"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func sh(t *testing.T, dir, script string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", "PATH=$PATH:/sbin\n"+script)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	return string(out)
}

func TestInstallFindsTheServiceManager(t *testing.T) {
	for _, test := range []struct{ system, check, want string }{
		{"mkdir -p lib/systemd/systemd", "systemctl --root=. is-enabled mirage-guest", "systemd\nenabled\n"},
		{
			"mkdir -p etc/runlevels/default etc/init.d",
			"readlink etc/runlevels/default/*; sh -n etc/init.d/*",
			"openrc\n/etc/init.d/mirage-guest\n",
		},
		{
			"printf id:2:initdefault: > etc/inittab",
			"cat etc/inittab",
			"inittab\nid:2:initdefault:\nmg:2345:respawn:/usr/bin/mirage-guest\n",
		},
		{"touch etc/inittab", "cat etc/inittab", "inittab\n\n::respawn:/usr/bin/mirage-guest\n"},
	} {
		got := sh(t, t.TempDir(), installScript+"mkdir -p etc usr/bin; "+test.system+`
			echo exit 1 | install_agent - . > /dev/null
			echo exit 0 | install_agent - .
			usr/bin/mirage-guest
			`+test.check)
		if got != test.want {
			t.Errorf("%s: got %q, want %q", test.system, got, test.want)
		}
	}
}

// A VM of Tart's starts without the agent only after ErrNoSystem, and it must start to free room.
func TestAFullRootCannotTakeTheAgent(t *testing.T) {
	err := errPrepFailed("cat: write error: No space left on device")
	if !errors.Is(err, ErrNoSystem) || !errdefs.Is(err, api.CodeNoSpace) {
		t.Errorf("got %v", err)
	}
}

func TestSeed(t *testing.T) {
	dir := t.TempDir()
	agent := filepath.Join(dir, "agent")
	if err := os.WriteFile(agent, []byte("program\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	seed := Seed{Hostname: "007", UserData: "#!script\n", Agent: agent}
	if err := seed.Write(filepath.Join(dir, "seed")); err != nil {
		t.Fatal(err)
	}
	got := sh(t, dir, `blkid -p -o value -s LABEL seed
		xorriso -osirrox on -indev seed -extract / files 2> /dev/null
		chmod -R +w files; cd files
		sh -n vendor-data; head -n 1 vendor-data; tail -n 1 meta-data; cat user-data mirage-guest`)
	if want := "cidata\n#cloud-boothook\nlocal-hostname: \"007\"\n#!script\nprogram\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestUserDataReadsTheSameHoweverItWasSaved(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		clean := rapid.SampledFrom([]string{
			"#cloud-config\nruncmd:\n  - |\n    echo é\n",
			"#!/bin/sh\necho: [\n",
			"## template: jinja\n#cloud-config\n{% if x %}\n",
			"Content-Type: multipart/mixed; boundary=x\n\n--x--\n",
		}).Draw(t, "text")
		text := rapid.SampledFrom([]string{"", "\n"}).Draw(t, "lead") + clean
		text = strings.ReplaceAll(text, "\n", rapid.SampledFrom([]string{"\n", "\r\n"}).Draw(t, "line end"))
		wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\uFEFF"+text)))
		saved := rapid.SampledFrom([]string{text, "\uFEFF" + text, string(wide)}).Draw(t, "saved")
		if got, warnings, err := ParseUserData([]byte(saved)); got != clean || warnings != nil || err != nil {
			t.Fatalf("got %q, %q, %v", got, warnings, err)
		}
	})
}

func TestUserDataMistakes(t *testing.T) {
	text, warnings, err := ParseUserData([]byte("# mine\nx-anchors: 1\nruncmds: []\n"))
	want := []string{`Line 3 of the cloud-init data has the unknown key "runcmds". Did you mean runcmd?`}
	if !strings.HasPrefix(text, "#cloud-config\n# mine\n") || !slices.Equal(warnings, want) || err != nil {
		t.Errorf("got %q, %q, %v", text, warnings, err)
	}
	for data, says := range map[string]string{
		"#cloud-config\na: 1\n\tb: 2\n":    "line 2",
		"echo hello":                       "neither a script nor",
		"#!/bin/sh\n\xff":                  "not text",
		strings.Repeat("[", 100_000):       "depth",
		strings.Repeat("#", MaxUserData+1): "larger than",
	} {
		if _, _, err := ParseUserData([]byte(data)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%.40q: got %v, want %q", data, err, says)
		}
	}
}

func FuzzParseUserData(f *testing.F) {
	f.Add([]byte("\uFEFF#cloud-config\r\npackage: [a]\r\n"))
	f.Add([]byte("  a: &x 1\n  b: *x\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		text, _, err := ParseUserData(data)
		if errdefs.Is(err, api.CodeInternal) || (text != "" && !strings.ContainsAny(text[:1], "#CcMm")) {
			t.Fatalf("got %q, %v", text, err)
		}
	})
}
