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

// tokenPrefixes begin the tokens of GitHub and GitLab.
var tokenPrefixes = []string{"ghp_", "gho_", "ghs_", "ghu_", "github_pat_", "glpat-"}

// isToken tells a URL's credential from a user's or an organisation's name. Over HTTP
// a token can stand in the place of the user.
func isToken(scheme, user string) bool {
	if strings.Contains(user, ":") { // USER:PASSWORD
		return true
	}
	if !strings.HasPrefix(scheme, "http") {
		return false
	}
	isKnown := slices.ContainsFunc(tokenPrefixes, func(prefix string) bool {
		return strings.HasPrefix(user, prefix)
	})
	looksRandom := len(user) >= 32 || (len(user) >= 20 && strings.ContainsAny(user, "0123456789"))
	return isKnown || looksRandom
}

func withoutURLTokens(text string) string {
	text = userInfo().ReplaceAllStringFunc(text, func(match string) string {
		parts := userInfo().FindStringSubmatch(match)
		scheme, user := parts[1], parts[2]
		if isToken(scheme, user) && !strings.Contains(match, placeholderPrefix) {
			return scheme + "://"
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
			(section == "credential" && strings.Contains(setting.Value, "password="))
		if isSecret && !strings.Contains(setting.Value, placeholderPrefix) {
			continue
		}
		// A proxy's address needs no scheme, and withoutURLTokens would miss one that has none.
		_, host, hasUser := strings.Cut(setting.Value, "@")
		if name == "proxy" && hasUser && !strings.Contains(setting.Value, "://") {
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
		//nolint:nilerr // Git will say what is wrong with it.
		return []byte(withoutURLTokens(string(content))), nil
	}
	return withoutTokens(config).Encode(), nil
}
