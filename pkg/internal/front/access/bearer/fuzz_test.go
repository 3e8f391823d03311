package bearer

import (
	"crypto/ed25519"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

// fuzzKey is the same in each of the fuzzer's processes.
func fuzzKey(seed byte) jose.JSONWebKey {
	private := ed25519.NewKeyFromSeed(append(make([]byte, ed25519.SeedSize-1), seed))
	return jose.JSONWebKey{Key: private, KeyID: "key", Algorithm: string(jose.EdDSA)}
}

func keySetOf(key jose.JSONWebKey) []byte {
	return must(json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{key.Public()}}))
}

// trusting returns settings that accept ann of the team dev, if a key in the set signed.
func trusting(t testing.TB, keySet []byte) config.HTTP {
	path := filepath.Join(t.TempDir(), "keys.json")
	if err := os.WriteFile(path, keySet, 0o600); err != nil {
		t.Fatal(err)
	}
	return config.HTTP{JWT: config.JWT{
		JWKS: path, Issuer: "issuer", Audience: "mirage", Subjects: []string{"ann"}, ProfileClaim: "role",
		Claims: map[string]*config.Claim{"team": {Patterns: []string{"dev"}}},
	}}
}

// No token gets in without the issuer's key.
func FuzzToken(f *testing.F) {
	settings := trusting(f, keySetOf(fuzzKey(1)))
	f.Add(sign(fuzzKey(2), claims{"team": "dev"}))
	f.Add("eyJhbGciOiJub25lIn0.e30.")
	f.Add(`{"payload":"..","signatures":[]}`)
	var verifier Verifier
	f.Fuzz(func(t *testing.T, token string) {
		if caller, err := verifier.Verify(t.Context(), withProfiles(settings), token); !errdefs.Is(err, api.CodeDenied) {
			t.Fatalf("got %+v, %v", caller, err)
		}
	})
}

// Whatever the issuer signs, only the named caller gets in, and with a profile.
func FuzzClaims(f *testing.F) {
	key := fuzzKey(1)
	settings := trusting(f, keySetOf(key))
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.EdDSA, Key: key}, nil))
	const good = `{"sub":"ann","iss":"issuer","aud":"mirage","exp":9999999999,"role":"sandbox","team":["x","dev"]}`
	f.Add(good)
	f.Add(strings.Replace(good, `"sandbox"`, "null", 1))
	f.Add(strings.Replace(good, `"sandbox"`, `["staff","sandbox"]`, 1))
	f.Add(strings.Replace(good, `"iss"`, `"SUB":"bob","iss"`, 1))
	f.Add(strings.Replace(good, "9999999999", "1e30", 1))
	var verifier Verifier
	f.Fuzz(func(t *testing.T, payload string) {
		token := must(must(signer.Sign([]byte(payload))).CompactSerialize())
		caller, err := verifier.Verify(t.Context(), withProfiles(settings), token)
		if err != nil {
			if payload == good || !errdefs.Is(err, api.CodeDenied) {
				t.Fatal(err)
			}
			return
		}
		var signed claims
		if err := json.Unmarshal([]byte(payload), &signed); err != nil {
			return // It has a number that no float holds.
		}
		inTeam := strings.Contains(string(must(json.Marshal(signed["team"]))), `"dev"`)
		roles, _ := signed["role"].([]any)
		hasRole := signed["role"] == caller.Profile || slices.Contains(roles, any(caller.Profile))
		if caller.Name != "jwt:ann" || signed["sub"] != "ann" || !hasRole || !inTeam {
			t.Fatalf("%+v got in", caller)
		}
	})
}

// No key set makes a token of another key good, or brings the server down.
func FuzzKeySet(f *testing.F) {
	f.Add(keySetOf(fuzzKey(1)))
	f.Add([]byte(`{"keys":[null,{"kty":"oct","k":"AA","kid":"key"},{"kty":"RSA","n":"AA","e":"AQAB","kid":"key"}]}`))
	f.Add([]byte(`{"keys":[{"kty":"OKP","crv":"Ed25519","x":"AQAB","kid":"key"}]}`))
	token := sign(fuzzKey(2), claims{"team": "dev"})
	f.Fuzz(func(t *testing.T, keySet []byte) {
		caller, err := new(Verifier).Verify(t.Context(), withProfiles(trusting(t, keySet)), token)
		if !errdefs.Is(err, api.CodeDenied) && !errdefs.Is(err, api.CodeUnavailable) {
			t.Fatalf("got %+v, %v", caller, err)
		}
	})
}
