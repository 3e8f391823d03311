package images

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mirage/mirage/tests/rig"
)

// hostKeys is what a guest says of its SSH host keys.
type hostKeys struct {
	// kinds has each file's name, owner and mode, and each key's size and type.
	kinds        string
	fingerprints []string
}

// readHostKeys fails unless each public key belongs to its private one, and the running
// sshd presents these very keys.
func readHostKeys(t *testing.T, h *rig.Home, name string) (keys hostKeys) {
	t.Helper()
	said := h.Sh(name, `set -e
		# Each kind of key takes a connection, and ssh-keyscan is content if one of them works.
		for try in $(seq 100); do
			served=$(ssh-keyscan -T 30 -t ecdsa,rsa 127.0.0.1 2>/dev/null) || true
			[ $(echo "$served" | wc -l) = 2 ] && break
			sleep 0.3
		done
		for key in /etc/ssh/ssh_host_*_key /etc/keys/own; do
			public=$(ssh-keygen -yf $key | cut -d' ' -f2)
			case $key in */own | *rsa*)
				echo "$served" | grep -qF "$public" || { echo "sshd lacks $key" >&2; exit 1; } ;;
			esac
			echo $(stat -c '%n %U:%G %a' $key $key.pub) $(ssh-keygen -lf $key.pub | sed 's/ .* / /') "|$public"
			grep -qF "$public" $key.pub
		done
		for key in /etc/dropbear/*_host_key; do
			echo $(stat -c '%n %U:%G %a' $key) $(dropbearkey -y -f $key | sed -n '2s/ \([^ ]*\).*/ |\1/p')
		done`)
	for line := range strings.Lines(said + "\n") {
		kind, fingerprint, found := strings.Cut(line, "|")
		rig.Equal(t, "a key in "+line, found, true)
		keys.kinds += kind + "\n"
		keys.fingerprints = append(keys.fingerprints, strings.TrimSpace(fingerprint))
	}
	return keys
}

func (k hostKeys) String() string { return strings.Join(k.fingerprints, " ") }

// keyLedger fails when two VMs have a key in common, or keys of different kinds. It compares
// each VM with all that were added before it, however many those are.
type keyLedger struct {
	kinds  string
	owners map[string]string
}

func (l *keyLedger) add(t *testing.T, h *rig.Home, name string) hostKeys {
	t.Helper()
	keys := readHostKeys(t, h, name)
	if l.owners == nil {
		l.kinds = keys.kinds
		l.owners = map[string]string{}
	}
	rig.Equal(t, "the kinds of keys in "+name, keys.kinds, l.kinds)
	for _, key := range keys.fingerprints {
		rig.Equal(t, "another owner of a key of "+name, l.owners[key], "")
		l.owners[key] = name
	}
	return keys
}

const (
	readBootID = "cat /proc/sys/kernel/random/boot_id"
	logAndRead = "systemd-cat echo a line for the journal; journalctl --sync; journalctl -b"
)

