package identity

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/mirage/mirage/pkg/internal/proto/wire"
	"github.com/mirage/mirage/pkg/internal/sanitize/hostkeys"
)

// A guest chooses these files, so their number and size are bounded.
const (
	maxKeys       = 32
	maxEntries    = 1000
	maxKeyFile    = 16 << 10
	maxConfigFile = 256 << 10
)

//go:embed reload-sshd.sh
var reloadSSHD string

// keyFiles is what a guest has of SSH host keys. A push takes the keys out of an image, and
// leaves a list of them: see hostkeys.MissingList.
type keyFiles struct {
	// keys has the private keys by path, including those that a push took out.
	keys map[string]keyKind
	// missing has the files that a push took out, by path.
	missing map[string]hostkeys.Missing
	// lists has the paths of the lists that name those files.
	lists []string
}

// addMissing adds the files that the list at listPath names.
func (k *keyFiles) addMissing(listPath string, list []byte) {
	k.lists = append(k.lists, listPath)
	for _, missing := range hostkeys.ParseMissing(string(list)) {
		k.missing[missing.Path] = missing
		if !strings.HasSuffix(missing.Path, hostkeys.PublicSuffix) {
			k.keys[missing.Path] = kindOfMissing(missing)
		}
	}
}

// renewHostKeys replaces each key by a new one of the same kind, and deletes those of
// a kind that it cannot make.
func (c Copy) renewHostKeys(ctx context.Context) (notices []string, err error) {
	found, err := c.findKeys(ctx)
	if err != nil || len(found.keys) == 0 {
		return nil, err
	}
	if len(found.keys) > maxKeys {
		return nil, fmt.Errorf("it has more than %d", maxKeys)
	}
	dropped, err := c.replaceAll(ctx, found)
	if err != nil {
		return nil, err
	}
	if len(dropped) > 0 {
		notices = append(notices, "The guest has new SSH host keys. "+
			"Mirage cannot renew these files of its source, and deleted them from this copy: "+
			wire.Printable(strings.Join(dropped, ", "))+".")
	}
	if _, err := c.delete(ctx, found.lists); err != nil {
		return notices, err
	}
	if !c.Forked && !c.OwnInit {
		return notices, nil // Nothing has run yet, so there is no sshd to reload.
	}
	if len(found.lists) > 0 {
		return notices, c.runScript(ctx, reloadSSHD, "start")
	}
	return notices, c.runScript(ctx, reloadSSHD)
}

// replaceAll deals with every key, even after one has failed, so that as few as possible
// stay the source's. It returns the files that it deleted because it cannot renew them.
func (c Copy) replaceAll(ctx context.Context, found keyFiles) (dropped []string, err error) {
	var errs []error
	for _, keyPath := range slices.Sorted(maps.Keys(found.keys)) {
		// A certificate is for the old key alone.
		useless := []string{keyPath + hostkeys.CertificateSuffix}
		if found.keys[keyPath].canGenerate() {
			errs = append(errs, c.replace(ctx, keyPath, found))
		} else {
			useless = append(useless, keyPath, keyPath+hostkeys.PublicSuffix)
		}
		deleted, err := c.delete(ctx, useless)
		dropped = append(dropped, deleted...)
		errs = append(errs, err)
	}
	return dropped, errors.Join(errs...)
}

// listKeyDirs returns the paths in OpenSSH's folder and in Dropbear's. It asks for both at
// once, since each call takes a round trip to the guest.
func (c Copy) listKeyDirs(ctx context.Context) (openSSH, dropbear []string, err error) {
	var group errgroup.Group
	group.Go(func() (err error) {
		openSSH, err = c.list(ctx, hostkeys.OpenSSHDir)
		return err
	})
	group.Go(func() (err error) {
		dropbear, err = c.list(ctx, hostkeys.DropbearDir)
		return err
	})
	err = group.Wait()
	return openSSH, dropbear, err
}

func (c Copy) findKeys(ctx context.Context) (keyFiles, error) {
	openSSH, dropbear, err := c.listKeyDirs(ctx)
	if err != nil {
		return keyFiles{}, err
	}
	found := keyFiles{keys: map[string]keyKind{}, missing: map[string]hostkeys.Missing{}}
	candidates, err := c.configuredKeys(ctx, openSSH)
	if err != nil {
		return found, err
	}
	for _, file := range slices.Concat(openSSH, dropbear) {
		if hostkeys.IsPrivateKey(path.Base(file)) {
			candidates = append(candidates, file)
		}
		if path.Base(file) != hostkeys.MissingList {
			continue
		}
		list, _, err := c.read(ctx, file, maxKeyFile)
		if err != nil {
			return found, err
		}
		found.addMissing(file, list)
	}
	slices.Sort(candidates)
	for _, keyPath := range slices.Compact(candidates) {
		private, exists, err := c.read(ctx, keyPath, maxKeyFile)
		if err != nil {
			return found, err
		}
		if exists {
			found.keys[keyPath] = kindOf(keyPath, private)
		}
	}
	return found, nil
}

// configuredKeys returns the keys that sshd's settings name. files is what its folder holds.
func (c Copy) configuredKeys(ctx context.Context, files []string) (keys []string, err error) {
	var configs []string
	if slices.Contains(files, hostkeys.ConfigDir) {
		configs, err = c.list(ctx, hostkeys.ConfigDir)
		if err != nil {
			return nil, err
		}
		configs = slices.DeleteFunc(configs, func(file string) bool {
			return !strings.HasSuffix(file, hostkeys.ConfigSuffix)
		})
	}
	if slices.Contains(files, hostkeys.Config) {
		configs = append(configs, hostkeys.Config)
	}
	for _, config := range configs {
		text, _, err := c.read(ctx, config, maxConfigFile)
		if err != nil {
			return nil, err
		}
		keys = append(keys, hostkeys.Configured(string(text))...)
	}
	return keys, nil
}

// replace writes a new key, and its public half if the old one had such a file.
func (c Copy) replace(ctx context.Context, keyPath string, found keyFiles) error {
	kind := found.keys[keyPath]
	secret, err := c.Secret(ctx, "host key "+keyPath+" "+kind.String())
	if err != nil {
		return err
	}
	private, public, err := kind.generate(secret, hostkeys.IsDropbear(keyPath))
	if err != nil {
		return err
	}
	put := func(file string, content []byte) error {
		_, exists, err := c.read(ctx, file, 1)
		if err != nil {
			return err
		}
		if exists {
			return c.write(ctx, file, content)
		}
		if missing, listed := found.missing[file]; listed {
			return c.create(ctx, missing, content)
		}
		return nil
	}
	if err := put(keyPath, private); err != nil {
		return err
	}
	return put(keyPath+hostkeys.PublicSuffix, public)
}
