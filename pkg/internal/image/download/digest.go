package download

import (
	"crypto/sha256"
	"crypto/sha512"
	"encoding/hex"
	"hash"
	"strings"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

// Digest is a SHA-256 or SHA-512 sum in hexadecimal; its length says which.
type Digest string

// Valid reports whether d has the form of a digest.
func (d Digest) Valid() bool {
	sum, err := hex.DecodeString(string(d))
	return err == nil && (len(sum) == sha256.Size || len(sum) == sha512.Size)
}

func (d Digest) newHash() hash.Hash {
	if len(d) == 2*sha512.Size {
		return sha512.New()
	}
	return sha256.New()
}

// check compares d with what was written to h. The empty digest accepts anything.
func (d Digest) check(h hash.Hash, name string) error {
	got := hex.EncodeToString(h.Sum(nil))
	if d != "" && !strings.EqualFold(got, string(d)) {
		return errdefs.New(api.CodeCorrupt,
			"%s does not match its checksum: it has %s, but its publisher lists %s", name, got, d).
			WithHint("Nothing was kept. " +
				"The server may be in the middle of an update, so try again later.")
	}
	return nil
}
