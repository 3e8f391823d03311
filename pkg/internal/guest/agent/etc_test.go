package agent

import (
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const localhostLines = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n"

// etcFolder is the /etc of a guest under a folder of the test.
type etcFolder struct {
	t    *testing.T
	root string
}

func newEtc(t *testing.T) etcFolder { return etcFolder{t: t, root: t.TempDir()} }

func (e etcFolder) must(err error) {
	e.t.Helper()
	if err != nil {
		e.t.Fatal(err)
	}
}

func (e etcFolder) path(name string) string { return filepath.Join(e.root, "etc", name) }

func (e etcFolder) write(name, content string) { e.must(overwrite(e.path(name), content)) }

func (e etcFolder) link(name, target string) {
	e.must(os.MkdirAll(e.path(""), 0o755))
	e.must(os.RemoveAll(e.path(name)))
	e.must(os.Symlink(target, e.path(name)))
}

func (e etcFolder) expect(name, want string) {
	e.t.Helper()
	if got := readFileOrEmpty(e.path(name)); got != want {
		e.t.Errorf("%s holds %q, want %q", name, got, want)
	}
}

// name gives the guest an identity, and checks the name that its kernel is to take.
func (e etcFolder) name(id *identity, hostname, machineID, want string) {
	e.t.Helper()
	got, err := id.apply(e.root, hostname, machineID)
	if got != want || err != nil {
		e.t.Errorf("the kernel's name is %q, %v; want %q", got, err, want)
	}
}

func (e etcFolder) resolveBy(servers ...string) {
	var addrs []netip.Addr
	for _, server := range servers {
		addrs = append(addrs, netip.MustParseAddr(server))
	}
	e.must(writeResolvConf(e.root, addrs))
}

func TestAForkKeepsTheUsersHosts(t *testing.T) {
	etc := newEtc(t)
	var id identity
	etc.name(&id, "a-long-first-name", "0123", "a-long-first-name")
	etc.write("hosts", readFileOrEmpty(etc.path("hosts"))+"10.0.0.1 db")
	etc.name(&id, "fork", "4567", "fork")
	etc.name(&id, "fork", "4567", "")
	etc.name(&id, "", "", "")
	etc.expect("hosts", localhostLines+"127.0.1.1\tfork\n10.0.0.1 db\n")
	etc.expect("hostname", "fork\n")
	etc.expect("machine-id", "4567\n")
}

func TestTheNameOfAnImagesBuilderGoes(t *testing.T) {
	etc := newEtc(t)
	etc.write("hostname", "debuerreotype\n")
	etc.write("hosts", "# no localhost here\n127.0.1.1 debuerreotype\n")
	etc.name(new(identity), "web", "01", "web")
	etc.expect("hostname", "web\n")
	etc.expect("hosts", localhostLines+"# no localhost here\n127.0.1.1\tweb\n")
}

func TestAnEditedNameLastsUntilTheVMIsCopiedOrRenamed(t *testing.T) {
	const edited = "127.0.1.1 mine\n"
	for _, next := range []struct{ hostname, machineID string }{{"copy", "02"}, {"web", "02"}, {"new", "01"}} {
		etc := newEtc(t)
		etc.name(new(identity), "web", "01", "web")
		etc.write("hostname", "# a comment\r\nmine\r\n")
		etc.write("hosts", edited)
		etc.name(new(identity), "web", "01", "mine")
		etc.expect("hostname", "# a comment\r\nmine\r\n")
		etc.expect("hosts", edited)

		etc.name(new(identity), next.hostname, next.machineID, next.hostname)
		etc.expect("hostname", next.hostname+"\n")
		etc.expect("hosts", localhostLines+edited+"127.0.1.1\t"+next.hostname+"\n")
	}
}

func TestUnusableNameFilesAreMadeAgain(t *testing.T) {
	etc := newEtc(t)
	etc.name(new(identity), "web", "01", "web")
	etc.write("hostname", strings.Repeat("x", 65))
	etc.link("hosts", "../run/hosts")
	etc.name(new(identity), "web", "01", "web")
	etc.expect("hostname", "web\n")
	etc.expect("hosts", localhostLines+"127.0.1.1\tweb\n")
}

func TestAResolvConfThatNobodyEditedFollowsTheNetwork(t *testing.T) {
	for name, inImage := range map[string]func(etcFolder){
		"missing":  func(etcFolder) {},
		"stale":    func(e etcFolder) { e.write("resolv.conf", "nameserver 127.0.0.53\nsearch builder\n") },
		"dangling": func(e etcFolder) { e.link("resolv.conf", "../run/systemd/resolve/stub-resolv.conf") },
		"a link": func(e etcFolder) {
			e.write("other.conf", "nameserver 127.0.0.53\n")
			e.link("resolv.conf", "other.conf")
		},
	} {
		t.Run(name, func(t *testing.T) {
			etc := newEtc(t)
			inImage(etc)
			etc.resolveBy()
			etc.expect("resolv.conf", withoutNetwork)
			etc.resolveBy("192.0.2.1")
			etc.resolveBy()
			etc.expect("resolv.conf", "nameserver 192.0.2.1\n")
			etc.resolveBy("192.0.2.2", "192.0.2.3")
			etc.expect("resolv.conf", "nameserver 192.0.2.2\nnameserver 192.0.2.3\n")
		})
	}
}

func TestAnEditedResolvConfStaysUntilItIsDeleted(t *testing.T) {
	const edited = "nameserver 192.0.2.9\n"
	for name, edit := range map[string]func(etcFolder){
		"written": func(e etcFolder) { e.write("resolv.conf", edited) },
		"linked": func(e etcFolder) {
			e.write("mine.conf", edited)
			e.link("resolv.conf", "mine.conf")
		},
	} {
		t.Run(name, func(t *testing.T) {
			etc := newEtc(t)
			etc.resolveBy()
			edit(etc)
			etc.resolveBy("192.0.2.1")
			etc.resolveBy()
			etc.resolveBy("192.0.2.2")
			etc.expect("resolv.conf", edited)
			etc.must(os.Remove(etc.path("resolv.conf")))
			etc.resolveBy("192.0.2.2")
			etc.expect("resolv.conf", "nameserver 192.0.2.2\n")
		})
	}
}

func TestALinkThatAResolverServiceMadeIsReplaced(t *testing.T) {
	etc := newEtc(t)
	etc.resolveBy("192.0.2.1")
	etc.write("../run/stub.conf", "nameserver 127.0.0.53\n")
	etc.link("resolv.conf", "../run/stub.conf")
	etc.resolveBy("192.0.2.1")
	etc.expect("resolv.conf", "nameserver 192.0.2.1\n")
	etc.expect("../run/stub.conf", "nameserver 127.0.0.53\n")
}

func TestAnAuthorityThatTheImageHasTooOutlivesTheSetting(t *testing.T) {
	const (
		company = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
		mirage  = "-----BEGIN CERTIFICATE-----\nBBBB\n-----END CERTIFICATE-----\n"
		sent    = mirage + "# From the host\n" + company
	)
	installed := replaceCertificates(company, "", sent)
	if again := replaceCertificates(installed, sent, sent); again != company+sent {
		t.Errorf("the bundle is %q", again)
	}
	rebuilt := strings.Replace(installed, mirage, mirage+"# another\n", 1)
	if got := replaceCertificates(rebuilt, sent, ""); got != company+"# another\n" {
		t.Errorf("without the setting the bundle is %q", got)
	}
}
