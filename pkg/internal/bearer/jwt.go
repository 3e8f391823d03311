package bearer

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/mirage/mirage/pkg/internal/config"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/op"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

const maxSubjectSize = 256

// CheckJWT refuses settings under which no JWT could be trusted.
func CheckJWT(settings config.JWT) error {
	if !settings.Accepted() {
		return nil
	}
	// An issuer signs tokens for many services. Only the audience says that one
	// was meant for this.
	if settings.Audience == "" || settings.Key != "" && settings.JWKS != "" {
		return errdefs.New(errdefs.InvalidArgument, "http.jwt needs an audience, and either key or jwks").WithHint("Correct config.toml.")
	}
	if err := checkCallers(settings); err != nil {
		return err
	}
	if settings.Key != "" {
		_, err := readPublicKey(settings.Key)
		return err
	}
	return checkKeySetAddress(settings.JWKS)
}

func (v *Verifier) verifyJWT(ctx context.Context, settings config.JWT, text string) (op.Client, error) {
	if err := CheckJWT(settings); err != nil {
		return op.Client{}, err
	}
	// No HMAC: a public key must never serve as a shared secret.
	token, err := jwt.ParseSigned(text, []jose.SignatureAlgorithm{
		jose.EdDSA, jose.ES256, jose.ES384, jose.ES512, jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512,
	})
	if err != nil {
		return op.Client{}, refuse("it is not a JWT signed with a public-key algorithm")
	}
	keys, err := v.keysFor(ctx, settings, token.Headers[0].KeyID)
	if err != nil {
		return op.Client{}, err
	}
	for _, key := range keys {
		var (
			claims jwt.Claims
			others map[string]json.RawMessage
		)
		if key.IsPublic() && token.Claims(key, &claims, &others) == nil {
			return callerOf(settings, text, claims, others)
		}
	}
	return op.Client{}, refuse("no known key signed it")
}

func callerOf(settings config.JWT, token string, claims jwt.Claims, others map[string]json.RawMessage) (op.Client, error) {
	if claims.Expiry == nil || claims.Subject == "" || len(claims.Subject) > maxSubjectSize {
		return op.Client{}, refuse("it needs the claims exp and sub")
	}
	if err := claims.Validate(jwt.Expected{Issuer: settings.Issuer, AnyAudience: jwt.Audience{settings.Audience}, Time: time.Now()}); err != nil {
		return op.Client{}, refuse("%w", err)
	}
	if !acceptsSubject(settings, claims.Subject) {
		return op.Client{}, refuse("this server does not accept the subject %q", claims.Subject)
	}
	if err := checkClaims(settings, others); err != nil {
		return op.Client{}, err
	}
	profile := settings.Profile
	if claim, ok := others[settings.ProfileClaim]; ok && json.Unmarshal(claim, &profile) != nil {
		return op.Client{}, refuse("its claim %s is not a string", settings.ProfileClaim)
	}
	shown := op.Token{SHA256: Hash(token), Expires: claims.Expiry.Time().Unix(), Settings: hashSettings(settings)}
	return caller(jwtPrefix+claims.Subject, profile, shown)
}

func (v *Verifier) keysFor(ctx context.Context, settings config.JWT, id string) ([]jose.JSONWebKey, error) {
	if settings.JWKS != "" {
		return v.keySets.find(ctx, settings.JWKS, id)
	}
	key, err := readPublicKey(settings.Key)
	return []jose.JSONWebKey{key}, err
}

func readPublicKey(path string) (key jose.JSONWebKey, err error) {
	text, err := textfile.ReadFile(path, maxKeySetSize)
	if err != nil {
		return key, err
	}
	if block, _ := pem.Decode(text); block != nil {
		if key.Key, err = x509.ParsePKIXPublicKey(block.Bytes); err == nil {
			return key, nil
		}
	}
	return key, errdefs.New(errdefs.InvalidArgument, "%s holds no PEM block of type PUBLIC KEY", path).
		WithHint("Write one with `openssl pkey -in PRIVATE.pem -pubout`.")
}
