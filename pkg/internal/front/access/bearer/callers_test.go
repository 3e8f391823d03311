package bearer

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"github.com/go-jose/go-jose/v4"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/front/op"
	"github.com/mirage/mirage/pkg/internal/state/config"
	"github.com/mirage/mirage/pkg/internal/state/store"
)

// sharedIssuer is a home that trusts one key, which signs for anybody.
type sharedIssuer struct {
	*testing.T
	home string
	key  jose.JSONWebKey
}

func newSharedIssuer(t *testing.T) sharedIssuer {
	s := sharedIssuer{T: t, home: t.TempDir(), key: newKey("")}
	set := jose.JSONWebKeySet{Keys: []jose.JSONWebKey{s.key.Public()}}
	s.write("keys.json", string(must(json.Marshal(set))))
	return s
}

func (s sharedIssuer) write(name, text string) {
	if err := os.WriteFile(filepath.Join(s.home, name), []byte(text), 0o600); err != nil {
		s.Fatal(err)
	}
}

// configure writes the table http.jwt with these further lines, and loads it.
func (s sharedIssuer) configure(lines string) config.HTTP {
	const table = "[http.jwt]\njwks = %q\nissuer = 'issuer'\naudience = 'mirage'\nprofile = 'sandbox'\n%s"
	s.write("config.toml", fmt.Sprintf(table, filepath.Join(s.home, "keys.json"), lines))
	return must(config.Load(store.Home{Dir: s.home})).HTTP
}

func (s sharedIssuer) verify(lines string, changes claims) (op.Client, error) {
	return new(Verifier).Verify(s.Context(), withProfiles(s.configure(lines)), sign(s.key, changes))
}

func TestJWTSettingsMustNameTheirCallers(t *testing.T) {
	issuer := newSharedIssuer(t)
	for lines, safe := range map[string]bool{
		"":                                      false,
		"subjects = []":                         false,
		"subjects = '*'":                        false,
		"subjects = ['**']":                     false,
		"subjects = ['*@*.*']":                  false,
		"subjects = ['*:*/*:**']":               false,
		"subjects = ['ann', '**']":              false,
		"subjects = ['repo:**']":                false,
		"subjects = ['re**']":                   false,
		"subjects = ['repo:*/app:**']":          false,
		"subjects = ['repo:acme*/**']":          false,
		"subjects = ['project_path:**']":        false,
		"subjects = ['org/*/project/**']":       false,
		"subjects = ['**:ref:refs/heads/main']": false,
		"[http.jwt.claims]":                     false,
		"claims.repository = '*/app'":           false,
		"claims.repository_owner = '*'":         false,
		"claims.repository_owner = []":          false,
		"claims.sub = 'repo:**'":                false,
		"claims.aud = 'mirage'":                 false,
		"claims.ref = 'refs/heads/main'":        false,
		"claims.mirage_profile = 'full'":        false,
		"private_issuer = false":                false,

		"subjects = 'ann'":                           true,
		"subjects = ['ci-*', '*@example.com']":       true,
		"subjects = ['repo:acme/**']":                true,
		"subjects = ['spiffe://example.com/**']":     true,
		"claims.repository = 'acme/*'":               true,
		"claims.owner_id = 12\nsubjects = 'repo:**'": true,
		"private_issuer = true":                      true,
	} {
		err := CheckJWT(issuer.configure(lines).JWT)
		if safe {
			if err != nil {
				t.Errorf("%q: %v", lines, err)
			}
			continue
		}
		if !errdefs.Is(err, api.CodeInvalidArgument) || !strings.Contains(errdefs.From(err).Hint, "http.jwt.subjects") {
			t.Errorf("%q: got %v, want a refusal with the next step", lines, err)
		}
		// A running server meets such settings only when it checks a token.
		if _, err := issuer.verify(lines, claims{"mirage_profile": "full"}); err == nil {
			t.Errorf("%q: a token was accepted", lines)
		}
	}
}

