package debian

import (
	"bytes"
	"embed"
	"errors"
	"io/fs"

	"github.com/ProtonMail/go-crypto/openpgp"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

//go:embed keys/*.gpg
var debianKeys embed.FS

// maxKeyringSize is room for the keys of all of Debian's developers.
const maxKeyringSize = 64 << 20

// loadKeyring reads the keys in file, or Debian's if file is empty.
func loadKeyring(file string) (openpgp.EntityList, error) {
	data, err := readKeyringFile(file)
	if err != nil {
		return nil, errBadKeyring(file, err)
	}
	keyring, err := parseKeyring(data)
	if err != nil {
		return nil, errBadKeyring(file, err)
	}
	if len(keyring) == 0 {
		return nil, errBadKeyring(file, errors.New("it holds no key"))
	}
	return keyring, nil
}

func readKeyringFile(file string) ([]byte, error) {
	if file != "" {
		return textfile.ReadRaw(file, maxKeyringSize)
	}
	var keys []byte
	names, _ := fs.Glob(debianKeys, "keys/*")
	for _, name := range names {
		key, _ := debianKeys.ReadFile(name) // It is embedded.
		keys = append(keys, key...)
	}
	return keys, nil
}

// parseKeyring takes keys in binary or armored form.
func parseKeyring(data []byte) (openpgp.EntityList, error) {
	text := textfile.Decode(data)
	if start := bytes.Index(text, []byte("-----BEGIN PGP")); start >= 0 {
		return openpgp.ReadArmoredKeyRing(bytes.NewReader(text[start:]))
	}
	return openpgp.ReadKeyRing(bytes.NewReader(data))
}

func errBadKeyring(file string, cause error) error {
	return errdefs.New(api.CodeInvalidArgument, "cannot read the keyring %s: %w", file, cause).
		WithHint("Set mirror_keyring to a file made by `gpg --export`, with or without `--armor`.")
}
