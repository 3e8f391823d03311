package gitbridge

import (
	"regexp"
	"strings"
)

var (
	hostAndPort = regexp.MustCompile(`^([^:\[\]]*|\[[^\]]+\])(:[0-9]*)?$`)
	// strayAt matches an @ in a path that may instead end a password, since people paste some that
	// hold a slash. One that begins a name, as in /@me/, does not.
	strayAt = regexp.MustCompile(`[^/]@`)
)

// withoutCredentials takes all out of a remote's address that could be a secret. It returns
// nothing if it cannot tell which part that is, as when only a remote helper understands it.
func withoutCredentials(address string) string {
	scheme, rest, isURL := strings.Cut(address, "://")
	if strings.Contains(scheme, "::") {
		return ""
	}
	if !isURL {
		// USER@HOST:PATH has no place for a password, but people try.
		if _, path, _ := strings.Cut(address, ":"); strayAt.MatchString(path) {
			return ""
		}
		return address
	}

	authority, path := cutBefore(rest, "/?#")
	at := strings.LastIndexByte(authority, '@')
	host := authority[at+1:]
	if !hostAndPort.MatchString(host) || (authority != "" && strayAt.MatchString(path)) {
		return ""
	}
	// Only SSH keeps its user. Over HTTP a token can stand in that place.
	if at >= 0 && strings.Contains(scheme, "ssh") {
		user, _ := cutBefore(authority[:at], ":")
		host = user + "@" + host
	}
	path, _ = cutBefore(path, "?#")
	return scheme + "://" + host + path
}

// cutBefore splits text before the first of some characters.
func cutBefore(text, characters string) (before, rest string) {
	if i := strings.IndexAny(text, characters); i >= 0 {
		return text[:i], text[i:]
	}
	return text, ""
}