func TestOnlyNamedSubjectsAndClaimsGetIn(t *testing.T) {
	const (
		mainOfAcme = "subjects = ['bob', 'repo:acme/*:ref:refs/heads/main']"
		twoClaims  = "claims = { owner = 'acme', ref = ['main', 'release/*'] }"
	)
	issuer := newSharedIssuer(t)
	for _, test := range []struct {
		lines    string
		token    claims
		accepted bool
	}{
		{mainOfAcme, claims{"sub": "bob"}, true},
		{mainOfAcme, claims{"sub": "Bob"}, false},
		{mainOfAcme, claims{"sub": "bob\n"}, false},
		{mainOfAcme, claims{"sub": "repo:acme/app:ref:refs/heads/main"}, true},
		{mainOfAcme, claims{"sub": "repo:acme/app:ref:refs/heads/main-2"}, false},
		{mainOfAcme, claims{"sub": "repo:acme-rival/app:ref:refs/heads/main"}, false},
		{mainOfAcme, claims{"sub": "repo:acme/app:environment:x:ref:refs/heads/main"}, false},
		{mainOfAcme, claims{"sub": "repo:rival/app:environment:repo:acme/app:ref:refs/heads/main"}, false},
		{mainOfAcme, claims{"sub": "stranger", "mirage_profile": "full"}, false},
		{"subjects = 'repo:acme/**'", claims{"sub": "repo:acme/app:ref:refs/heads/a/b"}, true},
		{"subjects = '*@example.com'", claims{"sub": "ann@exampleXcom"}, false},
		{"subjects = 'auth0|1'", claims{"sub": "auth0"}, false},
		{"subjects = 'app[bot]'", claims{"sub": "app[bot]"}, true},

		{twoClaims, claims{"owner": "acme", "ref": "release/1"}, true},
		{twoClaims, claims{"owner": "rival", "ref": "main", "mirage_profile": "full"}, false},
		{twoClaims, claims{"owner": "acme"}, false},
		{twoClaims, claims{"Owner": "acme", "ref": "main"}, false},
		{twoClaims + "\nsubjects = 'bob'", claims{"owner": "acme", "ref": "main"}, false},
		{"claims.groups = 'ops'", claims{"groups": []string{"dev", "ops"}}, true},
		{"claims.groups = 'ops'", claims{"groups": []string{"dev"}}, false},
		{"claims.groups = '*ops*'", claims{"groups": claims{"ops": true}}, false},
		{"claims.id = 9007199254740993", claims{"id": int64(9007199254740993)}, true},
		{"claims.id = 9007199254740993", claims{"id": int64(9007199254740992)}, false},
		{"claims = { hd = 'acme', email_verified = true }", claims{"hd": "acme", "email_verified": true}, true},
		{"claims = { hd = 'acme', email_verified = true }", claims{"hd": "acme", "email_verified": false}, false},
		{"claims.'https://example.com/team' = 'ops'", claims{"https://example.com/team": "ops"}, true},
		{"claims.profile = 'ops'", claims{"profile": "ops"}, true},

		{"private_issuer = true", claims{"sub": "any:body/at all"}, true},
		{"private_issuer = true\nsubjects = 'bob'", claims{"sub": "ann"}, false},
	} {
		_, err := issuer.verify(test.lines, test.token)
		if test.accepted && err != nil || !test.accepted && !errdefs.Is(err, api.CodeDenied) {
			t.Errorf("%+v: %v", test, err)
		}
	}
}

func TestRecheckFollowsTheJWTSettings(t *testing.T) {
	const ref = "\nclaims.ref = 'main'"
	issuer := newSharedIssuer(t)
	client, err := issuer.verify("subjects = 'ann'"+ref, claims{"ref": "main"})
	if err != nil {
		t.Fatal(err)
	}
	for lines, holds := range map[string]bool{
		"subjects = 'ann'" + ref:                 true,
		"subjects = ['bob', 'ann']" + ref:        true,
		"subjects = 'bob'" + ref:                 false,
		"subjects = '**'" + ref:                  false,
		ref:                                      false,
		"subjects = 'ann'\nclaims.ref = 'other'": false,
		"subjects = 'ann'\ntype = 'other'" + ref: false,
	} {
		issuer.configure(lines)
		err := Recheck(store.Home{Dir: issuer.home}, client)
		if holds && err != nil || !holds && !errdefs.Is(err, api.CodeDenied) {
			t.Errorf("%q: %v", lines, err)
		}
	}

	issuer.configure("subjects = 'ann'" + ref)
	expired := client
	expired.Token.Expires = time.Now().Unix() - 1
	if err := Recheck(store.Home{Dir: issuer.home}, expired); !errdefs.Is(err, api.CodeDenied) {
		t.Errorf("an expired token: %v", err)
	}
	issuer.write("config.toml", "")
	if err := Recheck(store.Home{Dir: issuer.home}, client); !errdefs.Is(err, api.CodeDenied) {
		t.Errorf("with no JWT settings: %v", err)
	}
}

func FuzzPatterns(f *testing.F) {
	f.Add(`repo:acme/app\`, "x:y")
	f.Add("a.b|c", "a")
	f.Fuzz(func(t *testing.T, literal, rest string) {
		if strings.Contains(literal, "*") || !utf8.ValidString(literal) {
			return
		}
		if matches(literal, literal+rest) != (rest == "") {
			t.Error("a pattern without a star must match only itself")
		}
		if matches(literal+"*", literal+rest) == strings.ContainsAny(rest, separators) {
			t.Error("one star must match one part")
		}
		if !matches(literal+"**", literal+rest) {
			t.Error("two stars must match anything")
		}
	})
}
