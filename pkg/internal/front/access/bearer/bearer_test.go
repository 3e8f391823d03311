package bearer

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newKey(id string) jose.JSONWebKey {
	_, private, _ := ed25519.GenerateKey(nil)
	return jose.JSONWebKey{Key: private, KeyID: id, Algorithm: string(jose.EdDSA)}
}

var profiles = []string{"readonly", "sandbox", "full"}

func withProfiles(settings config.HTTP) Settings { return Settings{HTTP: settings, Profiles: profiles} }

type claims = map[string]any

// sign returns a good token with the given claims changed. A nil one is left out.
func sign(key jose.JSONWebKey, changes claims) string { return signWith(key, nil, changes) }

func signWith(key jose.JSONWebKey, options *jose.SignerOptions, changes claims) string {
	all := claims{
		"sub":  "ann",
		"iss":  "issuer",
		"aud":  "mirage",
		"exp":  time.Now().Add(time.Hour).Unix(),
		"role": "sandbox",
	}
	maps.Copy(all, changes)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	signingKey := jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}
	signer := must(jose.NewSigner(signingKey, options))
	return must(jwt.Signed(signer).Claims(all).Serialize())
}

// trustingKeySet returns settings that accept every token signed by a key of a set.
func trustingKeySet(keySet string) config.HTTP {
	return config.HTTP{JWT: config.JWT{
		JWKS:          keySet,
		Issuer:        "issuer",
		Audience:      "mirage",
		PrivateIssuer: true,
		Profile:       "readonly",
	}}
}

func TestStaticTokens(t *testing.T) {
	token := NewToken()
	settings := config.HTTP{Tokens: map[string]*config.Token{
		"ci":         {SHA256: Hash(token), Profile: "sandbox"},
		"no-profile": {SHA256: Hash("other")},
		"empty":      {SHA256: Hash(""), Profile: "full"},
	}}
	var verifier Verifier
	want := op.Client{Name: "token:ci", Profile: "sandbox", Token: op.Token{SHA256: Hash(token)}}
	if got, err := verifier.Verify(t.Context(), withProfiles(settings), token); err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	for _, bad := range []string{"", "other", token + "x", Hash(token)} {
		if _, err := verifier.Verify(t.Context(), withProfiles(settings), bad); !errdefs.Is(err, api.CodeDenied) {
			t.Errorf("%q: %v", bad, err)
		}
	}
}

func TestJWTAgainstAKey(t *testing.T) {
	key, path := newKey(""), filepath.Join(t.TempDir(), "key.pem")
	der := must(x509.MarshalPKIXPublicKey(key.Public().Key))
	public := pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: der})
	if err := os.WriteFile(path, public, 0o600); err != nil {
		t.Fatal(err)
	}
	settings := config.HTTP{JWT: config.JWT{
		Key:          path,
		Issuer:       "issuer",
		Audience:     "mirage",
		Subjects:     []string{"ann"},
		ProfileClaim: "role",
	}}
	var verifier Verifier
	signed := sign(key, nil)
	got, err := verifier.Verify(t.Context(), withProfiles(settings), signed)
	want := op.Client{
		Name:    "jwt:ann",
		Profile: "sandbox",
		Token:   op.Token{SHA256: Hash(signed), Expires: got.Token.Expires, Settings: hashSettings(settings.JWT)},
	}
	if err != nil || got != want || got.Token.Expires <= time.Now().Unix() {
		t.Errorf("got %+v, %v", got, err)
	}
	for name, token := range map[string]string{
		"another key":      sign(newKey(""), nil),
		"shared secret":    sign(jose.JSONWebKey{Key: public, Algorithm: string(jose.HS256)}, nil),
		"expired":          sign(key, claims{"exp": time.Now().Add(-time.Hour).Unix()}),
		"no expiry":        sign(key, claims{"exp": nil}),
		"no subject":       sign(key, claims{"sub": nil}),
		"another subject":  sign(key, claims{"sub": "bob"}),
		"another issuer":   sign(key, claims{"iss": "other"}),
		"another audience": sign(key, claims{"aud": "other"}),
		"no profile":       sign(key, claims{"role": nil}),
		"empty profile":    sign(key, claims{"role": ""}),
	} {
		if _, err := verifier.Verify(t.Context(), withProfiles(settings), token); !errdefs.Is(err, api.CodeDenied) {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestJWKSFollowsARotation(t *testing.T) {
	old, next := newKey("old"), newKey("next")
	var published atomic.Pointer[jose.JSONWebKey]
	var fetches atomic.Int32
	published.Store(&old)
	issuer := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fetches.Add(1)
		_ = json.NewEncoder(w).Encode(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{published.Load().Public()}})
	}))
	defer issuer.Close()
	var verifier Verifier
	accepts := func(key jose.JSONWebKey) bool {
		_, err := verifier.Verify(t.Context(), withProfiles(trustingKeySet(issuer.URL)), sign(key, nil))
		return err == nil
	}

	if !accepts(old) || accepts(next) || accepts(next) || fetches.Load() != 1 {
		t.Errorf("before the rotation, with %d fetches", fetches.Load())
	}
	published.Store(&next)
	verifier.keySets.tried = time.Now().Add(-2 * refetchPause)
	if !accepts(next) || accepts(old) || fetches.Load() != 2 {
		t.Errorf("after the rotation, with %d fetches", fetches.Load())
	}
}