// TestAServerIsCopiedAndPublished follows a Debian with systemd, sshd and a secret.
func TestAServerIsCopiedAndPublished(t *testing.T) {
	h, r, dir := newHome(t), startRegistry(t), t.TempDir()
	ownLayerCache(t, h)
	r.LogIn(t, h)
	giveSecret(t, h)
	h.Run("image", "import", rig.ServerRoot(t), "server", "--init", "/sbin/init")
	h.Run("create", "source", "--image", "server", "--secret", "TOKEN", "--start")
	h.Sh("source", `set -e
		systemctl is-system-running --wait || true
		mkdir /etc/keys && ssh-keygen -q -t ecdsa -b 384 -N '' -f /etc/keys/own
		chown daemon:adm /etc/keys/own && chmod 640 /etc/keys/own
		printf 'HostKey /etc/keys/own\nHostKey /etc/ssh/ssh_host_rsa_key\n' >/etc/ssh/sshd_config.d/own.conf
		systemctl restart ssh
		mkdir /etc/dropbear
		for type in ecdsa ed25519; do dropbearkey -t $type -f /etc/dropbear/dropbear_${type}_host_key; done
		dropbearkey -t rsa -s 1024 -f /etc/dropbear/dropbear_rsa_host_key
		sed -i '13,$d' /etc/ca-certificates.conf # Each line takes an emulated guest a second.
		update-ca-certificates
		mkdir -p /opt/app /var/lib/cloud/instances/i-1
		cp /etc/ssl/certs/ca-certificates.crt /opt/app/cacert.pem
		openssl x509 -in /etc/ssl/certs/mirage.pem -outform der -out /opt/app/proxy.der
		echo 'password: hunter2hunter2' >/var/lib/cloud/instances/i-1/user-data.txt`)
	var ledger keyLedger
	sourceKeys := ledger.add(t, h, "source")
	authority := authorityOf(t, h, "source")

	t.Run("a fork", func(t *testing.T) {
		h := h.In(t)
		h.Run("clone", "source", "fork")
		h.Run("snapshot", "fork", "unstarted")
		h.Run("start", "fork")
		keys, bootID := ledger.add(t, h, "fork"), h.Sh("fork", readBootID)
		if bootID == h.Sh("source", readBootID) || len(bootID) != 36 {
			t.Errorf("the fork's boot id is %q", bootID)
		}
		rig.Contains(t, h.Sh("fork", logAndRead), "a line for the journal")
		rig.Equal(t, "the system", h.Sh("fork", "systemctl is-system-running || systemctl --failed"), "running")
		// A rootless container can still mount its /proc.
		h.Run("exec", "fork", "-u", "nobody", "--", "unshare -Urpf --mount-proc true")

		h.Run("revert", "fork", "unstarted")
		rig.Equal(t, "the keys after a revert", readHostKeys(t, h, "fork").String(), keys.String())
		rig.Equal(t, "the boot id after a revert", h.Sh("fork", readBootID), bootID)
		h.Run("rm", "--force", "--purge", "fork")
		rig.Equal(t, "the source's keys", readHostKeys(t, h, "source").String(), sourceKeys.String())
	})

	t.Run("an export", func(t *testing.T) {
		h := h.In(t)
		exported := rig.JSON[sent](h, "export", "source", dir+"/source.mirage")
		rig.Contains(t, exported.removed(), "authority /usr/local/share/ca-certificates/mirage.crt",
			"authority /etc/ssl/certs/mirage.pem", "authority /opt/app/cacert.pem", "authority /opt/app/proxy.der")
		rig.Contains(t, strings.Join(exported.Notices, ""), "SSH host keys and cloud-init data")
		h.Run("import", dir+"/source.mirage", "imported")
		wantNone(t, rawDisk(t, h, "imported"), authority...)
		h.Run("start", "imported")
		ledger.add(t, h, "imported")
		rig.Contains(t, h.Sh("imported", logAndRead), "a line for the journal")
		rig.Equal(t, "broken links", h.Sh("imported", "find /etc/ssl -xtype l"), "")
		h.Sh("imported", "update-ca-certificates && cmp /opt/app/cacert.pem /etc/ssl/certs/ca-certificates.crt")
		h.Run("rm", "--force", "--purge", "imported")
	})

	private := append(authority, []byte("hunter2hunter2"))
	for _, command := range []string{
		"cat /etc/machine-id",
		"sed -n 5p /etc/ssh/ssh_host_ed25519_key",
		"sed -n 5p /etc/keys/own",
		"tail -c 64 /etc/dropbear/dropbear_ed25519_host_key | head -c 16",
		"head -c 16 /var/lib/systemd/random-seed",
	} {
		private = append(private, []byte(h.Sh("source", command)))
	}
	h.Run("image", "commit", "source", "prepared")
	h.Run("rm", "--force", "--purge", "source")
	wantRemoved := []string{
		"authority /etc/ssl/certs/ca-certificates.crt",
		"ssh_host_key /etc/keys/own",
		"ssh_host_key /etc/ssh/ssh_host_rsa_key",
		"cloud_init /var/lib/cloud/instances/i-1",
		"machine_id /etc/machine-id",
		"random_seed /var/lib/systemd/random-seed",
	}

	t.Run("a pushed disk", func(t *testing.T) {
		h := h.In(t)
		pushed := rig.JSON[sent](h, "image", "push", "prepared", r.Host+"/disk:1", "--disk")
		rig.Contains(t, pushed.removed(), wantRemoved...)
		h.Run("create", "pulled", "--image", r.Host+"/disk:1")
		wantNone(t, rawDisk(t, h, "pulled"), private...)
		h.Run("start", "pulled")
		ledger.add(t, h, "pulled")
		state := h.Sh("pulled", "systemctl is-system-running --wait || systemctl --failed")
		rig.Equal(t, "the system", state, "running")
		h.Run("rm", "--force", "--purge", "pulled")
	})

	t.Run("a pushed container", func(t *testing.T) {
		h := h.In(t)
		rig.Contains(t, h.Run("image", "push", "prepared", r.Host+"/files:1"), "Removed ssh_host_key: /etc/keys/own")
		layers := filepath.Join(dir, "layers")
		tool(t, "sh", "-c", `gzip -dcf "$1"/blobs/sha256/* >"$2"`, "sh", r.get(t, "files:1"), layers)
		rig.Equal(t, "it has the files", holds(t, layers, []byte("HostKey /etc/keys/own")), true)
		wantNone(t, layers, private...)
	})
}

