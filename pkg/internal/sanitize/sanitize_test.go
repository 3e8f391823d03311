package sanitize

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"encoding/pem"
	"errors"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/byterange"
	"github.com/mirage/mirage/pkg/internal/net/secret"
	"github.com/mirage/mirage/pkg/internal/sanitize/hostkeys"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newAuthority returns what a VM with secrets is told to trust.
func newAuthority(t testing.TB) (text, der string) {
	injector := secret.NewInjector(secret.NewStore(store.Home{Dir: t.TempDir()}), "0123456789abcdef", nil)
	must(t, injector.SetSecrets(t.Context(), []string{"TOKEN"}))
	_, trusted := injector.ForGuest()
	block, _ := pem.Decode(trusted)
	return string(trusted), string(block.Bytes)
}

// makeTree writes files. Content that begins with "-> " makes a link.
func makeTree(t *testing.T, files map[string]string) *os.Root {
	root, err := os.OpenRoot(t.TempDir())
	must(t, err)
	t.Cleanup(func() { _ = root.Close() })
	for name, content := range files {
		must(t, root.MkdirAll(filepath.Dir(name), 0o755))
		if target, isLink := strings.CutPrefix(content, "-> "); isLink {
			must(t, root.Symlink(target, name))
		} else {
			must(t, root.WriteFile(name, []byte(content), 0o600))
		}
	}
	return root
}

const gone = "(gone)"

func contentOf(root *os.Root, name string) string {
	if _, err := root.Lstat(name); errors.Is(err, fs.ErrNotExist) {
		return gone
	}
	content, _ := root.ReadFile(name)
	return string(content)
}

func javaStore(certificates ...string) string {
	be := binary.BigEndian
	store := be.AppendUint32([]byte(javaMagic), uint32(len(certificates)))
	for _, der := range certificates {
		store = append(store, "\x00\x00\x00\x02\x00\x05alias12345678\x00\x05X.509"...)
		store = append(be.AppendUint32(store, uint32(len(der))), der...)
	}
	return string(append(store, javaDigest(store)...))
}

func TestTheAuthorityGoesFromEveryKindOfList(t *testing.T) {
	text, der := newAuthority(t)
	// This one's organization is Mirage too.
	otherDER := strings.ReplaceAll(der, "Mirage VM ", "Our own CA")
	other := string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: []byte(otherDER)}))
	quoted, err := json.Marshal(text)
	must(t, err)
	efi := "\xa1\x59\xc0\xa5\xe4\x94\xa7\x4a" + strings.Repeat("\x00", 36)
	long := strings.Repeat("x", 1<<20-100) + "\n"

	cases := map[string][2]string{
		"alone":          {text, gone},
		"twice":          {other + text + other + text, other + other},
		"windows":        {"a\r\n" + strings.ReplaceAll(text, "\n", "\r\n") + "b", "a\r\nb"},
		"p11-kit":        {other + "# Mirage VM 0123456789abcdef\n" + text, other},
		"indented":       {"ca: |\n  " + strings.ReplaceAll(text, "\n", "\n  ") + "\nb: c", "ca: |\n  \n  \nb: c"},
		"json":           {string(quoted), `"\n"`},
		"across windows": {long + text, long},
		"tar":            {"\x00" + text + "\x00", "\x00" + strings.Repeat(" ", len(text)-1) + "\n\x00"},
		"der":            {der, gone},
		"java":           {javaStore(otherDER, der, otherDER), javaStore(otherDER, otherDER)},
		"firmware":       {efi + der + efi + otherDER, efi + otherDER},
		"not \xff utf-8": {other + text, other},
		"another's":      {other, other},
	}
	files := map[string]string{}
	for name, c := range cases {
		files["opt/"+name] = c[0]
	}
	root := makeTree(t, files)
	var cleaner Cleaner
	must(t, cleaner.RemoveAuthorityEverywhere(root))
	for name, c := range cases {
		if got := contentOf(root, "opt/"+name); got != c[1] {
			t.Errorf("%s became %.900q", name, got)
		}
		if listed := slices.Contains(cleaner.Removed, Item{Authority, "/opt/" + name}); listed != (c[0] != c[1]) {
			t.Errorf("%s: listed is %t", name, listed)
		}
	}

	err = cleaner.RemoveAuthorityEverywhere(makeTree(t, map[string]string{"cert9.db": "SQLite\x00" + der + "more"}))
	if err == nil || !strings.Contains(err.Error(), "/cert9.db") {
		t.Errorf("an unknown format gave %v", err)
	}
}

