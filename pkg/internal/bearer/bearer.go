// Package bearer turns the bearer token of an HTTP request into a caller and its
// profile. Tokens are static, or JWTs signed by a known key.
package bearer

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/hex"
	"strings"

	"github.com/mirage/mirage/pkg/internal/config"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/op"
)

// OwnToken names the token that a server accepts beside those in the settings.
const OwnToken = "(server)"

// The names of callers begin with the kind of their token.
const (
	staticPrefix = "token:"
	jwtPrefix    = "jwt:"
)

// NewToken returns a random static token.
func NewToken() string { return "mirage_" + rand.Text() }

// Hash returns what is stored of a static token.
func Hash(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// Verifier checks tokens. It is safe for concurrent use.
type Verifier struct {
	keySets keySetCache
}

// Caller is who a token stands for.
type Caller struct {
	op.Client
	Pass Pass
}

// Verify returns the caller that a token stands for.
func (v *Verifier) Verify(ctx context.Context, settings config.HTTP, token string) (Caller, error) {
	pass := Pass{SHA256: Hash(token)}
	for name, known := range settings.Tokens {
		if token != "" && subtle.ConstantTimeCompare([]byte(pass.SHA256), []byte(strings.ToLower(known.SHA256))) == 1 {
			return caller(staticPrefix+name, known.Profile, pass)
		}
	}
	if settings.JWT.Accepted() && strings.Count(token, ".") == 2 {
		return v.verifyJWT(ctx, settings.JWT, token)
	}
	return Caller{}, refuse("it is missing or unknown")
}

// caller insists on a profile, since a Client without one is a person at the CLI.
func caller(name, profile string, pass Pass) (Caller, error) {
	if profile == "" {
		return Caller{}, refuse("it selects no profile")
	}
	return Caller{op.Client{Name: name, Profile: profile}, pass}, nil
}

func refuse(format string, args ...any) error {
	return errdefs.New(errdefs.Denied, "the bearer token is refused: "+format, args...).
		WithHint("Send the header Authorization: Bearer TOKEN. A person makes a token with `mirage mcp token`.")
}
