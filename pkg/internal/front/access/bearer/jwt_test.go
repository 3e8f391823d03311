package bearer

import (
	"testing"

	"github.com/go-jose/go-jose/v4"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

func TestTypeOfAToken(t *testing.T) {
	issuer := newSharedIssuer(t)
	for _, test := range []struct {
		setting  string
		header   jose.ContentType
		accepted bool
	}{
		{"at+jwt", "at+jwt", true},
		{"at+jwt", "application/AT+JWT", true},
		{"application/at+jwt", "at+jwt", true},
		{"at+jwt", "JWT", false},
		{"at+jwt", "", false},
		{"", "JWT", true},
	} {
		options := &jose.SignerOptions{}
		if test.header != "" {
			options.WithType(test.header)
		}
		settings := issuer.configure("subjects = 'ann'\ntype = '" + test.setting + "'")
		_, err := new(Verifier).Verify(t.Context(), withProfiles(settings), signWith(issuer.key, options, nil))
		if test.accepted && err != nil || !test.accepted && !errdefs.Is(err, api.CodeDenied) {
			t.Errorf("%+v: %v", test, err)
		}
	}
}

func TestAListSelectsAProfile(t *testing.T) {
	const refused = ""
	issuer := newSharedIssuer(t)
	for _, test := range []struct {
		groups  []any
		profile string
	}{
		{[]any{"staff", "readonly"}, "readonly"},
		{[]any{"full", "full"}, "full"},
		{[]any{"staff", "FULL"}, "sandbox"}, // http.jwt.profile
		{[]any{}, "sandbox"},
		{[]any{"full", "readonly"}, refused},
		{[]any{"full", 1}, refused},
	} {
		caller, err := issuer.verify("subjects = 'ann'\nprofile_claim = 'groups'", claims{"groups": test.groups})
		if caller.Profile != test.profile || errdefs.Is(err, api.CodeDenied) != (test.profile == refused) {
			t.Errorf("%v: got %q, %v", test.groups, caller.Profile, err)
		}
	}
}
