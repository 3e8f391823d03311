package redact

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

// This file has the ways to write a credential that hold for any program.

// lazy compiles a pattern when it is first used. Most commands need none of them, and
// every start of mirage would pay for all.
func lazy(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

const secretWords = `passw[a-z]*|_pat$|passphrase|secret|token|credential|` +
	`(?:api|access|secret|private|auth)[_-]?key|` +
	`(?:^|[_.-]|ssh|store|key|require)pass$|[_.-]pwd$|(?:_|master)auth$`

var (
	holdsSecretWord = lazy(`(?i)` + secretWords)
	endsInSecret    = lazy(`(?i)(?:` + secretWords + `)s?$`)
	// harmlessName is about a secret without being one, as PASSWORD_FILE is.
	harmlessName = lazy(`(?i)[_.-](?:file|path|dir|stdin|name|fd)$|tokeniz|max[\w-]*tokens$|` +
		`^--(?:no|ask|with|skip|show)-`)
)

func isSecretName(name string) bool {
	return holdsSecretWord().MatchString(name) && !harmlessName().MatchString(name)
}

// isSecretOption recognises --password, --api-key, -storepass and the like. A bare
// -pass is left out: openssl's names a source, and ffmpeg's is a number.
func isSecretOption(text string) bool {
	isLong := len(text) > len("-pass") && text[0] == '-' && isName(text)
	return isLong && endsInSecret().MatchString(text) && !harmlessName().MatchString(text)
}

func isName(text string) bool { return text != "" && nameAtEnd(text) == text }

// nameAtEnd returns the name of a variable, option or header that text ends in.
func nameAtEnd(text string) string {
	start := len(text)
	for start > 0 && isNameByte(text[start-1]) {
		start--
	}
	return text[start:]
}

func isNameByte(b byte) bool {
	isLetter := ('a' <= b && b <= 'z') || ('A' <= b && b <= 'Z')
	isDigit := '0' <= b && b <= '9'
	return isLetter || isDigit || b == '_' || b == '-' || b == '.'
}

// hideAssignment handles PGPASSWORD=x, --password=x and ?token=x. A name that comes
// after a space is found when the word is read as a line of its own.
func hideAssignment(w *word) {
	inList := false
	for i, b := range []byte(w.text) {
		switch {
		case b == ' ' || b == '\t' || b == '\n':
			return
		case b == '?' || b == '&' || b == ';':
			inList = true
		case b == '=' && !w.secret[i] && isSecretName(nameAtEnd(w.text[:i])):
			// In a query or a connection string, further values follow.
			length := strings.IndexAny(w.text[i:], "&;")
			if !inList || length < 0 {
				w.hideFrom(i + 1)
				return
			}
			w.hide(i+1, i+length)
		}
	}
}

var (
	// The groups of header are the name, the space after the colon, and the value.
	header      = lazy(`(?:^-H|^|=)([\w-]+):([ \t]*)([^\r\n]+)`)
	authSchemes = []string{"bearer", "basic", "token", "digest", "negotiate", "apikey"}
)

func isAuthScheme(text string) bool { return slices.Contains(authSchemes, strings.ToLower(text)) }

func isSecretHeader(name string) bool {
	name = strings.ToLower(name)
	return strings.HasSuffix(name, "authorization") || name == "cookie" ||
		strings.HasSuffix(name, "-key") || strings.HasSuffix(name, "-auth") || isSecretName(name)
}

// hideHeader handles "Cookie: x" and "Authorization: Basic x", whose scheme stays.
func hideHeader(w *word, before string) {
	if !strings.Contains(w.text, ":") {
		return
	}
	match := header().FindStringSubmatchIndex(w.text)
	if match == nil {
		return
	}
	name := group(match, 1).of(w.text)
	if !isSecretHeader(name) {
		return
	}
	// Without a space it could be an image and its tag, or a script of npm's.
	hasSpace := group(match, 2).of(w.text) != ""
	announced := before == "-H" || before == "--header" ||
		strings.HasPrefix(w.text, "-H") || strings.HasPrefix(w.text, "--header=")
	wellKnown := strings.EqualFold(name, "authorization") ||
		strings.HasPrefix(strings.ToLower(name), "x-")
	if !hasSpace && !announced && !wellKnown {
		return
	}
	value := group(match, 3)
	if strings.TrimSpace(value.of(w.text)) == "" {
		return
	}
	if scheme, _, found := strings.Cut(value.of(w.text), " "); found && isAuthScheme(scheme) {
		value.start += len(scheme) + 1
	}
	w.hide(value.start, value.end)
}

// followsName reports whether the words before one say that it is a credential.
func followsName(words []*word, i int, prose bool) bool {
	text := words[i].text
	before := textAt(words, i-1)
	twoBefore := textAt(words, i-2)
	if strings.HasPrefix(text, "--") || isRedirection(text) {
		return false
	}
	switch {
	case isSecretOption(before):
		return true
	case prose:
		return false
	case before == "Bearer", isAuthScheme(before) && strings.EqualFold(twoBefore, "authorization:"):
		return true
	case before == "=":
		return isName(twoBefore) && isSecretName(twoBefore)
	case twoBefore == "set": // as in: npm config set _authToken x
		return isSecretName(nameAtEnd(before))
	}
	name, isLabel := strings.CutSuffix(before, ":")
	return isLabel && isName(name) && isSecretHeader(name) && !isAuthScheme(text)
}

func isRedirection(text string) bool { return text != "" && strings.Trim(text, "<>&") == "" }

var (
	// The user info of a URL. People do not escape the @ or / in a password.
	userInfo = lazy(`(\w*)://([^\s/]+|[^\s/:@]*:[\w+=]*[A-Za-z][\w+=/]*)@(sha256:)?`)
	// A member of a JSON object or a Python dict.
	member = lazy(`["']([\w.-]+)["'] *: *(?:"((?:\\.|[^"\\])*)"|'([^']*)')`)
	// A password in SQL.
	statement = lazy(`(?i)\b(?:identified (?:with \w+ )?by|password) +'([^']*)'`)
	// The tokens of some services, and JWTs, say what they are.
	knownToken = lazy(`\b(?:gh[pousr]_|github_pat_|glpat-|sk-|xox[abps]-|AKIA)[\w-]{16,}|` +
		`\beyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]+`)
)

// hideKnownForms handles what shows by its form alone that it is a credential.
func hideKnownForms(w *word) {
	const shortestToken = 19
	if len(w.text) >= shortestToken {
		for _, match := range knownToken().FindAllStringIndex(w.text, -1) {
			w.hide(match[0], match[1])
		}
	}
	if strings.Contains(w.text, "://") {
		hideUserInfo(w)
	}
	if !strings.ContainsAny(w.text, `"'`) {
		return
	}
	for _, match := range member().FindAllStringSubmatchIndex(w.text, -1) {
		if isSecretHeader(group(match, 1).of(w.text)) {
			// The value is in double or in single quotes. The other group is empty.
			w.hideSpan(group(match, 2))
			w.hideSpan(group(match, 3))
		}
	}
	for _, match := range statement().FindAllStringSubmatchIndex(w.text, -1) {
		w.hideSpan(group(match, 1))
	}
}

func hideUserInfo(w *word) {
	for _, match := range userInfo().FindAllStringSubmatchIndex(w.text, -1) {
		isImageDigest := group(match, 3).of(w.text) != ""
		if isImageDigest {
			continue
		}
		scheme := strings.ToLower(group(match, 1).of(w.text))
		info := group(match, 2)
		text := info.of(w.text)
		secret := afterUser(text)
		// On the web, a name with no password is mostly a token.
		if !strings.Contains(text, ":") && strings.HasPrefix(scheme, "http") {
			secret = whole(text)
		}
		w.hide(info.start+secret.start, info.start+secret.end)
	}
}
