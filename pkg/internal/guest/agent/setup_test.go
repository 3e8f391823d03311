package agent

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
)

const (
	passwd = "root:x:0:0:root:/root:/bin/bash\r\n\nbroken\napp:x:1000:100::/home/app:/bin/sh\n"
	groups = "root:x:0:\nusers:x:100:app\ndocker:x:999:other,app\nnear:x:998:apple\n"
)

func TestAccountsFollowDocker(t *testing.T) {
	app := Account{Name: "app", UID: 1000, GID: 100, Groups: []uint32{100, 999}, Home: "/home/app", Shell: "/bin/sh"}
	inDocker := app
	inDocker.GID, inDocker.Groups = 999, []uint32{999}
	for spec, want := range map[string]Account{
		"root":       {Name: "root", Groups: []uint32{0}, Home: "/root", Shell: "/bin/bash"},
		"app":        app,
		"1000":       app,
		"app:docker": inDocker,
		"1000:999":   inDocker,
		"4242":       {UID: 4242, Groups: []uint32{0}, Home: "/"},
		"4242:77":    {UID: 4242, GID: 77, Groups: []uint32{77}, Home: "/"},
	} {
		if got, err := resolveAccount(spec, passwd, groups); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", spec, got, err)
		}
	}
	for _, spec := range []string{"nobody", "app:nogroup", "-1", "4294967295"} {
		if got, err := resolveAccount(spec, passwd, groups); err == nil {
			t.Errorf("%s: got %+v", spec, got)
		}
	}
	if got, err := resolveAccount("root", "", ""); err != nil || got.UID != 0 {
		t.Errorf("root in an image with no /etc: got %+v, %v", got, err)
	}
}

func FuzzAccount(f *testing.F) {
	f.Add("app:docker", passwd, groups)
	f.Fuzz(func(t *testing.T, spec, passwd, groups string) {
		account, err := resolveAccount(spec, passwd, groups)
		if err == nil && (account.Home == "" || !slices.Contains(account.Groups, account.GID)) {
			t.Fatalf("got %+v", account)
		}
	})
}

func TestTrustReplacesOnlyItsOwn(t *testing.T) {
	root := t.TempDir()
	bundle := filepath.Join(root, "etc/pki/tls/certs/ca-bundle.crt")
	system := strings.Repeat("SYSTEM\n", 30000)
	// Two of the usual names often lead to one file.
	if err := errors.Join(
		overwrite(bundle, system),
		os.Mkdir(root+"/etc/ssl", 0o755),
		os.Symlink(bundle, root+"/etc/ssl/cert.pem"),
	); err != nil {
		t.Fatal(err)
	}
	for _, pem := range []string{"FIRST\n", "FIRST\n", "SECOND\n", ""} {
		var afterBoot trust
		if err := afterBoot.apply(root, wire.Setup{TrustPEM: []byte(pem)}); err != nil {
			t.Fatal(err)
		}
		if got := readFileOrEmpty(bundle); got != system+pem {
			t.Errorf("with %q the bundle ends in %q", pem, got[max(0, len(got)-30):])
		}
		if pointed := slices.Contains(afterBoot.env, "SSL_CERT_FILE="+bundle); pointed != (pem != "") {
			t.Errorf("with %q the variables are %q", pem, afterBoot.env)
		}
	}
}

// trusting is a Machine whose certificates go under a folder of the test.
type trusting struct {
	Basic
	root  string
	trust trust
}

func (m *trusting) Setup(setup wire.Setup) ([]string, error) {
	err := m.trust.apply(m.root, setup)
	return m.trust.env, err
}

func TestTrustHoldsWhateverTheImageSets(t *testing.T) {
	root := t.TempDir()
	if err := errors.Join(
		overwrite(root+"/own.pem", "OWN\n"),
		overwrite(root+"/node.pem", "NODE\n"),
		overwrite(root+"/work/host.pem", "HOST\n"),
	); err != nil {
		t.Fatal(err)
	}
	server := New(&trusting{root: root})
	setup := wire.Setup{TrustPEM: []byte("MIRAGE"), Mounts: []string{"/work"}}
	setup.Process.Env = []string{
		"SSL_CERT_FILE=/own.pem",
		"NODE_EXTRA_CA_CERTS=/node.pem",
		"CURL_CA_BUNDLE=/missing",
		"PIP_CERT=/work/host.pem",
	}
	if _, err := server.setup(t.Context(), setup); err != nil {
		t.Fatal(err)
	}
	program, err := server.resolve(wire.Exec{Command: "true"})
	if err != nil {
		t.Fatal(err)
	}
	for _, name := range trustVariables {
		want := "OWN\nMIRAGE\n"
		switch name {
		case "NODE_EXTRA_CA_CERTS":
			want = "NODE\nMIRAGE\n"
		case "DENO_CERT":
			want = "MIRAGE\n"
		}
		if path, _ := program.env.get(name); readFileOrEmpty(path) != want {
			t.Errorf("%s names %s, which holds %q", name, path, readFileOrEmpty(path))
		}
	}
	setup.TrustPEM = nil
	if _, err := server.setup(t.Context(), setup); err != nil {
		t.Fatal(err)
	}
	if got := readFileOrEmpty(root+"/own.pem") + readFileOrEmpty(root+"/work/host.pem"); got != "OWN\nHOST\n" {
		t.Errorf("without secrets the files hold %q", got)
	}
}
