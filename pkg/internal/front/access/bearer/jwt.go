package bearer

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"slices"
	"strings"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/textfile"
)

const maxSubjectSize = 256

// publicKeyAlgorithms leaves out HMAC, so that a public key can never serve as a shared secret.
var publicKeyAlgorithms = []jose.SignatureAlgorithm{
	jose.EdDSA,
	jose.ES256, jose.ES384, jose.ES512,
	jose.RS256, jose.RS384, jose.RS512,
	jose.PS256, jose.PS384, jose.PS512,
}

// CheckJWT refuses settings under which no JWT could be trusted.
func CheckJWT(settings config.JWT) error {
	if !settings.Accepted() {
		return nil
	}
	// An issuer signs tokens for many services. Only the audience says that one
	// was meant for this.
	if settings.Audience == "" || (settings.Key != "" && settings.JWKS != "") {
		return errdefs.New(api.CodeInvalidArgument, "http.jwt needs an audience, and either key or jwks").
			WithHint("Correct config.toml.")
	}
	// Some services sign for many issuers with one key set, so a signature alone does not
	// say which of them made a token.
	if settings.JWKS != "" && settings.Issuer == "" {
		return errdefs.New(api.CodeInvalidArgument, "http.jwt.jwks needs http.jwt.issuer").
			WithHint("Run `mirage config set http.jwt.issuer ISSUER`, with the iss claim of your tokens.")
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

func (v *Verifier) verifyJWT(ctx context.Context, settings Settings, text string) (op.Client, error) {
	if err := CheckJWT(settings.JWT); err != nil {
		return op.Client{}, err
	}
	token, err := jwt.ParseSigned(text, publicKeyAlgorithms)
	if err != nil {
		return op.Client{}, refuse("it is not a JWT signed with a public-key algorithm")
	}
	if err := checkType(settings.JWT, token.Headers[0]); err != nil {
		return op.Client{}, err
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
			return callerOf(settings.JWT, settings.Profiles, text, claims, others)
		}
	}
	return op.Client{}, refuse("no known key signed it")
}

// checkType keeps out an issuer's other tokens, such as the ID token of a sign-in.
func checkType(settings config.JWT, header jose.Header) error {
	given, _ := header.ExtraHeaders[jose.HeaderType].(string)
	if settings.Type != "" && mediaType(given) != mediaType(settings.Type) {
		return refuse("its header typ is not %s", settings.Type)
	}
	return nil
}

// mediaType returns one spelling of a typ. RFC 7515 lets it have any letter case, and leave
// out "application/".
func mediaType(typ string) string {
	return strings.TrimPrefix(strings.ToLower(typ), "application/")
}

// callerOf judges the claims of a token whose signature is good. others holds every claim by name.
func callerOf(
	settings config.JWT, profiles []string, token string, claims jwt.Claims, others map[string]json.RawMessage,
) (op.Client, error) {
	if claims.Expiry == nil || claims.Subject == "" || len(claims.Subject) > maxSubjectSize {
		return op.Client{}, refuse("it needs the claims exp and sub")
	}
	expected := jwt.Expected{
		Issuer:      settings.Issuer,
		AnyAudience: jwt.Audience{settings.Audience},
		Time:        time.Now(),
	}
	if err := claims.Validate(expected); err != nil {
		return op.Client{}, refuse("%w", err)
	}
	if !acceptsSubject(settings, claims.Subject) {
		return op.Client{}, refuse("this server does not accept the subject %q", claims.Subject)
	}
	if err := checkClaims(settings, others); err != nil {
		return op.Client{}, err
	}
	profile, err := profileOf(settings, profiles, others[settings.ProfileClaim])
	if err != nil {
		return op.Client{}, err
	}
	return newCaller(jwtPrefix+claims.Subject, profile, op.Token{
		SHA256:   Hash(token),
		Expires:  claims.Expiry.Time().Unix(),
		Settings: hashSettings(settings),
	})
}

// profileOf returns the profile that a claim selects. claim is nil if the token lacks it.
// A list, such as groups or roles, may also hold names that are no profile here.
func profileOf(settings config.JWT, profiles []string, claim json.RawMessage) (string, error) {
	profile := settings.Profile
	if claim == nil || json.Unmarshal(claim, &profile) == nil {
		return profile, nil
	}
	var names []string
	if json.Unmarshal(claim, &names) != nil {
		return "", refuse("its claim %s is neither a string nor a list of strings", settings.ProfileClaim)
	}
	var selected []string
	for _, name := range names {
		if slices.Contains(profiles, name) && !slices.Contains(selected, name) {
			selected = append(selected, name)
		}
	}
	switch len(selected) {
	case 0:
		return settings.Profile, nil
	case 1:
		return selected[0], nil
	}
	// Profiles have no order from narrow to wide, and an issuer lists groups in any order.
	return "", refuse("its claim %s names more than one profile: %s",
		settings.ProfileClaim, strings.Join(selected, ", "))
}

func (v *Verifier) keysFor(ctx context.Context, settings Settings, id string) ([]jose.JSONWebKey, error) {
	if settings.JWT.JWKS != "" {
		return v.keySets.find(ctx, settings.JWT.JWKS, settings.Proxy, id)
	}
	key, err := readPublicKey(settings.JWT.Key)
	if err != nil {
		return nil, err
	}
	return []jose.JSONWebKey{key}, nil
}

func readPublicKey(path string) (jose.JSONWebKey, error) {
	text, err := textfile.ReadFile(path, maxKeySetSize)
	if err != nil {
		return jose.JSONWebKey{}, err
	}
	if block, _ := pem.Decode(text); block != nil {
		if key, err := x509.ParsePKIXPublicKey(block.Bytes); err == nil {
			return jose.JSONWebKey{Key: key}, nil
		}
	}
	return jose.JSONWebKey{}, errdefs.New(api.CodeInvalidArgument, "%s holds no PEM block of type PUBLIC KEY", path).
		WithHint("Write one with `openssl pkey -in PRIVATE.pem -pubout`.")
}