func TestUnsafeJWTSettingsAreRefused(t *testing.T) {
	for _, settings := range []config.JWT{
		{JWKS: "https://issuer.test/keys", Issuer: "issuer", PrivateIssuer: true},
		{JWKS: "https://issuer.test/keys", Audience: "mirage", PrivateIssuer: true},
		{JWKS: "http://issuer.test/keys", Issuer: "issuer", Audience: "mirage", PrivateIssuer: true},
	} {
		if err := CheckJWT(settings); !errdefs.Is(err, api.CodeInvalidArgument) {
			t.Errorf("%+v: %v", settings, err)
		}
	}
}

func TestJWKSMayListKeysOfUnknownKinds(t *testing.T) {
	key, path := newKey("good"), filepath.Join(t.TempDir(), "keys.json")
	const unknown = `{"kty":"EC","crv":"secp256k1","x":"AA","y":"AA"}`
	set := `{"keys":[` + unknown + `,` + string(must(key.Public().MarshalJSON())) + `]}`
	if err := os.WriteFile(path, []byte(set), 0o600); err != nil {
		t.Fatal(err)
	}
	settings := trustingKeySet(path)
	if _, err := new(Verifier).Verify(t.Context(), withProfiles(settings), sign(key, nil)); err != nil {
		t.Error(err)
	}
}

func TestRecheckRefusesATokenThatHasEnded(t *testing.T) {
	home := t.TempDir()
	settings := "http.tokens.ci = { sha256 = 'AB', profile = 'sandbox' }"
	if err := os.WriteFile(store.Home{Dir: home}.SettingsFile(), []byte(settings), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := RecordServerToken(store.Home{Dir: home}, &config.Token{SHA256: "cd", Profile: "full"}); err != nil {
		t.Fatal(err)
	}
	for _, test := range []struct {
		name, profile string
		token         op.Token
		holds         bool
	}{
		{"stdio:/project", "default", op.Token{}, true},
		{"token:ci", "sandbox", op.Token{SHA256: "ab"}, true},
		{"token:ci", "sandbox", op.Token{SHA256: "replaced"}, false},
		{"token:ci", "full", op.Token{SHA256: "ab"}, false},
		{"token:gone", "sandbox", op.Token{SHA256: "ab"}, false},
		{"token:" + ServerTokenName, "full", op.Token{SHA256: "cd"}, true},
		{"token:" + ServerTokenName, "full", op.Token{SHA256: "replaced"}, false},
	} {
		err := Recheck(store.Home{Dir: home}, op.Client{Name: test.name, Profile: test.profile, Token: test.token})
		if test.holds && err != nil || !test.holds && !errdefs.Is(err, api.CodeDenied) {
			t.Errorf("%+v: %v", test, err)
		}
	}
}
