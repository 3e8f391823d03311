package debian

import (
	"bytes"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/ProtonMail/go-crypto/openpgp"
	"github.com/ProtonMail/go-crypto/openpgp/clearsign"
	"github.com/ProtonMail/go-crypto/openpgp/packet"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/image/download"
)

// maxReleaseSize is far above the 150 KB of Debian's InRelease.
const maxReleaseSize = 8 << 20

// release is the verified content of an InRelease file.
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
		return release{}, errdefs.New(api.CodeCorrupt,
			"the mirror's InRelease has no valid signature by a trusted key: %w", err).
			WithHint("Check this host's clock. " +
				"If the mirror signs with its own key, name that in the setting mirror_keyring.")
	}
	fields, err := firstParagraph(block.Plaintext)
	if err != nil {
		return release{}, err
	}
	if codename := fields.field("Codename"); codename != Suite {
		return release{}, errdefs.New(api.CodeCorrupt,
			"the mirror serves the release %.40q in the place of %s", codename, Suite).
			WithHint("%s", mirrorHint)
	}
	if validUntil := fields.field("Valid-Until"); hasExpired(validUntil, now) {
		return release{}, errdefs.New(api.CodeCorrupt,
			"the mirror's InRelease expired on %.40s", validUntil).
			WithHint("The mirror is out of date, or this host's clock is wrong. %s", mirrorHint)
	}
	return release{fields}, nil
}

// hasExpired judges a Valid-Until field. A release without one never expires, and a
// date that cannot be read counts as past.
func hasExpired(validUntil string, now time.Time) bool {
	if validUntil == "" {
		return false
	}
	for _, layout := range []string{"Mon, 2 Jan 2006 15:04:05 MST", "Mon, 2 Jan 2006 15:04:05 -0700"} {
		if until, err := time.Parse(layout, validUntil); err == nil {
			return now.After(until)
		}
	}
	return true
}

// checkSignatures tries each signature alone. Debian signs with the keys of
// several releases, and one that is unknown or has expired must not hide the rest.
// The check in pault.ag/go/debian stops at the first signature by a known key.
func checkSignatures(block *clearsign.Block, keyring openpgp.EntityList, now time.Time) error {
	config := &packet.Config{Time: func() time.Time { return now }}
	packets := packet.NewOpaqueReader(block.ArmoredSignature.Body)
	lastErr := errors.New("it has no signature")
	for {
		next, err := packets.Next()
		if err != nil {
			return lastErr
		}
		var signature bytes.Buffer
		if err := next.Serialize(&signature); err != nil {
			return err
		}
		text := bytes.NewReader(block.Bytes)
		_, lastErr = openpgp.CheckDetachedSignature(keyring, text, &signature, config)
		if lastErr == nil {
			return nil
		}
	}
}

// packageList returns the request for the list of main's packages. Its URL is
// relative to InRelease.
func (r release) packageList(arch api.Arch) (download.Request, error) {
	dir := "main/binary-" + string(arch) + "/"
	for _, name := range []string{"Packages.xz", "Packages.gz", "Packages"} {
		digest, size, found := r.checksumOf(dir + name)
		if !found {
			continue
		}
		request := download.Request{URL: dir + name, Digest: digest, Size: size, Name: name}
		// A list that is fetched by its checksum cannot be replaced during the download.
		if r.field("Acquire-By-Hash") == "yes" {
			request.URL = dir + "by-hash/SHA256/" + string(digest)
		}
		return request, nil
	}
	return download.Request{}, errdefs.New(api.CodeNotFound, "the mirror has no packages for %s", arch).
		WithHint("%s", mirrorHint)
}

// checksumOf finds the first valid line for a file in the field SHA256.
func (r release) checksumOf(file string) (digest download.Digest, size int64, found bool) {
	for line := range strings.Lines(r.field("SHA256")) {
		words := strings.Fields(line) // The checksum, the size and the file.
		if len(words) != 3 || words[2] != file {
			continue
		}
		digest := download.Digest(words[0])
		size, err := strconv.ParseInt(words[1], 10, 64)
		if err == nil && size >= 0 && digest.Valid() {
			return digest, size, true
		}
	}
	return "", 0, false
}
