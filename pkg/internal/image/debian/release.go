package debian

import (
	"bytes"
	"embed"
	"errors"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/download"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

//go:embed keys/*.gpg
var debianKeys embed.FS

// maxKeyringSize is room for the keys of all of Debian's developers.
const maxKeyringSize = 64 << 20

// loadKeyring reads the keys in file, or Debian's if file is empty.
func loadKeyring(file string) (openpgp.EntityList, error) {
	var (
		data []byte
		err  error
	)
	if file != "" {
		data, err = textfile.ReadRaw(file, maxKeyringSize)
	} else {
		names, _ := fs.Glob(debianKeys, "keys/*")
		for _, name := range names {
			key, _ := debianKeys.ReadFile(name)
			data = append(data, key...)
		}
	}
	var keyring openpgp.EntityList
	text := textfile.Decode(data)
	if armor := bytes.Index(text, []byte("-----BEGIN PGP")); armor >= 0 {
		keyring, err = openpgp.ReadArmoredKeyRing(bytes.NewReader(text[armor:]))
	} else if err == nil {
		keyring, err = openpgp.ReadKeyRing(bytes.NewReader(data))
	}
	if err == nil && len(keyring) == 0 {
		err = errors.New("it holds no key")
	}
	if err != nil {
		return nil, errdefs.New(api.CodeInvalidArgument, "cannot read the keyring %s: %w", file, err).
			WithHint("Set mirror_keyring to a file made by `gpg --export`, with or without --armor.")
	}
	return keyring, nil
}

// release is the verified text of an InRelease file.
type release struct{ paragraph }

// verifyRelease accepts an InRelease that one of the keys signed, that is of
// Suite and that has not expired. Text outside the signature is ignored.
func verifyRelease(signed []byte, keyring openpgp.EntityList, now time.Time) (release, error) {
	block, _ := clearsign.Decode(signed)
	if block == nil {
		return release{}, errdefs.New(api.CodeCorrupt, "the mirror's InRelease is not a signed file").
			WithHint("A proxy or a sign-in page may have answered in its place. %s", mirrorHint)
	}
	if err := checkSignatures(block, keyring, now); err != nil {
		return release{}, errdefs.New(api.CodeCorrupt, "the mirror's InRelease has no valid signature by a trusted key: %w", err).
			WithHint("Check this host's clock. If the mirror signs with its own key, name that in the setting mirror_keyring.")
	}
	r := release{block.Plaintext}
	if codename := r.field("Codename"); codename != Suite {
		return release{}, errdefs.New(api.CodeCorrupt, "the mirror serves the release %.40q in the place of %s", codename, Suite).WithHint("%s", mirrorHint)
	}
	if text := r.field("Valid-Until"); text != "" {
		until, err := time.Parse("Mon, 2 Jan 2006 15:04:05 MST", text)
		if err != nil {
			until, err = time.Parse("Mon, 2 Jan 2006 15:04:05 -0700", text)
		}
		if err != nil || now.After(until) {
			return release{}, errdefs.New(api.CodeCorrupt, "the mirror's InRelease expired on %.40s", text).
				WithHint("The mirror is out of date, or this host's clock is wrong. %s", mirrorHint)
		}
	}
	return r, nil
}

// checkSignatures tries each signature alone. Debian signs with the keys of
// several releases, and one that is unknown or has expired must not hide the rest.
func checkSignatures(block *clearsign.Block, keyring openpgp.EntityList, now time.Time) error {
	config := &packet.Config{Time: func() time.Time { return now }}
	failure := errors.New("it has no signature")
	for packets := packet.NewOpaqueReader(block.ArmoredSignature.Body); failure != nil; {
		next, err := packets.Next()
		if err != nil {
			break
		}
		var signature bytes.Buffer
		if err := next.Serialize(&signature); err != nil {
			return err
		}
		_, failure = openpgp.CheckDetachedSignature(keyring, bytes.NewReader(block.Bytes), &signature, config)
	}
	return failure
}

// packageList names the list of main's packages, relative to InRelease.
func (r release) packageList(arch api.Arch) (download.Request, error) {
	sums := r.field("SHA256")
	for _, name := range []string{"Packages.xz", "Packages.gz", "Packages"} {
		file := "main/binary-" + string(arch) + "/" + name
		for line := range strings.Lines(sums) {
			words := strings.Fields(line)
			if len(words) != 3 || words[2] != file || !download.Digest(words[0]).Valid() {
				continue
			}
			size, err := strconv.ParseInt(words[1], 10, 64)
			if err != nil || size < 0 {
				continue
			}
			// A list that is fetched by its checksum cannot change under us.
			if r.field("Acquire-By-Hash") == "yes" {
				file = path.Dir(file) + "/by-hash/SHA256/" + words[0]
			}
			return download.Request{URL: file, Digest: download.Digest(words[0]), Size: size, Name: name}, nil
		}
	}
	return download.Request{}, errdefs.New(api.CodeNotFound, "the mirror has no packages for %s", arch).WithHint("%s", mirrorHint)
}
