package secret

import (
	"crypto/sha256"
	"crypto/sha3"
	"fmt"
	"regexp"
	"strconv"

	"github.com/mirage/mirage/pkg/api"
	"github.com/mirage/mirage/pkg/internal/errdefs"
)

const (
	// minGenerated is the fewest generated characters in a form. With that many, no header
	// holds a placeholder by chance. It also refuses a real token that is typed as the form.
	minGenerated       = 16
	maxPlaceholderSize = 1024
)

var (
	// generatedPart matches a part of a form that Mirage fills in. Its groups are the
	// kind of characters and their number.
	generatedPart = regexp.MustCompile(`\{(hex|digits):([1-9][0-9]{0,3})\}`)
	// fixedText matches what may stand around those parts.
	fixedText = regexp.MustCompile(`^[\w.:+/=~-]*$`)
)

// Placeholder is what a guest holds for a secret that has no form of its own. It is no
// credential, since only a VM that was given the secret can use it. It depends on the name
// alone, so it stays right in a running process through forks and changes of the value.
func Placeholder(name string) string {
	sum := sha256.Sum256([]byte(name))
	return fmt.Sprintf("mirage-secret-%x", sum[:12])
}

// CheckForm refuses a form that gives no usable placeholder. A form, such as
// sbp_{hex:40}, is for clients that check the shape of a token. Empty means the default.
func CheckForm(form string) error {
	if form == "" {
		return nil
	}
	generated := 0
	for _, part := range generatedPart.FindAllStringSubmatch(form, -1) {
		count, _ := strconv.Atoi(part[2]) // the pattern admits only small numbers
		generated += count
	}
	fixed := generatedPart.ReplaceAllString(form, "")
	sizeFits := generated >= minGenerated && generated+len(fixed) <= maxPlaceholderSize
	if sizeFits && fixedText.MatchString(fixed) {
		return nil
	}
	// The form is not repeated: it may be the value, typed in the wrong place.
	return errdefs.New(api.CodeInvalidArgument, "that is not a valid form for a placeholder").
		WithHint("Write the token's shape, as in 'sbp_{hex:40}'. "+
			"{hex:N} and {digits:N} must give %d characters or more. "+
			"The rest may have letters, digits and _.:+/=~-, up to %d characters in all.",
			minGenerated, maxPlaceholderSize)
}

// Placeholder is what a guest holds for the secret. It depends only on the name and the form.
func (i Info) Placeholder() string {
	if i.Form == "" || CheckForm(i.Form) != nil {
		return Placeholder(i.Name)
	}
	// The generated characters come from a hash of the name, so they are the same each time.
	stream := sha3.NewSHAKE128()
	_, _ = stream.Write([]byte(i.Name)) // a hash never fails
	return generatedPart.ReplaceAllStringFunc(i.Form, func(text string) string {
		part := generatedPart.FindStringSubmatch(text)
		alphabet := "0123456789abcdef"
		if part[1] == "digits" {
			alphabet = "0123456789"
		}
		count, _ := strconv.Atoi(part[2])
		characters := make([]byte, count)
		_, _ = stream.Read(characters)
		for at, random := range characters {
			characters[at] = alphabet[int(random)%len(alphabet)]
		}
		return string(characters)
	})
}

// Placeholder is what a guest is given for a name now. A secret that is missing has the
// default one, which works once the secret is set.
func (s Store) Placeholder(name string) string {
	secret, err := s.load(name)
	if err != nil {
		return Placeholder(name)
	}
	return secret.Placeholder()
}
