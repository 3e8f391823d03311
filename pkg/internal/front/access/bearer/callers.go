package bearer

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
	"github.com/mirage/mirage/pkg/internal/state/config"
)

// separators divide a subject into parts, as in repo:acme/app:ref:refs/heads/main.
const separators = "/:"

// customerLabels come before the customer's name in the subjects of GitHub Actions,
// GitLab, Buildkite and HCP Terraform, and CircleCI.
var customerLabels = []string{"repo:", "project_path:", "organization:", "org/"}

// commonClaims have values that any customer of a shared issuer can get, so
// requiring one of them keeps no stranger out.
var commonClaims = []string{
	"iss", "aud", "email_verified", "environment", "event_name", "workflow",
	"ref", "ref_path", "ref_protected", "ref_type", "repository_visibility", "runner_environment",
	"oidc.circleci.com/vcs-ref",
}

// checkCallers refuses settings that would let in every customer of a shared issuer.
// The audience does not keep them out, because whoever asks for a token picks it.
func checkCallers(settings config.JWT) error {
	if settings.PrivateIssuer || namesCallers(settings.Subjects) {
		return nil
	}
	for name, claim := range settings.Claims {
		common := name == settings.ProfileClaim || slices.Contains(commonClaims, name)
		if !common && namesCallers(claim.Patterns) {
			return nil
		}
	}
	cause := "http.jwt does not say whose tokens are accepted"
	if i := slices.IndexFunc(settings.Subjects, isOpen); i >= 0 {
		cause = "the pattern " + settings.Subjects[i] + " in http.jwt.subjects is too wide"
	} else if len(settings.Claims) > 0 {
		cause = "http.jwt.claims has no claim that tells your callers from others"
	}
	return errdefs.New(api.CodeInvalidArgument, "%s, so any customer of the issuer could get in", cause).
		WithHint("Name yours, as in `mirage config set http.jwt.subjects 'repo:acme/app:**'` or " +
			"`mirage config set http.jwt.claims.repository_owner_id 1234`. " +
			"If the issuer signs only for callers whom you trust, set http.jwt.private_issuer to true.")
}

// namesCallers reports whether there are patterns, and each of them says whose token it is.
func namesCallers(patterns []string) bool {
	return len(patterns) > 0 && !slices.ContainsFunc(patterns, isOpen)
}

// isOpen reports whether a pattern leaves open whose token it is.
func isOpen(pattern string) bool {
	start, _, hasWildcard := strings.Cut(pattern, "*")
	if !hasWildcard {
		return false
	}
	if !strings.ContainsAny(pattern, separators) && !strings.Contains(pattern, "**") {
		// It matches a plain name, such as ci-* or *@example.com does.
		return !strings.ContainsFunc(pattern, isLetterOrDigit)
	}
	for _, label := range customerLabels {
		if strings.HasPrefix(label, start) {
			return true
		}
		// The customer's name must be whole: repo:acme* also matches repo:acme-rival.
		customer, labelled := strings.CutPrefix(start, label)
		if labelled && !strings.ContainsAny(customer, separators) {
			return true
		}
	}
	return false
}

func isLetterOrDigit(r rune) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }

func acceptsSubject(settings config.JWT, subject string) bool {
	return len(settings.Subjects) == 0 || matchesAny(settings.Subjects, subject)
}

// checkClaims refuses a token that lacks one of the required claims. The refusal
// does not say which values are accepted, since a stranger may read it.
func checkClaims(settings config.JWT, claims map[string]json.RawMessage) error {
	for _, name := range slices.Sorted(maps.Keys(settings.Claims)) {
		accepted := slices.ContainsFunc(valuesOf(claims[name]), func(value string) bool {
			return matchesAny(settings.Claims[name].Patterns, value)
		})
		if !accepted {
			return refuse("its claim %s has no value that this server accepts", name)
		}
	}
	return nil
}

// valuesOf returns a claim's string, number or boolean as text, or those in its list.
func valuesOf(claim json.RawMessage) []string {
	var items []json.RawMessage
	if json.Unmarshal(claim, &items) != nil {
		items = []json.RawMessage{claim}
	}
	var values []string
	for _, item := range items {
		var value any
		if json.Unmarshal(item, &value) != nil {
			continue
		}
		switch value := value.(type) {
		case string:
			values = append(values, value)
		case float64, bool:
			values = append(values, string(item)) // as written, so a long id keeps its digits
		}
	}
	return values
}

func matchesAny(patterns []string, value string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool { return matches(pattern, value) })
}

var wildcards = strings.NewReplacer(`\*\*`, `.*`, `\*`, `[^`+separators+`]*`)

// matches compares a whole value with a pattern. One star stays within a part, so
// that a name which a caller picks cannot pose as the parts after it. Two stars match
// anything. Every other character stands for itself, in its letter case.
func matches(pattern, value string) bool {
	matched, err := regexp.MatchString(`^(?s:`+wildcards.Replace(regexp.QuoteMeta(pattern))+`)$`, value)
	return err == nil && matched
}
