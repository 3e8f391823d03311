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

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

// ServerTokenName names the token that a server accepts beside those in the settings.
const ServerTokenName = "(server)"

// The names of callers begin with the kind of their token.
const (
	staticPrefix = "token:"
	jwtPrefix    = "jwt:"
)

// NewToken returns a random static token.
func NewToken() string { return "mirage_" + rand.Text() }

// NewE2BKey returns a random static token of the only form that some of E2B's SDKs accept.
func NewE2BKey() string {
	key := make([]byte, 20)
	_, _ = rand.Read(key) // it never fails
	return "e2b_" + hex.EncodeToString(key)
}

// Hash returns what is stored of a static token.
func Hash(token string) string {
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:])
}

// Verifier checks tokens. It is safe for concurrent use.
type Verifier struct {
	keySets keySetCache
}

// Settings are those that checking a token depends on.
type Settings struct {
	config.HTTP
	// Profiles are the names of those that exist.
	Profiles []string
	// Proxy is the way to the issuer's key set.
	Proxy config.Proxy
}

// Verify returns the caller that a token stands for.
func (v *Verifier) Verify(ctx context.Context, settings Settings, token string) (op.Client, error) {
	hash := Hash(token)
	for name, known := range settings.Tokens {
		knownHash := strings.ToLower(known.SHA256)
		if token != "" && subtle.ConstantTimeCompare([]byte(hash), []byte(knownHash)) == 1 {
			return newCaller(staticPrefix+name, known.Profile, op.Token{SHA256: hash})
		}
	}
	if settings.JWT.Accepted() && strings.Count(token, ".") == 2 {
		return v.verifyJWT(ctx, settings, token)
	}
	return op.Client{}, refuse("it is missing or unknown")
}

// newCaller refuses an empty profile, because a Client without one is taken for a person at
// the command line, who may do everything.
func newCaller(name, profile string, token op.Token) (op.Client, error) {
	if profile == "" {
		return op.Client{}, refuse("it selects no profile")
	}
	return op.Client{Name: name, Profile: profile, Token: token}, nil
}

func refuse(format string, args ...any) error {
	return errdefs.New(api.CodeDenied, "the bearer token is refused: "+format, args...).
		WithHint("Send the header Authorization: Bearer TOKEN. " +
			"A person makes a token with `mirage mcp token`.")
}