func TestOnlyAPushRemovesWhatIsPrivateToAMachine(t *testing.T) {
	text, _ := newAuthority(t)
	outside := filepath.Join(t.TempDir(), "key")
	must(t, os.WriteFile(outside, []byte("the host's"), 0o600))
	authority := map[string]string{
		"usr/local/share/ca-certificates/mirage.crt": text,
		"etc/ssl/certs/mirage.pem":                   "-> /usr/local/share/ca-certificates/mirage.crt",
		"etc/ssl/certs/1234abcd.0":                   "-> mirage.pem",
	}
	private := map[string]string{
		"etc/ssh/ssh_host_ecdsa_key":                        "key",
		"etc/ssh/ssh_host_ecdsa_key.pub":                    "ecdsa-sha2-nistp384 AAAA",
		"etc/ssh/ssh_host_ecdsa_key-cert.pub":               "certificate",
		"etc/ssh/ssh_host_rsa_key.old":                      "key",
		"persist/key":                                       "key",
		"etc/dropbear/dropbear_rsa_host_key":                "key",
		"var/lib/cloud/instances/i/user-data":               "password",
		"lib/cloud/seed/nocloud/user-data":                  "on a separate /var",
		"loader/random-seed":                                "on the EFI partition",
		"ostree/deploy/os/var/lib/random-seed":              "seed",
		"ostree/deploy/os/deploy/1/var/lib/dbus/machine-id": "id",
	}
	unrelated := map[string]string{
		"etc/ssh/ssh_host_ed25519_key":         "-> /persist/key",
		"etc/ssh/sshd_config":                  "HostKey " + outside + "\nHostKey /../../../.." + outside,
		"var/lib/cloud/scripts/per-boot/mine":  "script",
		"home/me/fixture/etc/ssh/ssh_host_key": "a user's file",
		"lib/systemd/system/ssh.service":       "[Unit]",
	}
	for _, cleaner := range []Cleaner{{}, {Publish: true}, {Publish: true, NoAgent: true}} {
		files := map[string]string{"etc/machine-id": "id"}
		for _, part := range []map[string]string{authority, private, unrelated} {
			maps.Copy(files, part)
		}
		root := makeTree(t, files)
		must(t, cleaner.CleanLinux(root, "."))
		for name := range files {
			wantGone := authority[name] != "" || cleaner.Publish && private[name] != ""
			if got := contentOf(root, name); (got == gone) != wantGone {
				t.Errorf("publish %t: %s holds %q", cleaner.Publish, name, got)
			}
		}
		if emptied := contentOf(root, "etc/machine-id") == ""; emptied != cleaner.Publish {
			t.Errorf("publish %t: the machine id was emptied: %t", cleaner.Publish, emptied)
		}
		missing := hostkeys.ParseMissing(contentOf(root, "etc/ssh/"+hostkeys.MissingList))
		listed := len(missing) == 3 && missing[0].Algorithm == "ecdsa-sha2-nistp384"
		if listed != (cleaner.Publish && !cleaner.NoAgent) {
			t.Errorf("publish %t: the missing keys are %v", cleaner.Publish, missing)
		}
		unit := contentOf(root, "etc/systemd/system/ssh.service.wants/mirage-ssh-keygen.service")
		if strings.Contains(unit, "ssh-keygen -A") != cleaner.NoAgent {
			t.Errorf("no agent %t: the unit is %q", cleaner.NoAgent, unit)
		}
	}
	if content, _ := os.ReadFile(outside); string(content) != "the host's" {
		t.Errorf("a file outside became %q", content)
	}
}

func FuzzWithoutAuthority(f *testing.F) {
	text, der := newAuthority(f)
	for _, seed := range []string{text + text, der, javaStore(der)} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		found, err := FindAuthority(bytes.NewReader(content), byterange.Set{{End: int64(len(content))}})
		must(t, err)
		if edited, ok := withoutAuthority(content, found); ok && len(edited) > len(content) {
			t.Errorf("%q grew to %q", content, edited)
		}
	})
}
