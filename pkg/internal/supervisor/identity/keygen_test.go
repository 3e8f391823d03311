package identity

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/sanitize/hostkeys"
)

func sshKeygen(t *testing.T, args ...string) string {
	t.Helper()
	output, err := exec.CommandContext(t.Context(), "ssh-keygen", args...).CombinedOutput()
	if err != nil {
		t.Fatalf("ssh-keygen %q: %v: %s", args, err, output)
	}
	return string(output)
}

// describe returns a key's size and type as OpenSSH sees them.
func describe(t *testing.T, path string) string {
	words := strings.Fields(sshKeygen(t, "-l", "-f", path))
	return words[0] + words[len(words)-1]
}

func TestANewKeyIsOfTheSameKind(t *testing.T) {
	secret := bytes.Repeat([]byte{1}, 32)
	for _, flags := range []string{"-t ed25519", "-t ecdsa -b 384", "-t ecdsa -b 521 -m PEM", "-t rsa -b 2048"} {
		t.Run(flags, func(t *testing.T) {
			dir := t.TempDir()
			oldPath, newPath := filepath.Join(dir, "old"), filepath.Join(dir, "new")
			sshKeygen(t, append(strings.Fields(flags), "-N", "", "-f", oldPath)...)
			old, err := os.ReadFile(oldPath)
			if err != nil {
				t.Fatal(err)
			}
			kind := kindOf(oldPath, old)
			private, public, err := kind.generate(secret, false)
			if err != nil {
				t.Fatal(err)
			}
			if err := os.WriteFile(newPath, private, 0o600); err != nil {
				t.Fatal(err)
			}
			if got, want := describe(t, newPath), describe(t, oldPath); got != want {
				t.Errorf("a key of %s became one of %s", want, got)
			}
			if derived := sshKeygen(t, "-y", "-f", newPath); derived != string(public) {
				t.Errorf("the public key is %s, but the private one gives %s", public, derived)
			}
			forDropbear, again, err := kind.generate(secret, true)
			if err != nil || !bytes.Equal(again, public) {
				t.Errorf("the same secret gave %s, %v", again, err)
			}
			if got := kindOf("dropbear_any_host_key", forDropbear); got != kind {
				t.Errorf("in Dropbear's format, %s reads as %s", kind, got)
			}
		})
	}
}

func TestAnUnreadableKeyGoesByItsName(t *testing.T) {
	for name, want := range map[string]string{
		"ssh_host_rsa_key":          "ssh-rsa",
		"dropbear_ecdsa_host_key":   "ecdsa-sha2-nistp256",
		"ssh_host_ed25519_key":      "ssh-ed25519",
		"ssh_host_dsa_key":          "",
		"ssh_host_postquantum_key":  "",
		"named-by-the-settings.pem": "ssh-ed25519",
	} {
		if got := kindOf(name, nil).algorithm; got != want {
			t.Errorf("%s: got %q, want %q", name, got, want)
		}
	}
	missing := hostkeys.Missing{Path: "ssh_host_ecdsa_key", Algorithm: "ecdsa-sha2-nistp521"}
	if got := kindOfMissing(missing).algorithm; got != missing.Algorithm {
		t.Errorf("a listed key became %s", got)
	}
}

func FuzzKindOf(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x07ssh-rsa\x00\x00\x00\x01\x03\x00\x00\x00\x01\x7f"))
	f.Fuzz(func(t *testing.T, private []byte) {
		for _, name := range []string{"ssh_host_rsa_key", "dropbear_rsa_host_key"} {
			if kind := kindOf(name, private); kind.rsaBits > maxRSABits {
				t.Errorf("got %s", kind)
			}
		}
	})
}
