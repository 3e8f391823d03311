package credential

import (
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/mirage/mirage/pkg/internal/filetree/gitrepo"
)

// placeholderPrefix begins what a guest holds in the place of a stored secret.
const placeholderPrefix = "mirage-secret-"

var (
	// userInfo matches a URL up to its host. The groups are its scheme and its user.
	userInfo = lazyRegexp(`([a-z+]*)://([^/\s]+)@`)
	// queryToken matches a credential among a URL's parameters.
	queryToken = lazyRegexp(`(?i)([?&][\w-]*(?:token|key|password)=)[^&\s"]+`)
	// secretName matches the last part of a key whose value is a credential.
	secretName = lazyRegexp(`extraheader|token|secret|smtppass|^pass$|passw|api-?key`)
)

func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

// isToken tells a URL's credential from a user's or an organisation's name. Over HTTP
// a token can stand in the place of the user.
func isToken(scheme, user string) bool {
	hasPrefix := func(prefix string) bool { return strings.HasPrefix(user, prefix) }
	isKnown := slices.ContainsFunc([]string{"ghp_", "gho_", "ghs_", "ghu_", "github_pat_", "glpat-"}, hasPrefix)
	looksRandom := len(user) >= 32 || len(user) >= 20 && strings.ContainsAny(user, "0123456789")
	return strings.Contains(user, ":") || strings.HasPrefix(scheme, "http") && (isKnown || looksRandom)
}

func withoutURLTokens(text string) string {
	text = userInfo().ReplaceAllStringFunc(text, func(match string) string {
		parts := userInfo().FindStringSubmatch(match)
		if isToken(parts[1], parts[2]) && !strings.Contains(match, placeholderPrefix) {
			return parts[1] + "://"
		}
		return match
	})
	return queryToken().ReplaceAllString(text, "$1")
}

func withoutTokens(config gitrepo.Config) gitrepo.Config {
	var clean gitrepo.Config
	for _, setting := range config {
		section, _, name := setting.Split()
		isSecret := secretName().MatchString(name) ||
			section == "credential" && strings.Contains(setting.Value, "password=")
		if isSecret && !strings.Contains(setting.Value, placeholderPrefix) {
			continue
		}
		// A proxy's address needs no scheme.
		if _, host, hasUser := strings.Cut(setting.Value, "@"); name == "proxy" && hasUser && !strings.Contains(setting.Value, "://") {
			setting.Value = host
		}
		clean = append(clean, gitrepo.Setting{
			Key:   withoutURLTokens(setting.Key),
			Value: withoutURLTokens(setting.Value),
		})
	}
	return clean
}

func hasToken(content []byte) bool {
	// This also finds one in a line that has been commented out.
	if withoutURLTokens(string(content)) != string(content) {
		return true
	}
	config, err := gitrepo.ParseConfig(content)
	return err == nil && !slices.Equal(withoutTokens(config), config)
}

// ReadWithoutTokens returns a file of the kind GitConfig without its credentials.
func ReadWithoutTokens(path string) ([]byte, error) {
	content, err := gitrepo.ReadFile(path, gitrepo.MaxConfigSize)
	if err != nil {
		return nil, err
	}
	config, err := gitrepo.ParseConfig(content)
	if err != nil {
		return []byte(withoutURLTokens(string(content))), nil //nolint:nilerr // Git will say what is wrong with it.
	}
	return withoutTokens(config).Encode(), nil
}
