package suggest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// maxCodePoints is how many differing characters a suggestion spells out.
const maxCodePoints = 4

// looks returns the same text for names that a reader could not tell apart: those in another
// case or Unicode form, with another kind of space, or with characters that do not show.
func looks(name string) string {
	plain := func(r rune) rune {
		switch {
		case unicode.IsSpace(r):
			return ' '
		case unicode.In(r, unicode.Cf, unicode.Variation_Selector):
			return -1
		}
		return unicode.ToLower(r)
	}
	return strings.Map(plain, norm.NFKC.String(name))
}

// show returns a match as a suggestion names it. It is quoted unless all of it shows. If it
// differs from word in what may look the same, the differing characters follow it.
func show(word, match string) string {
	shown := match
	isUnclear := func(r rune) bool { return r == ' ' || r == '`' || r == '"' || !unicode.IsPrint(r) }
	if strings.ContainsFunc(match, isUnclear) || !utf8.ValidString(match) {
		shown = strconv.Quote(match)
	}
	given, found := trimCommon([]rune(word), []rune(match))
	has, lacks := onlyIn(found, given), onlyIn(given, found)
	mayDeceive := func(r rune) bool { return r > unicode.MaxASCII || r <= ' ' }
	switch {
	case !slices.ContainsFunc(slices.Concat(has, lacks), mayDeceive):
		return shown
	case len(lacks) == 0:
		return fmt.Sprintf("%s (it has %s)", shown, codePoints(has))
	case len(has) == 0:
		return fmt.Sprintf("%s (it has no %s)", shown, codePoints(lacks))
	default:
		return fmt.Sprintf("%s (it has %s, not %s)", shown, codePoints(has), codePoints(lacks))
	}
}

// trimCommon drops what two names have in common at their start and at their end.
func trimCommon(a, b []rune) ([]rune, []rune) {
	for len(a) > 0 && len(b) > 0 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	for len(a) > 0 && len(b) > 0 && a[len(a)-1] == b[len(b)-1] {
		a, b = a[:len(a)-1], b[:len(b)-1]
	}
	return a, b
}

// onlyIn returns, once each, the characters of name that other lacks.
func onlyIn(name, other []rune) (characters []rune) {
	for _, r := range name {
		if !slices.Contains(other, r) && !slices.Contains(characters, r) {
			characters = append(characters, r)
		}
	}
	return characters
}

func codePoints(characters []rune) string {
	var points []string
	for _, r := range characters[:min(len(characters), maxCodePoints)] {
		points = append(points, fmt.Sprintf("%U", r))
	}
	return strings.Join(points, " ")
}