// TestHostKeysAreRenewedOnce needs no SSH in the guest, only files with the names of keys.
func TestHostKeysAreRenewedOnce(t *testing.T) {
	h, shared := newHome(t), t.TempDir()
	const key = "/etc/ssh/ssh_host_ed25519_key"
	rig.Must(t, os.WriteFile(shared+"/key", []byte("the host's"), 0o600))
	h.Run("create", "source", "--mount", shared+":/keys", "--start")
	h.Sh("source", `mkdir /etc/ssh; cd /etc/ssh; echo source >`+key+`; chown 7:8 `+key+`; chmod 640 `+key+`
		echo old >ssh_host_dsa_key; ln -s ../../keys/key ssh_host_ecdsa_key`)
	readKey := func(name string) string { return h.Sh(name, "cat "+key) }

	rig.Contains(t, h.Try("clone", "source", "fork", "--start").Stderr,
		"deleted them from this copy: /etc/ssh/ssh_host_dsa_key")
	h.Run("clone", "fork", "second", "--start")
	h.Run("clone", "source", "booted", "--memory", "300M", "--start")
	seen := map[string]bool{}
	for _, name := range []string{"source", "fork", "second", "booted"} {
		seen[readKey(name)] = true
		seen[h.Sh(name, readBootID)] = true
		rig.Equal(t, "the owner and mode in "+name, h.Sh(name, "stat -c '%u:%g %a' "+key), "7:8 640")
	}
	for range 2 {
		seen[h.Run("run", "source", "--", "cat "+key)] = true
		seen[h.Run("run", "source", "--", readBootID)] = true
	}
	// These are forks of a template, with keys and without.
	h.Run("image", "commit", "source", "image")
	for range 2 {
		seen[h.Run("run", "image", "--", "cat "+key)] = true
		seen[h.Run("run", "image", "--", readBootID)] = true
		seen[h.Run("run", "--", readBootID)] = true
	}
	rig.Equal(t, "different keys and boot ids", len(seen), 18)
	rig.Equal(t, "a key in a mount", h.Sh("fork", "cat /etc/ssh/ssh_host_ecdsa_key"), "the host's")

	own, bootID := readKey("fork"), h.Sh("fork", readBootID)
	rig.Contains(t, own, "OPENSSH PRIVATE KEY")
	h.Run("suspend", "fork")
	rig.Equal(t, "the key after a suspension", readKey("fork"), own)
	rig.Equal(t, "the boot id after a suspension", h.Sh("fork", readBootID), bootID)

	h.Sh("fork", "echo installed >"+key+"; : >/etc/machine-id")
	h.Run("snapshot", "fork", "installed")
	h.Run("revert", "fork", "installed")
	h.Run("stop", "fork")
	h.Run("set", "fork", "--name", "renamed")
	h.Run("start", "renamed")
	rig.Equal(t, "a key that the user installed", readKey("renamed"), "installed")
	rig.Equal(t, "the boot id is new after a boot", h.Sh("renamed", readBootID) != bootID, true)
}
