package sanitize

import (
	"errors"
	"io/fs"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/mirage/mirage/pkg/internal/sanitize/hostkeys"
)

// maxAlgorithmName is the limit in RFC 4251.
const maxAlgorithmName = 64

// removeHostKeys deletes the SSH host keys and leaves a list of them. Each VM of the
// image makes new keys from that list at its first start.
func (t tree) removeHostKeys() error {
	keys, err := t.findHostKeys()
	if err != nil {
		return err
	}
	for _, key := range keys {
		algorithm, _, _ := strings.Cut(t.readSmall(key+hostkeys.PublicSuffix), " ")
		algorithm = algorithm[:min(len(algorithm), maxAlgorithmName)]
		for _, file := range []string{key, key + hostkeys.PublicSuffix} {
			if err := t.removeKeyFile(file, algorithm); err != nil {
				return err
			}
		}
		if err := t.remove(HostKey, t.resolve(key+hostkeys.CertificateSuffix)); err != nil {
			return err
		}
	}
	return t.removeKeyCopies()
}

// removeKeyCopies deletes what is left once the keys have gone, such as
// ssh_host_rsa_key.old. Without Publish the keys are still there, and have been reported.
func (t tree) removeKeyCopies() error {
	copies, err := t.glob(hostkeys.OpenSSHDir + "/ssh_host_*")
	if err != nil || !t.Publish {
		return err
	}
	for _, name := range copies {
		if info, err := t.root.Lstat(name); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if err := t.change(HostKey, name, func() error { return t.shred(name) }); err != nil {
			return err
		}
	}
	return nil
}

func (t tree) removeKeyFile(guestPath, algorithm string) error {
	name := t.resolve(guestPath)
	info, err := t.root.Lstat(name)
	if err != nil || !info.Mode().IsRegular() {
		return ignoreAbsent(err)
	}
	owner, _ := info.Sys().(*syscall.Stat_t)
	missing := hostkeys.Missing{
		Path:      guestPath,
		Algorithm: algorithm,
		UID:       owner.Uid,
		GID:       owner.Gid,
		Mode:      info.Mode().Perm(),
	}
	return t.change(HostKey, name, func() error {
		if err := t.shred(name); err != nil {
			return err
		}
		return t.listAsMissing(missing)
	})
}

func (t tree) findHostKeys() (keys []string, err error) {
	for _, dir := range []string{hostkeys.OpenSSHDir, hostkeys.DropbearDir} {
		names, err := t.glob(dir + "/*")
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if hostkeys.IsPrivateKey(path.Base(name)) {
				keys = append(keys, path.Join(dir, path.Base(name)))
			}
		}
	}
	configs, err := t.glob(hostkeys.ConfigDir + "/*" + hostkeys.ConfigSuffix)
	if err != nil {
		return nil, err
	}
	for _, config := range append(configs, hostkeys.Config) {
		keys = append(keys, hostkeys.Configured(t.readSmall(config))...)
	}
	slices.Sort(keys)
	return slices.Compact(keys), nil
}

func (t tree) listAsMissing(key hostkeys.Missing) error {
	if t.NoAgent {
		return t.addKeygenUnit()
	}
	dir := hostkeys.OpenSSHDir
	if path.Dir(key.Path) == hostkeys.DropbearDir {
		dir = hostkeys.DropbearDir
	}
	list := t.resolve(path.Join(dir, hostkeys.MissingList))
	return t.writeNew(list, t.readSmall(list)+key.String())
}

// keygenUnit stands in for the agent on Debian and its kin. Other systems make missing
// keys whenever sshd starts.
const keygenUnit = `[Unit]
Description=Make the missing SSH host keys
Before=ssh.service

[Service]
Type=oneshot
ExecStart=/usr/bin/ssh-keygen -A
`

func (t tree) addKeygenUnit() error {
	const units, name = "etc/systemd/system", "mirage-ssh-keygen.service"
	if t.readSmall("lib/systemd/system/ssh.service") == "" {
		return nil
	}
	if err := t.writeNew(path.Join(t.resolve(units), name), keygenUnit); err != nil {
		return err
	}
	wants := t.resolve(units + "/ssh.service.wants")
	if err := t.root.MkdirAll(wants, 0o755); err != nil {
		return err
	}
	err := t.root.Symlink("../"+name, path.Join(wants, name))
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// writeNew replaces a file. It never opens the old one, which might be a pipe.
func (t tree) writeNew(name, content string) error {
	if err := t.root.RemoveAll(name); err != nil {
		return err
	}
	if err := t.root.MkdirAll(path.Dir(name), 0o755); err != nil {
		return err
	}
	return t.root.WriteFile(name, []byte(content), 0o644)
}
